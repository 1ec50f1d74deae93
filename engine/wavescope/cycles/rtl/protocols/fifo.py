"""The two sides of a FIFO, as HLS names them and with plain enables.

Most designs raise an enable only when it can succeed. Then the flag alone shows the wait: a writer is stalled
while the FIFO is full, and a reader is starved while it is empty.
"""

from wavescope.cycles.rtl.buses.protocol import Channel, Protocol, Signals, Traffic
from wavescope.cycles.spans import Mask


def _sides(signals: Signals, enable: str, flag: str) -> tuple[str, Mask, Mask, Mask]:
    """The flag's role, and the cycles of success, of waiting on the flag, and of leaving a chance unused."""
    role = flag if flag in signals else f"{flag}_n"
    possible, impossible = (signals.equals(role, int(level)) for level in (role != flag, role == flag))
    wanted = signals.high(enable)
    refused = wanted & impossible
    waiting = refused if refused[signals.domain.running].any() else impossible
    return role, wanted & possible, waiting, possible & ~wanted


def _write(signals: Signals) -> Traffic:
    flag, moved, stalled, starved = _sides(signals, "write", "full")
    return Traffic([Channel(("write", flag), moved, stalled, starved, data=["data"])])


def _read(signals: Signals) -> Traffic:
    flag, moved, starved, stalled = _sides(signals, "read", "empty")
    return Traffic([Channel((flag, "read"), moved, stalled, starved, data=["data"])])


_WRITE = "wr_en wren wr_enable write_en write_enable w_en wen we wrreq wr_req winc push enq write wr"
_READ = "rd_en rden rd_enable read_en read_enable r_en ren re rdreq rd_req rinc pop deq read rd"
_IN = {"write": _WRITE, "data": "din wr_data wdata write_data w_data data_in data"}
_FULL = {"full": "full wfull wr_full wrfull fifo_full", "full_n": "full_n not_full w_rdy"}
_OUT = {"empty": "empty rempty rd_empty rdempty fifo_empty", "empty_n": "empty_n not_empty r_rdy"}
_OUT |= {"data": "dout rd_data rdata read_data r_data data_out q data"}
_HLS_IN = {"write": "write", "data": "din"}, {"full_n": "full_n"}
_HLS_OUT = {"empty_n": "empty_n", "data": "dout"}, {"read": "read"}
PROTOCOLS = [
    Protocol("HLS FIFO", *_HLS_IN, [("write", "full_n")], _write, 2, fifo_side="write"),
    Protocol("HLS FIFO", *_HLS_OUT, [("empty_n", "read")], _read, 2, fifo_side="read"),
    Protocol("FIFO", _IN, _FULL, [("write", "full"), ("write", "full_n")], _write, 3, fifo_side="write"),
    Protocol(
        "FIFO", _OUT, {"read": _READ}, [("empty", "read"), ("empty_n", "read")], _read, 3, fifo_side="read"
    ),
]
