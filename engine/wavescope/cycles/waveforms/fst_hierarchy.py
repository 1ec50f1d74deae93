"""An FST's declarations, and a copy of the file in which each variable is named by its number.

pywellen joins `valid[0]` and `valid[1]` into one vector, and turns `mem[0]` into a scope, so its names are
not those of the same simulation's VCD. Under plain numbers it changes nothing.
"""

import gzip
import re
import shutil
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path

from wavescope.cycles import errors
from wavescope.cycles.errors import within
from wavescope.cycles.waveforms.fst_blocks import blocks_of
from wavescope.cycles.waveforms.signals import Scope, check_scope
from wavescope.cycles.waveforms.vcd_header import scope_name, variable_name
from wavescope.cycles.waveforms.wellen import damaged

_GZIP, _LZ4, _LZ4_TWICE = 4, 6, 7  # the kinds of block that hold declarations
_HEAD = struct.Struct(">BQQ")  # the kind, the length from after it, and the size unpacked
_NUMBER = rb"[\x80-\xff]{0,9}[\0-\x7f]"
_ENTRY = re.compile(
    rb"\xfe.(?P<scope>[^\0]*)\0[^\0]*\0|(?P<up>\xff)|\xfd|\xfc..[^\0]*\0%b" % _NUMBER
    + rb"|[\0-\x1d].(?P<name>[^\0]*)\0%b%b" % (_NUMBER, _NUMBER),
    re.DOTALL,
)


def numbered_copy(path: Path, copy: Path) -> list[tuple[Scope, str]]:
    """Returns the scope and name of the copy's variables `n0`, `n1` and so on."""
    found = [block for block in blocks_of(path) if block[0] in (_GZIP, _LZ4, _LZ4_TWICE)]
    if not found:
        raise damaged(path.name, "it has no declarations")
    kind, start, end = found[-1]
    shutil.copyfile(path, copy)
    with copy.open("r+b") as file:
        file.seek(start)
        block, after = file.read(end - start), file.read()
        names: list[tuple[Scope, str]] = []
        try:
            entries = b"".join(_numbered(_unpacked(kind, block), names))
        except (ValueError, OSError, struct.error, zlib.error) as error:
            raise damaged(path.name, f"its declarations cannot be read: {error}") from error
        packed = gzip.compress(entries, 1)
        file.seek(start)
        file.write(_HEAD.pack(_GZIP, len(packed) + _HEAD.size - 1, len(entries)) + packed + after)
        file.truncate()
    return names


def _unpacked(kind: int, block: bytes) -> bytes:
    size_bytes = _HEAD.unpack_from(block)[2]
    within(size_bytes, errors.MAX_HEADER_BYTES, "bytes of declarations")
    packed = block[_HEAD.size :]
    if kind == _GZIP:
        return zlib.decompressobj(wbits=31).decompress(packed, size_bytes + 1)
    import pyarrow as pa  # slow to load, and only this needs it

    if kind == _LZ4_TWICE:
        if not (number := re.match(_NUMBER, packed)):
            raise ValueError("a size is missing")
        once_bytes = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(number[0]))
        within(once_bytes, 2 * errors.MAX_HEADER_BYTES, "bytes of declarations")
        packed = pa.decompress(packed[number.end() :], once_bytes, "lz4_raw", asbytes=True)
    return bytes(pa.decompress(packed, size_bytes, "lz4_raw", asbytes=True))


def _numbered(entries: bytes, names: list[tuple[Scope, str]]) -> Iterator[bytes]:
    scope: Scope = ()
    named: Scope = ()
    place = 0
    while place < len(entries):
        if not (entry := _ENTRY.match(entries, place)):
            raise ValueError(f"byte {place} starts none")
        place = entry.end()
        if entry["name"] is not None:
            within(len(names) + 1, errors.MAX_VARIABLES, "signals")
            yield b"%bn%d%b" % (entry[0][:2], len(names), entries[entry.end("name") : place])
            names.append((named, variable_name(entry["name"].split())))
            continue
        if entry["up"] or entry["scope"] is not None:
            scope = scope[:-1] if entry["up"] else (*scope, scope_name(entry["scope"].split()))
            named = tuple(filter(None, scope))
            check_scope(scope)
        yield entry[0]
