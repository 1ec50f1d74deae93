"""Blocks that are started and then finish: the block-level ports of HLS, and go or start with done."""

from wavescope.cycles.rtl.buses.protocol import Channel, Protocol, Requests, Signals, Traffic, delayed, latest


def _read(signals: Signals) -> Traffic:
    running = signals.domain.running
    start = signals.high("start") & running
    done = signals.high("done") & signals.high("continue", absent=True)
    # Start may be a pulse, and done may stay high until the next start.
    busy = latest(start) > latest(done | ~running)
    finished = done & (delayed(busy) | start & ~delayed(done))
    started = (busy | finished) & ~delayed(busy)
    if "ready" in signals:  # a pipelined block takes its next start before it is done
        started = start & ~delayed(start & ~signals.high("ready"))
        finished = done
    channel = Channel(("start", "done"), finished, busy, None, data=None)
    return Traffic([channel], [Requests("call", started, finished)])


_NEEDS = [("start", "done")]
_HLS = {"start": "ap_start", "continue": "ap_continue"}, {"done": "ap_done", "ready": "ap_ready"}
PROTOCOLS = [
    Protocol("HLS block", *_HLS, _NEEDS, _read, kind="call"),
    Protocol("go/done", {"start": "go"}, {"done": "done"}, _NEEDS, _read, 8, kind="call"),
    Protocol("start/done", {"start": "start"}, {"done": "done"}, _NEEDS, _read, 9, kind="call"),
]
