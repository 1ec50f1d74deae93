"""Two-wire handshakes, in which both high is a transfer."""

from wavescope.cycles.rtl.buses.protocol import (
    Channel,
    Protocol,
    Signals,
    Traffic,
    delayed,
    handshake,
    latest,
)

_DATA = r"data|dat|msg|(bits|payload)(_\w+?)?"
_PAYLOAD = rf"{_DATA}|last|addr|keep|strb|user|id|dest|tag|len|sop|eop"


def _read(signals: Signals) -> Traffic:
    data = [
        role for role in signals.payload if any(word in role for word in ("dat", "msg", "bits", ":payload"))
    ]
    last = signals.high("last") if "last" in signals else None
    stable = [*signals.payload, "data"]
    return Traffic([handshake(signals, "valid", "ready", stable=stable, data=data or ["data"], last=last)])


def _read_acknowledged(signals: Signals) -> Traffic:
    """If the two are never high together, a request is a pulse that `ack` answers later."""
    asks, answers = signals.high("valid"), signals.high("ready")
    if (asks & answers).any() or not (answers & (latest(asks) >= 0)).any():
        return _read(signals)
    waiting = latest(asks) > latest(answers | ~signals.domain.running)
    return Traffic([Channel(("valid", "ready"), answers & delayed(waiting), waiting, None, data=["data"])])


def _protocol(name: str, valid: str, ready: str, rank: int) -> Protocol:
    forward = {"valid": valid, "data": "data", "last": "last"}
    read = _read_acknowledged if ready == "ack" else _read
    return Protocol(name, forward, {"ready": ready}, [("valid", "ready")], read, rank, _PAYLOAD, True)


PROTOCOLS = [
    _protocol("valid/ready", "valid vld val", "ready rdy", 5),
    _protocol("req/gnt", "req", "gnt", 6),
    _protocol("req/ack", "req stb vld", "ack", 7),
]
