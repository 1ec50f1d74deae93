"""AXI4 and AXI4-Lite, or the read or write half of one. AXI3 reads as AXI4."""

from wavescope.cycles.rtl.buses.protocol import Protocol, Requests, Signals, Traffic, handshake

_ADDRESS = "id addr len size burst lock cache prot qos region user"
_FIELDS = {"ar": _ADDRESS, "r": "id data resp last user", "aw": _ADDRESS, "w": "data strb last user"}
_FIELDS |= {"b": "id resp user"}
_RESPONSES = ("r", "b")
_READS = ("arvalid", "arready", "rvalid", "rready")
_WRITES = ("awvalid", "awready", "wvalid", "wready", "bvalid", "bready")


def _roles(from_manager: bool) -> dict[str, str]:
    """Chisel and SpinalHDL put a word between a channel and its field."""
    return {
        channel + field: " ".join(channel + gap + field for gap in ("", "_", "_bits_", "_payload_"))
        for channel, fields in _FIELDS.items()
        for field in (["valid", *fields.split()] if (channel in _RESPONSES) != from_manager else ["ready"])
    }


def _read(signals: Signals) -> Traffic:
    channels = {
        name: handshake(
            signals,
            f"{name}valid",
            f"{name}ready",
            stable=[name + field for field in fields.split()],
            data=[f"{name}data"] if "data" in fields else None,
            last=signals.high(f"{name}last", absent=True),
            response=name in _RESPONSES,
        )
        for name, fields in _FIELDS.items()
        if all(role in signals for role in (_READS if name in ("ar", "r") else _WRITES))
    }
    requests = []
    for kind, ask, answer in (("read", "ar", "r"), ("write", "aw", "b")):
        if ask in channels:
            answered = channels[answer].moved & signals.high(f"{answer}last", absent=True)
            requests.append(
                Requests(kind, channels[ask].moved, answered, (f"{ask}id", f"{answer}id"), f"{ask}addr")
            )
    return Traffic(list(channels.values()), requests)


_BURSTS = [(*_READS, "rlast"), (*_WRITES, "wlast"), (*_READS, "rid"), (*_WRITES, "bid")]
PROTOCOLS = [
    Protocol("AXI4", _roles(True), _roles(False), _BURSTS, _read, 0, kind="memory"),
    Protocol("AXI4-Lite", _roles(True), _roles(False), [_READS, _WRITES], _read, 1, kind="memory"),
]
