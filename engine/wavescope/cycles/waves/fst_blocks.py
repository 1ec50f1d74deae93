"""Size an FST from its blocks. pywellen loads every time stamp as it opens one, at 8 bytes each."""

import os
import struct
from pathlib import Path

PLAIN_START = b"\0" * 7 + b"\x01\x49"
PACKED_START = b"\xfe\0\0"
PACKED_HEAD_BYTES = 17  # a kind and two lengths; the rest is a plain FST, gzipped
_CHANGE_BLOCKS = (1, 5, 8)
_HEAD = struct.Struct(">BQ")  # the kind, and the length from after the kind


def count_time_stamps(path: Path) -> int:
    """A block of changes ends with its count. Counting stops at damage, which pywellen then names."""
    count, start = 0, 0
    with path.open("rb") as file:
        size_bytes = os.fstat(file.fileno()).st_size
        while start + _HEAD.size <= size_bytes:
            file.seek(start)
            kind, length = _HEAD.unpack(file.read(_HEAD.size))
            start += 1 + length
            if length < 8 or start > size_bytes:
                break
            if kind in _CHANGE_BLOCKS:
                file.seek(start - 8)
                count += int.from_bytes(file.read(8))
    return count
