"""Which files are profiler traces, their unpacked bytes, and the choice among several ranks."""

import codecs
import gzip
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from wavescope.errors import LimitError
from wavescope.files.archives import MAX_UNPACKED_BYTES, open_zip
from wavescope.tuning.errors import TuningError

CHUNK_BYTES = 1 << 20  # its events are decoded while it is still in the CPU's cache
_GZIP, _ZSTD = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"
_SUFFIXES = (".json", ".gz", ".zst")
_TRACE = re.compile(
    rb'\s*(?:\{.*?"(?:traceEvents|deviceProperties|distributedInfo)"\s*:|\[\s*\{.{0,4096}?"ph"\s*:)',
    re.DOTALL,
)
_RANK = re.compile(rb'"distributedInfo"\s*:\s*\{[^{}]*?"rank"\s*:\s*(\d{1,9})')
_RANK_IN_NAME = re.compile(r"(?<![a-z])(?:rank|tp)[-_]?(\d{1,9})", re.IGNORECASE)
_LISTED = 8


def chunks(source: IO[bytes], name: str) -> Iterator[bytes]:
    """UTF-8 text from a plain, gzip or zstd file, up to its end or to where it was cut off."""
    unpacked = _unpacked(source, name)
    first = next(unpacked, b"")
    if first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # PowerShell's redirection writes this
        decoder = codecs.getincrementaldecoder("utf-16")("replace")
        yield decoder.decode(first).encode()
        yield from (decoder.decode(chunk).encode() for chunk in unpacked)
    else:
        yield first.removeprefix(codecs.BOM_UTF8)
        yield from unpacked


def _unpacked(source: IO[bytes], name: str) -> Iterator[bytes]:
    pieces: list[bytes] = []
    held = total = 0
    for piece in _pieces(source, name):
        pieces.append(piece)
        held, total = held + len(piece), total + len(piece)
        if total > MAX_UNPACKED_BYTES:
            raise LimitError(f"{name} holds more than the limit of {MAX_UNPACKED_BYTES >> 30} GiB.")
        if held >= CHUNK_BYTES:
            yield b"".join(pieces)
            pieces, held = [], 0
    yield b"".join(pieces)


def _pieces(source: IO[bytes], name: str) -> Iterator[bytes]:
    magic = source.read(len(_ZSTD))
    source.seek(0)
    if magic.startswith(_GZIP):
        try:
            # Unlike `read`, `read1` hands over all that precedes a cut.
            with suppress(EOFError), gzip.open(source) as stream:
                while piece := stream.read1(CHUNK_BYTES):
                    yield piece
        except (gzip.BadGzipFile, zlib.error) as error:
            raise TuningError(f"{name} is not a valid gzip file: {error}.") from error
    elif magic == _ZSTD:
        yield from _zstd_pieces(source, name)
    else:
        while piece := source.read(CHUNK_BYTES):
            yield piece


def _zstd_pieces(source: IO[bytes], name: str) -> Iterator[bytes]:
    import pyarrow as pa

    stream = pa.CompressedInputStream(source, "zstd")
    try:
        while piece := stream.read(CHUNK_BYTES // 16):  # a read that meets a cut is lost whole
            yield piece
    except OSError as error:
        if "Truncated" not in str(error):
            raise TuningError(f"{name} is not a valid zstd file: {error}.") from error


def _start(source: IO[bytes], name: str) -> bytes:
    with source, suppress(TuningError):  # whoever reads the file reports the damage
        return next(chunks(source, name))
    return b""


def is_zip(path: Path) -> bool:
    with path.open("rb") as source:
        return source.read(4) == b"PK\x03\x04"


def is_trace(path: Path) -> bool:
    """By its content, whatever its name. A zip counts if it holds one."""
    if not path.is_file():
        return False
    if not is_zip(path):
        return bool(_TRACE.match(_start(path.open("rb"), path.name)))
    with open_zip(path) as archive:
        names = [name for name in archive.namelist() if name.lower().endswith(_SUFFIXES)]
        return any(_TRACE.match(_start(archive.open(name), name)) for name in names[:_LISTED])


def traces_in(paths: Sequence[Path]) -> list[Path]:
    """The traces among these files, and directly inside these folders."""
    files = (sorted(path.iterdir()) if path.is_dir() else [path] for path in paths)
    return [file for listed in files for file in listed if is_trace(file)]


def rank_of(path: Path) -> int | None:
    """As the profiler recorded it, or else as the file is named."""
    found = _RANK.search(_start(path.open("rb"), path.name)) or _RANK_IN_NAME.search(path.name)
    return int(found[1]) if found else None


def choose_rank(traces: Sequence[Path], rank: int | None) -> Path:
    if not traces:
        raise TuningError("This is not a torch.profiler trace: it has no traceEvents.")
    if rank is None and len(traces) == 1:
        return traces[0]
    ranks = {path: rank_of(path) for path in traces}
    chosen = [path for path in traces if rank is None or ranks[path] == rank]
    if len(chosen) == 1:
        return chosen[0]
    shown = chosen or traces
    names = [f"{path.name} ({'no rank' if ranks[path] is None else f'rank {ranks[path]}'})" for path in shown]
    listed = ", ".join(names[:_LISTED]) + (f" and {len(names) - _LISTED} more" * (len(names) > _LISTED))
    if not chosen:
        raise TuningError(f"No trace is of rank {rank}. Found: {listed}.")
    by_rank = "Choose one with --rank, or give" if len({ranks[path] for path in chosen}) > 1 else "Give"
    raise TuningError(f"A run reads one trace, and these are {len(chosen)}: {listed}. {by_rank} one file.")
