"""AHB and AHB-Lite. A transfer's data phase ends at the first `hready` after its address phase."""

from wavescope.cycles.rtl.buses.protocol import Channel, Protocol, Requests, Signals, Traffic, delayed, latest

_BUSY, _NONSEQ, _SEQ = 1, 2, 3


def _read(signals: Signals) -> Traffic:
    running = signals.domain.running
    selected = signals.high("hsel", absent=True) & running
    first = signals.equals("htrans", _NONSEQ)
    offered = (first | signals.equals("htrans", _SEQ)) & selected
    ready = signals.high("hready") & signals.high("hreadyin", absent=True)
    moved = offered & ready
    ended = latest(ready | ~running)
    in_data_phase = delayed(moved.take(ended) & (ended >= 0))
    stalled = (offered | in_data_phase) & ~ready
    starved = signals.equals("htrans", _BUSY) & selected & ready
    channel = Channel(("htrans", "hready"), moved, stalled, starved, data=["hwdata", "hrdata"], first=first)
    requests = Requests("read", moved, in_data_phase & ready, address="haddr", writes=signals.high("hwrite"))
    return Traffic([channel], [requests])


_FORWARD = {role: role for role in ("htrans", "hsel", "haddr", "hwrite", "hwdata")}
_FORWARD |= {"hreadyin": "hreadyin hready_in"}
_BACKWARD = {"hready": "hready hreadyout hready_out", "hrdata": "hrdata"}
PROTOCOLS = [Protocol("AHB", _FORWARD, _BACKWARD, [("hready", "htrans")], _read, kind="memory")]
