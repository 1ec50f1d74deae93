"""Source text with cycles beside each line."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from wavescope.cycles.petal.control import source_order
from wavescope.cycles.petal.frontends import location_of
from wavescope.cycles.petal.hierarchy import group_name
from wavescope.cycles.petal.sidecars import Key, Sidecars
from wavescope.cycles.records import Control, Enable, Frame
from wavescope.cycles.spans import Spans, any_of

# Only names and their lines are needed, so a program in any dialect of Calyx will do.
_WORD = re.compile(r'//[^\n]*|/\*.*?(?:\*/|\Z)|"[^"\n]*"|[A-Za-z_][\w\-]*|[;\n]', re.DOTALL)
_UNNAMED = "Calyx program"


@dataclass(frozen=True, slots=True)
class SourceLine:
    """The line is active in some instance for `cycles`, and runs nothing below it in `control_cycles`."""

    file: str
    line: int
    text: str
    cycles: int | None
    control_cycles: int | None


def _words(program: str) -> Iterator[tuple[str, str, str, int]]:
    """Each word with its component, the word before it and its line."""
    component = ""
    before = ""
    line = 1
    for word in _WORD.findall(program):
        if word[0] in '/"\n':
            line += word.count("\n")
            continue
        component = word if before == "component" else component
        yield component, before, word, line
        before = word


def definition_lines(program: str) -> dict[Key, int]:
    return {(component, word): line for component, before, word, line in _words(program) if before == "group"}


def enable_lines(program: str, descriptors: dict[Key, str]) -> dict[Key, int]:
    """Pair the copies of each group, in the order of the control tree, with its mentions in the text."""
    mentions: dict[Key, list[int]] = defaultdict(list)
    in_control = set()
    for component, before, word, line in _words(program):
        if word == "control":
            in_control.add(component)
        elif component in in_control and before != "invoke":
            mentions[component, word].append(line)
    copies: dict[Key, list[Key]] = defaultdict(list)
    for component, name in sorted(descriptors, key=lambda key: source_order(descriptors[key])):
        is_invoke = name.startswith("invoke_") and (component, group_name(name)) not in mentions
        copies[component, "invoke" if is_invoke else group_name(name)].append((component, name))
    return {
        enable: line
        for key, enables in copies.items()
        if len(enables) == len(mentions[key])
        for enable, line in zip(enables, mentions[key], strict=True)
    }


def calyx_lines(
    enables: Sequence[Enable], controls: Sequence[Control], sidecars: Sidecars
) -> list[SourceLine]:
    """The program, then each other Calyx file, with the components that it alone defines."""
    program = sidecars.program or _UNNAMED
    others = [name for name in sidecars.sources if name.lower().endswith(".futil") and name != program]
    homes = {
        component: file
        for file in (*others, program)
        for component, *_ in _words(sidecars.sources.get(file, ""))
        if component
    }
    rows = []
    elsewhere = _UNNAMED if homes else program
    for file in dict.fromkeys((program, *homes.values(), elsewhere)):
        own = [enable for enable in enables if homes.get(enable.component, elsewhere) == file]
        statements = [control for control in controls if homes.get(control.component, elsewhere) == file]
        rows += _file_lines(file, sidecars.sources.get(file, ""), own, statements)
    return rows


def _file_lines(
    file: str, program: str, enables: Sequence[Enable], controls: Sequence[Control]
) -> list[SourceLine]:
    definitions = definition_lines(program)
    active: dict[int, list[Spans]] = defaultdict(list)
    labels: dict[int, str] = {}
    own: dict[int, int] = defaultdict(int)
    for enable in enables:
        for line in {enable.line, definitions.get((enable.component, enable.group))}:
            if line:
                active[line].append(enable.active)
                labels[line] = enable.group
    for control in controls:
        if control.line:
            active[control.line].append(control.active)
            labels[control.line] = f"{control.keyword} in {control.component}"
            own[control.line] += control.own_cycles
    return _annotated(file, program, labels, active, own)


def frontend_lines(
    calls: Sequence[Frame],
    dahlia: Sequence[Frame],
    statements: Sequence[Enable | Control],
    sidecars: Sidecars,
) -> list[SourceLine]:
    """Lines of a front end's files. The line of a loop, a branch or a Dahlia block counts its body too."""
    active: dict[str, dict[int, list[Spans]]] = defaultdict(lambda: defaultdict(list))
    labels: dict[str, dict[int, str]] = defaultdict(dict)
    own: dict[str, dict[int, int]] = defaultdict(dict)
    for statement in statements:
        if at := sidecars.statement_locations.get((statement.component, statement.descriptor or "")):
            active[at.file][at.line].append(statement.active)
            labels[at.file][at.line] = at.text
            if isinstance(statement, Control):
                own[at.file][at.line] = own[at.file].get(at.line, 0) + statement.own_cycles
    for frame in calls:
        if (not dahlia or frame.kind == "group") and (location := location_of(frame, sidecars)):
            active[location.file][location.line].append(frame.active)
            labels[location.file][location.line] = location.text
    for frame in dahlia if len(active) == 1 else ():
        [file] = active
        if frame.kind == "block" and frame.line:
            active[file][frame.line].append(frame.active)
            labels[file].setdefault(frame.line, frame.label.partition(": ")[2])
    files = (
        _annotated(file, sidecars.sources.get(file, ""), labels[file], active[file], own[file])
        for file in active
    )
    return [row for rows in files for row in rows]


def _annotated(
    file: str, text: str, labels: dict[int, str], active: dict[int, list[Spans]], own: dict[int, int]
) -> list[SourceLine]:
    """The whole file if it is at hand, and otherwise only the lines that are known."""
    texts = labels | dict(enumerate(text.rstrip("\n").split("\n") if text else (), 1))
    cycles = {line: any_of(map(Spans.bits, set(parts))).bit_count() for line, parts in active.items()}
    return [SourceLine(file, line, texts[line], cycles.get(line), own.get(line)) for line in sorted(texts)]
