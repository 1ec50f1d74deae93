"""Wishbone. A classic request counts as accepted when it is first made, a pipelined one once not stalled."""

from wavescope.cycles.rtl.buses.protocol import Channel, Protocol, Requests, Signals, Traffic, delayed


def _read(signals: Signals) -> Traffic:
    cycle = signals.high("cyc", absent=True) & signals.domain.running
    offered = cycle & signals.high("stb")
    answered = cycle & (signals.high("ack") | signals.high("err") | signals.high("rty"))
    # A classic bus may have the wire too, tied low. It then holds each request for more than one cycle.
    pipelined = "stall" in signals and (
        (offered & signals.high("stall")).any() or (answered & ~offered).any()
    )
    accepted = ~signals.high("stall") if pipelined else answered
    moved, stalled = offered & accepted, offered & ~accepted
    asked, answered = (moved, answered) if pipelined else (offered & ~delayed(stalled), moved)
    first = cycle & ~delayed(cycle) if "cyc" in signals else None
    masks = moved, stalled, cycle & ~offered if "cyc" in signals else None, offered
    channel = Channel(("stb", "ack"), *masks, ("adr", "we", "sel"), ["dat"], first=first)
    return Traffic(
        [channel],
        [
            Requests(
                "read",
                asked,
                answered,
                address="adr",
                writes=signals.high("we"),
                open=cycle if pipelined else offered,
            )
        ],
    )


_FORWARD = {"stb": "stb", "cyc": "cyc", "we": "we", "sel": "sel", "adr": "adr addr"}
_FORWARD |= {"dat": "dat dat_w data datwr dat_mosi wdata"}
_BACKWARD = {role: role for role in ("ack", "err", "rty", "stall")}
PROTOCOLS = [Protocol("Wishbone", _FORWARD, _BACKWARD, [("stb", "ack", "cyc")], _read, kind="memory")]
