"""APB. The address counts as accepted in the setup cycle. Before APB3 there was no `pready`."""

from wavescope.cycles.rtl.buses.protocol import Channel, Protocol, Requests, Signals, Traffic, delayed


def _read(signals: Signals) -> Traffic:
    selected = signals.high("psel", absent=True) & signals.domain.running
    access = selected & signals.high("penable")
    ready = signals.high("pready", absent=True)
    moved, stalled = access & ready, access & ~ready
    setup = ~access & delayed(access[::-1])[::-1]
    stable = ("paddr", "pwrite", "pwdata")
    masks = moved, stalled, None, access
    channel = Channel(("penable", "pready"), *masks, stable, ["pwdata", "prdata"], setup=setup)
    requests = Requests("read", setup, moved, address="paddr", writes=signals.high("pwrite"))
    return Traffic([channel], [requests])


_FORWARD = {"psel": "psel pselx"} | {role: role for role in ("penable", "paddr", "pwrite", "pwdata")}
_BACKWARD = {"pready": "pready", "prdata": "prdata"}
_NEEDS = [("penable", "pready"), ("penable", "psel")]
PROTOCOLS = [Protocol("APB", _FORWARD, _BACKWARD, _NEEDS, _read, kind="memory")]
