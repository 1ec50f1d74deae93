"""AXI-Stream. A sink with no `tready` is always ready."""

from wavescope.cycles.rtl.buses.protocol import Protocol, Signals, Traffic, handshake

_FIELDS = ("tdata", "tkeep", "tstrb", "tlast", "tid", "tdest", "tuser")


def _read(signals: Signals) -> Traffic:
    last = signals.high("tlast") if "tlast" in signals else None
    return Traffic([handshake(signals, "tvalid", "tready", stable=_FIELDS, data=["tdata"], last=last)])


_FORWARD = {role: f"{role} t_{role[1:]}" for role in ("tvalid", *_FIELDS)}
_NEEDS = [("tvalid", "tready"), ("tvalid", "tdata")]
PROTOCOLS = [Protocol("AXI-Stream", _FORWARD, {"tready": "tready t_ready"}, _NEEDS, _read)]
