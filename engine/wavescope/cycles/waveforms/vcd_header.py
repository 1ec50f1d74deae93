"""A VCD's declarations. The readers of its body need id codes, which pywellen does not give."""

import mmap
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from wavescope.cycles import errors
from wavescope.cycles.errors import TraceError, within
from wavescope.cycles.waveforms.signals import Scope, Variable, check_scope

_FIRST = re.compile(rb"\$(?:date|version|timescale|comment|scope|var|attrbegin)\s")
_KEYWORD = re.compile(rb"\s*\$(\w*)")
_END = re.compile(rb"\s\$end(?!\S)")
_RANGE = re.compile(r"(?<=.)\[-?\d+:-?\d+\]$")
_AFTER_DECLARATIONS = (b"$enddefinitions", b"$dumpvars", b"\n#")
_TITLE_BYTES = 4096  # some tools print a banner before the first declaration
_PIECE_BYTES = 1 << 24
_KINDS: dict[str, Literal["real", "text", "event"]] = {
    **dict.fromkeys(("real", "realtime", "shortreal", "real_parameter"), "real"),
    "string": "text",
    "event": "event",
}


@dataclass(slots=True)
class Header:
    variables: list[Variable] = field(default_factory=list)
    nets: dict[bytes, Variable] = field(default_factory=dict)  # each id code's first name, in net order
    timescale: str = ""
    size_bytes: int = 0
    skipped: dict[bytes, Variable] = field(default_factory=dict)  # declared with no type or width


def read_header(path: Path) -> Header:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
        first = _FIRST.search(text, 0, _TITLE_BYTES)
        if first is None:
            raise TraceError(
                f"{path.name} is not a VCD, FST or GHW waveform. Convert other formats first, "
                "for example with fsdb2vcd, vpd2vcd or wlf2vcd."
            )
        _check_size(text)
        header = Header(size_bytes=first.start())
        try:
            _read_commands(text, header)
        except ValueError as error:
            line = text[: header.size_bytes].count(b"\n") + 2
            raise TraceError(f"{path.name}, near line {line}: {error}.") from error
    for code, variable in header.skipped.items():  # known, so that their changes raise no alarm
        header.nets.setdefault(code, replace(variable, net=len(header.nets)))
    return header


def _check_size(text: mmap.mmap) -> None:
    """Counting takes a moment, where reading declarations up to the limit would take many seconds."""
    ends = (text.find(mark, 0, errors.MAX_HEADER_BYTES) for mark in _AFTER_DECLARATIONS)
    end = next((end for end in ends if end >= 0), len(text))
    within(end, errors.MAX_HEADER_BYTES, "bytes of declarations")
    pieces = (text[start : min(start + _PIECE_BYTES, end)] for start in range(0, end, _PIECE_BYTES))
    within(sum(piece.count(b"$var ") for piece in pieces), errors.MAX_VARIABLES, "signals")


def _read_commands(text: mmap.mmap, header: Header) -> None:
    scope: Scope = ()
    named: Scope = ()
    # Migen writes no $enddefinitions: its body starts at the first thing that is not a declaration.
    while (command := _KEYWORD.match(text, header.size_bytes)) and not command[1].startswith(b"dump"):
        end = _END.search(text, command.end(), errors.MAX_HEADER_BYTES)
        if end is None:
            within(len(text), errors.MAX_HEADER_BYTES, "bytes of declarations")
            raise ValueError("the file ends inside its declarations, before any value. Simulate again")
        keyword = command[1]
        words = text[command.end() : end.start()].split()
        if keyword == b"var":
            _declare(header, named, words)
        elif keyword in (b"scope", b"upscope"):
            scope = (*scope, scope_name(words[1:])) if keyword == b"scope" else scope[:-1]
            named = tuple(filter(None, scope))
            check_scope(scope)
        elif keyword == b"timescale":
            header.timescale = b"".join(words).decode(errors="replace")
        header.size_bytes = end.end()
        if keyword == b"enddefinitions":
            break


def _declare(header: Header, scope: Scope, words: list[bytes]) -> None:
    if words[:1] == [b"port"]:
        raise ValueError("this is an extended VCD ($dumpports). Dump with $dumpvars instead")
    unranged = words[:-1] if words[3:] and not words[1].isdigit() and words[-1].startswith(b"[") else words
    if len(unranged) in (2, 3):
        header.skipped[unranged[-2]] = Variable(scope, variable_name(unranged[-1:]), -1, 0, "text")
        return
    if len(words) < 4 or not words[1].isdigit():
        raise ValueError("a $var needs a type, a width, an id code and a name")
    kind = words[0].decode(errors="replace")
    width_bits = int(words[1][:20])
    code = words[2]
    within(width_bits, errors.MAX_WIDTH_BITS, "bits in a signal")
    within(len(header.variables) + 1, errors.MAX_VARIABLES, "signals")
    net = header.nets[code].net if code in header.nets else len(header.nets)
    variable = Variable(scope, variable_name(words[3:]), net, width_bits, _KINDS.get(kind, "bits"), (), kind)
    header.variables.append(variable)
    header.nets.setdefault(code, variable)


def variable_name(words: list[bytes]) -> str:
    return _RANGE.sub("", scope_name(words))


def scope_name(words: list[bytes]) -> str:
    return b"".join(words).decode(errors="replace").removeprefix("\\")
