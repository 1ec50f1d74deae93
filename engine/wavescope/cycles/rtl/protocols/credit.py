"""Credit and valid: each pulse of `credit` lets the source send once."""

import numpy as np

from wavescope.cycles.rtl.buses.protocol import Channel, Protocol, Signals, Traffic, latest


def _read(signals: Signals) -> Traffic:
    running = signals.domain.running
    sent = signals.high("valid")
    balance = np.cumsum((signals.high("credit") & running).astype(np.int8) - (sent & running))
    # A source may start with credits that no pulse gave it, so a reset or a send never leaves it in debt.
    balance -= (latest(~running) + 1).astype(np.int64) * len(sent)
    has_credit = balance > np.minimum(np.minimum.accumulate(balance), 0)
    return Traffic(
        [Channel(("valid", "credit"), sent, ~sent & ~has_credit, ~sent & has_credit, data=["data"])]
    )


_FORWARD = {"valid": "valid vld", "data": "data"}
PROTOCOLS = [Protocol("credit/valid", _FORWARD, {"credit": "credit"}, [("valid", "credit")], _read, 8)]
