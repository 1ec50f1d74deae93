"""Open a waveform by what it holds, whatever its name."""

from pathlib import Path

from wavescope.cycles.errors import TraceError
from wavescope.cycles.inputs import first_bytes
from wavescope.cycles.waveforms import fst_blocks
from wavescope.cycles.waveforms.fst_hierarchy import numbered_copy
from wavescope.cycles.waveforms.signals import Waveform
from wavescope.cycles.waveforms.vcd import VcdFile
from wavescope.cycles.waveforms.wellen import WellenFile
from wavescope.files.archives import gunzip

_GZIP = b"\x1f\x8b"
_GHW = b"GHDLwave"


def open_waveform(path: Path, scratch: Path) -> Waveform:
    """A gzipped file is unpacked into `scratch`, which must outlive the waveform."""
    notes = []
    if first_bytes(path).startswith(_GZIP):
        plain = scratch / (path.stem if path.suffix.lower() == ".gz" else path.name)
        if not gunzip(path, plain):
            notes.append(f"{path.name} is cut off. It is profiled up to the cut.")
        path = plain
    if first_bytes(path).startswith(fst_blocks.PACKED_START):
        plain = scratch / "packed" / path.name
        plain.parent.mkdir()
        if not gunzip(path, plain, skip_bytes=fst_blocks.PACKED_HEAD_BYTES):
            raise TraceError(f"{path.name} is cut off. An FST is readable only when it is whole.")
        path = plain
    start = first_bytes(path)
    if not start:
        raise TraceError(f"{path.name} is empty. Did the simulation run with tracing on?")
    waveform: Waveform
    if start.startswith(fst_blocks.PLAIN_START):
        fst_blocks.check_sizes(path)
        copy = scratch / "numbered" / path.name
        copy.parent.mkdir()
        waveform = WellenFile(copy, numbered_copy(path, copy), fst_blocks.end_time(path))
    else:
        waveform = WellenFile(path) if start.startswith(_GHW) else VcdFile(path)
    if not waveform.variables:
        raise TraceError(f"{path.name} declares no signals. Check the simulation's $dumpvars call.")
    waveform.notes.extend(notes)
    return waveform
