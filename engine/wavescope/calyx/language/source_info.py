"""The `sourceinfo` block, in which a front end says from which of its own lines each `pos` came."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import PureWindowsPath

from wavescope.calyx.language import syntax as s

Place = tuple[str, int]  # a file, and a line in it
_TABLES = re.compile(r"sourceinfo\s*#\{\s*FILES\b(.*?)\sPOSITIONS\b([\s\d:]*)", re.I | re.S)
_FILE = re.compile(r"(\d{1,18})\s*:[ \t]*(\S.*)")
# A position may end in `:LAST`, the last line of a range.
_POSITION = re.compile(r"(?<!\d)(\d{1,18})\s*:\s*(\d{1,18})\s+(\d{1,9})(?::\d+)?(?!\d)")


@dataclass(frozen=True)
class FrontEnd:
    """The files that a program was generated from. All is empty for a program that was written in Calyx."""

    texts: Mapping[str, str | None] = field(default_factory=dict)  # None if the file was not found
    positions: Mapping[int, Place] = field(default_factory=dict)
    lines: Mapping[int, Place] = field(default_factory=dict)  # by line of the Calyx

    def place_of(self, node: s.Node) -> Place | None:
        values = (value for name, value in node.attributes if name == "pos")
        numbers = (number for value in values for number in (value if isinstance(value, tuple) else [value]))
        return next((self.positions[number] for number in numbers if number in self.positions), None)


def is_source_info(trailer: str) -> bool:
    return trailer.lower().startswith("sourceinfo")


def read_positions(program: s.Program) -> dict[int, Place]:
    """With paths as the front end wrote them."""
    positions = {}
    for tables in filter(None, map(_TABLES.match, program.trailers)):
        files = {int(number): path.strip().strip('"') for number, path in _FILE.findall(tables[1])}
        for number, file, line in (map(int, found) for found in _POSITION.findall(tables[2])):
            # The compiler writes such a block too, about the Calyx itself.
            if line and file in files and not files[file].endswith(".futil"):
                positions[number] = files[file], line
    return positions


def format_positions(positions: Mapping[int, Place]) -> str:
    paths = list(dict.fromkeys(path for path, _ in positions.values()))
    files = [f"  {number}: {path}" for number, path in enumerate(paths)]
    places = [f"  {number}: {paths.index(path)} {line}" for number, (path, line) in positions.items()]
    return "\n".join(["sourceinfo #{", "FILES", *files, "POSITIONS", *places, "}#"])


def base_name(path: str) -> str:
    return PureWindowsPath(path).name  # splits at either kind of slash


def front_end(
    positions: Mapping[int, Place], texts: Mapping[str, str], components: Iterable[s.Component]
) -> FrontEnd:
    """A file goes by its last name, unless another has that too."""
    paths = dict.fromkeys(path for path, _ in positions.values())
    alike = Counter(map(base_name, paths))
    names = {path: base_name(path) if alike[base_name(path)] == 1 else path for path in paths}
    named = {number: (names[path], line) for number, (path, line) in positions.items()}
    found = FrontEnd({name: texts.get(path) for path, name in names.items()}, named)
    places: dict[int, set[Place]] = defaultdict(set)
    for component in components if named else ():
        for line, place in _placed_lines(found, component):
            places[line] |= {place} if place else set()
    lines = {line: some.pop() for line, some in places.items() if line and len(some) == 1}
    return FrontEnd(found.texts, named, lines)


def _placed_lines(found: FrontEnd, component: s.Component) -> Iterator[tuple[int, Place | None]]:
    groups = {group.name: found.place_of(group) for group in component.groups}
    yield from ((node.line, found.place_of(node)) for node in (component, *component.cells))
    for group in component.groups:
        yield from ((node.line, groups[group.name]) for node in (group, *group.assignments))
    for node in s.walk(component.control):
        yield node.line, found.place_of(node) or groups.get(s.group_of(node) or "")
