"""Read a VCD of any size, a slice at a time. Each slice goes to the fastest reader that accepts it."""

import io
import os
import re
from collections import deque
from collections.abc import Generator, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np
from vcd import reader as pyvcd

from wavescope.cycles import errors
from wavescope.cycles.errors import TraceError, within
from wavescope.cycles.waveforms import wellen
from wavescope.cycles.waveforms.signals import HASH_BIT, MAX_MIXED_BITS, Block, Codes, Progress, Variable
from wavescope.cycles.waveforms.vcd_header import read_header
from wavescope.cycles.waveforms.vcd_scanner import LineScanner, Scan, is_scannable
from wavescope.files.temporary import temporary_folder

SLICE_BYTES = 3 << 20  # the scanner's arrays take many times this, on each thread
_SLICE_BYTES_PER_NET = 256  # pywellen reads the declarations again for each slice
_THREADS = min(4, os.cpu_count() or 1)
_SAMPLES, _SAMPLE_BYTES = 256, 4096  # a megabyte in all, to estimate a trace's length from
_VERY_WIDE_BITS = 2048  # narrower signals cannot swell a slice much
_MAX_WIDENED_BITS = 1 << 29
_NOT_TEXT = re.compile(rb"[^\t-\r -~]")
_STAMP = re.compile(rb"\n[ \t]*#(\d{1,30})")
# After a vector's value, `$comment` is an id code.
_COMMENT = re.compile(rb"(?m)(^[bBrRsS]\S*[ \t]+\$comment)|(?<!\S)\$comment\s.*?(?:\$end|\Z)", re.DOTALL)
_CHANGE = re.compile(rb"(?:[01xzuwhl-]|[brs]\S*\s+)(\S+)", re.IGNORECASE)
_DECLARED = {"bits": b"wire", "event": b"event", "real": b"real", "text": b"string"}
_CHANGES = (pyvcd.ScalarChange, pyvcd.VectorChange, pyvcd.RealChange, pyvcd.StringChange)


class VcdFile:
    """`scan=False` leaves every slice to pywellen and pyvcd."""

    def __init__(self, path: Path, *, scan: bool = True) -> None:
        self._path = path
        self._header = read_header(path)
        self._scan = scan
        self.name = path.name
        self.variables = self._header.variables
        self.timescale = self._header.timescale
        self.codes = Codes()
        self.notes: list[str] = []
        self._undeclared_noted = False
        if skipped := [variable.path for variable in self._header.skipped.values()]:
            more = f" and {len(skipped) - 3:,} more" * (len(skipped) > 3)
            self.notes.append(f"Skipped, as declared with no type or width: {', '.join(skipped[:3])}{more}.")

    def blocks(self, nets: Sequence[int], progress: Progress | None = None) -> Generator[Block, None, None]:
        chosen = set(nets)
        wanted = {code: variable for code, variable in self._header.nets.items() if variable.net in chosen}
        now = 0
        most_bits = (HASH_BIT if self.codes.label_all else MAX_MIXED_BITS) if self._scan else -1
        simple = {code: each for code, each in wanted.items() if is_scannable(code, each, most_bits)}
        wide = {code: variable for code, variable in wanted.items() if code not in simple}
        for offset, body, scan in self._scanned(LineScanner(simple, self._header.nets) if simple else None):
            if scan is None or scan.block.times[0] < now:
                block = self._parse(offset, body, wanted, now)
            else:
                block = scan.block.joined(self._parse(offset, body, wide, now)) if wide else scan.block
                if scan.undeclared_line is not None:
                    self._note_undeclared(offset, scan.undeclared_line)
            now = int(block.times[-1])
            if progress:
                progress(offset + len(body), self._path.stat().st_size)
            yield block

    def likely_rises(self, net: int) -> int:
        code = next(islice(self._header.nets, net, None))
        start, end = self._header.size_bytes, self._path.stat().st_size
        stride = max((end - start) // _SAMPLES, _SAMPLE_BYTES)
        rises = 0
        with self._path.open("rb") as file:
            for offset in range(start, end, stride):
                file.seek(offset)
                text = file.read(_SAMPLE_BYTES)
                rises += text.count(b"\n1%b%b" % (code, b"\r" if b"\r" in text else b"\n"))
        return rises * stride // _SAMPLE_BYTES

    def _scanned(self, scanner: LineScanner | None) -> Iterator[tuple[int, bytes, Scan | None]]:
        if scanner is None:
            yield from ((offset, body, None) for offset, body in self._slices())
            return
        ahead: deque[tuple[int, bytes, Future[Scan | None]]] = deque()
        with ThreadPoolExecutor(_THREADS) as pool:
            for offset, body in self._slices():
                ahead.append((offset, body, pool.submit(scanner.scan, body)))
                if len(ahead) > _THREADS:
                    offset, body, scanned = ahead.popleft()
                    yield offset, body, scanned.result()
            yield from ((offset, body, scanned.result()) for offset, body, scanned in ahead)

    def _slices(self) -> Iterator[tuple[int, bytes]]:
        """Pieces of the body, each ending in a newline and each but the first starting at a time stamp."""
        usual_bytes = min(SLICE_BYTES + _SLICE_BYTES_PER_NET * len(self._header.nets), 8 * SLICE_BYTES)
        offset = self._header.size_bytes
        size_bytes = usual_bytes
        with self._path.open("rb") as file:
            while True:
                file.seek(offset)
                text = file.read(size_bytes)
                if len(text) < size_bytes:
                    yield offset, self._uncut(text)
                    return
                if end := _last_stamp(text):
                    yield offset, text[:end]
                    offset = offset + end
                    size_bytes = usual_bytes
                else:
                    within(size_bytes, errors.MAX_STEP_BYTES, "bytes under one time stamp")
                    size_bytes = min(2 * size_bytes, errors.MAX_STEP_BYTES + 1)

    def _uncut(self, text: bytes) -> bytes:
        """The end of the file, less a last line that the simulator may not have finished."""
        whole, _, last = text.rstrip(b"\0").rpartition(b"\n")
        if self._finished(last.strip(), whole):
            return whole + b"\n" + last + b"\n" if last.strip() else whole + b"\n"
        note = f"{self.name} stops in the middle of a line. It is profiled up to the cut."
        if note not in self.notes:
            self.notes.append(note)
        return whole + b"\n"

    def _finished(self, line: bytes, before: bytes) -> bool:
        if not line or line.endswith(b"$end"):
            return True
        if stamp := _STAMP.match(b"\n" + line):
            previous = _STAMP.search(b"\n" + before[_last_stamp(before) :])
            if previous and int(stamp[1]) < int(previous[1]):
                return False
            line = line[stamp.end() - 1 :].strip()
        codes = _CHANGE.findall(line)
        if not codes:
            return stamp is not None and not line
        # `1a` could be the start of `1ab`.
        return [code for code in self._header.nets if code.startswith(codes[-1])] == codes[-1:]

    def _parse(self, offset: int, body: bytes, wanted: Mapping[bytes, Variable], now: int) -> Block:
        if b"$comment" in body:
            body = _COMMENT.sub(lambda found: found[1] or b"\n" * found[0].count(b"\n"), body)
        last_time = self._last_time(offset, body, now)
        if self._widened_bits(body) > _MAX_WIDENED_BITS:
            return self._tokenize(offset, body, wanted, now)
        with temporary_folder() as folder:
            piece = folder / "slice.vcd"
            piece.write_bytes(self._declarations + body)
            try:
                return wellen.read_slice(piece, list(wanted.values()), self.codes, last_time)
            except wellen.RefusedError:
                return self._tokenize(offset, body, wanted, now)

    def _widened_bits(self, body: bytes) -> int:
        """pywellen pads every value to its signal's width, so a short `b0` can cost it a megabit."""
        if len(body) * max(self._very_wide.values(), default=0) <= _MAX_WIDENED_BITS:
            return 0
        return sum(self._very_wide.get(word, 0) for word in body.split())

    @cached_property
    def _very_wide(self) -> dict[bytes, int]:
        widths = ((code, first.width_bits) for code, first in self._header.nets.items())
        return {code: width_bits for code, width_bits in widths if width_bits > _VERY_WIDE_BITS}

    @cached_property
    def _declarations(self) -> bytes:
        """One flat name a net, so that pywellen merges no bits and meets no odd scope or attribute."""
        lines = (
            b"$var %b %d %b n%d $end\n" % (_DECLARED[first.kind], max(first.width_bits, 1), code, first.net)
            for code, first in self._header.nets.items()
        )
        return b"".join(lines) + b"$enddefinitions $end\n"

    def _last_time(self, offset: int, body: bytes, now: int) -> int:
        """pywellen would drop the changes that go back in time, and say so only on stdout."""
        for stamp in _STAMP.finditer(b"\n" + body):
            time = int(stamp[1])
            if not now <= time < 1 << 63:
                fault = f"goes back from {now} to {time}" if time < now else f"{time} does not fit in 63 bits"
                raise TraceError(
                    f"{self._place(offset, body.count(10, 0, stamp.start()))}: time {fault}. "
                    "If two dumps were concatenated, profile each separately."
                )
            now = time
        return now

    def _tokenize(self, offset: int, body: bytes, wanted: Mapping[bytes, Variable], now: int) -> Block:
        rows = []
        line = 1
        try:
            if odd := _NOT_TEXT.search(body):  # pyvcd would take it for a space
                line += body.count(b"\n", 0, odd.start())
                raise ValueError(f"the byte 0x{odd[0].hex()}")
            for token in pyvcd.tokenize(io.BytesIO(body)):
                line = token.span.end.line
                if token.kind is pyvcd.TokenKind.CHANGE_TIME:
                    if not now <= token.time_change < 1 << 63:
                        raise ValueError(f"time jumps from {now} to {token.time_change}")
                    now = token.time_change
                elif isinstance(token.data, _CHANGES):
                    if net := wanted.get(code := token.data.id_code.encode()):
                        value = now if net.kind == "event" else self.codes.encode(token.data.value, net.kind)
                        rows.append((now, net.net, value))
                    elif code not in self._header.nets:
                        self._note_undeclared(offset, token.span.start.line - 1)
        except (pyvcd.VCDParseError, ValueError) as error:
            reason = str(error)
            if isinstance(error, pyvcd.VCDParseError):
                # pyvcd counts a line break as the first column of the next line.
                line = max(error.loc.line - (error.loc.column == 1), 1)
                reason = reason.partition(" ")[2]
            raise TraceError(
                f"{self._place(offset, line - 1)}: not a value change ({reason}). "
                "Cut the file before that line to profile what comes before it."
            ) from error
        time, nets, values = np.array(rows, np.int64).reshape(-1, 3).T
        return Block.timed(time, nets, values, now)

    def _note_undeclared(self, offset: int, lines_on: int) -> None:
        if not self._undeclared_noted:
            self._undeclared_noted = True
            self.notes.append(
                f"{self._place(offset, lines_on)}: no $var declares this id code. Changes to such codes are "
                "skipped. Unless you removed their declarations, the file is damaged."
            )

    def _place(self, offset: int, lines_on: int) -> str:
        with self._path.open("rb") as file:
            sizes = (min(SLICE_BYTES, offset - start) for start in range(0, offset, SLICE_BYTES))
            lines_before = sum(file.read(size).count(b"\n") for size in sizes)
        return f"{self.name}, line {lines_before + lines_on + 1}"


def _last_stamp(text: bytes) -> int:
    """Where the last line that holds a time stamp starts, or 0."""
    if (start := text.rfind(b"\n#")) >= 0:
        return start + 1
    return max((stamp.start() + 1 for stamp in _STAMP.finditer(text)), default=0)
