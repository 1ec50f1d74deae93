"""Size an FST from its blocks, before pywellen opens it.

pywellen loads every time stamp at once, at 8 bytes each. It also allocates whatever size a block claims, and
aborts the process where that fails.
"""

import os
import struct
from collections.abc import Iterator
from pathlib import Path

from wavescope.cycles import errors
from wavescope.cycles.errors import within
from wavescope.cycles.waveforms.wellen import damaged

PLAIN_START = b"\0" * 7 + b"\x01\x49"
PACKED_START = b"\xfe\0\0"
PACKED_HEAD_BYTES = 17  # a kind and two lengths; the rest is a plain FST, gzipped
_HEAD = struct.Struct(">BQ")  # the kind, and the length from after the kind
_CHANGE_BLOCKS = (1, 5, 8)
# By kind, where a block holds a count or a size: from the end of its head, or if negative from its own end.
_CLAIMS = {0: (32, 40, 48, 56), 3: (0, 8), 4: (0,), 6: (0,), 7: (0,)}
_CLAIMS |= dict.fromkeys(_CHANGE_BLOCKS, (-24, -16, -8))
_STAMP_COUNT = -8
_END_TIME_AT = 17
_MOST_PACKING = 255 * 255  # LZ4 applied twice


def check_sizes(path: Path) -> None:
    claims = list(_claims(path))
    stamps = sum(claim for offset, claim in claims if offset == _STAMP_COUNT)
    within(stamps, errors.MAX_FST_STAMPS, "time stamps")
    if max((claim for _, claim in claims), default=0) > _MOST_PACKING * path.stat().st_size:
        raise damaged(path.name, "it claims more than a file of its size can hold")


def end_time(path: Path) -> int:
    """That of the last time stamp, under which nothing need change."""
    with path.open("rb") as file:
        file.seek(_END_TIME_AT)
        return min(int.from_bytes(file.read(8)), (1 << 63) - 1)


def blocks_of(path: Path) -> Iterator[tuple[int, int, int]]:
    """Each block's kind, start and end."""
    with path.open("rb") as file:
        start = 0
        size_bytes = os.fstat(file.fileno()).st_size
        while start + _HEAD.size <= size_bytes:
            file.seek(start)
            kind, length = _HEAD.unpack(file.read(_HEAD.size))
            end = start + 1 + length
            if end > size_bytes:
                raise damaged(path.name, "a block runs past the end of the file")
            if length < 8:  # as in a block still being written
                return
            yield kind, start, end
            start = end


def _claims(path: Path) -> Iterator[tuple[int, int]]:
    with path.open("rb") as file:
        for kind, start, end in blocks_of(path):
            for offset in _CLAIMS.get(kind, ()):
                file.seek(max(offset + (end if offset < 0 else start + _HEAD.size), 0))
                yield offset, int.from_bytes(file.read(8))
