"""A program together with everything it imports, as one value that can travel to another machine."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Self

from wavescope.calyx.errors import SourceError
from wavescope.calyx.language import source_info
from wavescope.calyx.language import syntax as s
from wavescope.calyx.language.library import used_components
from wavescope.calyx.language.parser import parse, quote_line
from wavescope.calyx.language.source_info import FrontEnd, Place
from wavescope.errors import LimitError

MAX_SOURCE_BYTES = 8 << 20  # the parser is pure Python
# Lines of imported files are numbered on from here, so that a line number also tells its file.
LINES_PER_FILE = 10_000_000


@dataclass(frozen=True)
class Sources:
    """`texts` are the user's files, by path from the main file's folder. `load` fills in the rest."""

    main: str
    texts: Mapping[str, str]
    library: Mapping[str, str] = field(default_factory=dict)  # the files that components are borrowed from
    front_end: FrontEnd = field(default_factory=FrontEnd)

    def locate(self, line: int) -> Place:
        """In the Calyx."""
        index, number = divmod(line, LINES_PER_FILE)
        return self.order[index], number

    def origin(self, line: int) -> Place:
        """Where the user wrote it: in a front end's file if that is known, else in the Calyx."""
        return self.front_end.lines.get(line) or self.locate(line)

    def text(self, name: str) -> str:
        return self.library[name] if name in self.library else self.texts[name]

    def point_at(self, line: int, message: str) -> str:
        name, number = self.locate(line)
        if not number:
            return f"{name}: {message}"
        origin = f"\nIt was generated from {self.line_text(line)}." * (line in self.front_end.lines)
        return f"{name}, line {number}: {message}\n{quote_line(self.text(name), number)}{origin}"

    def line_text(self, line: int) -> str:
        """As a sentence names it; the main file goes without saying."""
        name, number = self.origin(line)
        return f"line {number}" + f" of {name}" * (name != self.main or bool(self.front_end.lines))

    @property
    def order(self) -> list[str]:
        return [self.main, *sorted(name for name in self.texts if name != self.main), *self.library]


@dataclass(frozen=True)
class Design:
    """`program` holds all the user's definitions and the library's components that they use.

    It imports only from the library. `notes` say how it departs from the source, or what it could not find.
    """

    sources: Sources
    program: s.Program
    library: Mapping[str, s.Primitive | s.Component]
    notes: tuple[str, ...] = ()

    @cached_property
    def definitions(self) -> dict[str, s.Primitive | s.Component]:
        own: list[s.Primitive | s.Component] = [*self.program.primitives, *self.program.components]
        return {**self.library, **{definition.name: definition for definition in own}}

    @cached_property
    def entry(self) -> s.Component:
        components = self.program.components
        marked = [c for c in components if s.attribute(c.attributes, "toplevel")]
        found = marked or [c for c in components if c.name == "main"]
        if not found:
            raise SourceError(f'{self.sources.main}: no component is named main or marked <"toplevel"=1>.')
        return found[0]

    def with_definitions(self, definitions: Iterable[s.Component | s.Extern | s.Primitive]) -> Self:
        return replace(self, program=replace(self.program, definitions=tuple(definitions)))

    def with_components(self, *components: s.Component) -> Self:
        """Each takes the place of its namesake."""
        new = {component.name: component for component in components}
        old = self.program.definitions
        return self.with_definitions(new.get(d.name, d) if isinstance(d, s.Component) else d for d in old)

    def bottom_up(self) -> list[s.Component]:
        """The components that the entry reaches, each after those it instantiates."""
        own = {component.name: component for component in self.program.components}
        order: dict[str, s.Component] = {}
        seen = {self.entry.name}
        stack = [(self.entry, iter(self.entry.cells))]
        while stack:
            component, cells = stack[-1]
            cell = next((c for c in cells if c.prototype in own and c.prototype not in seen), None)
            if cell is None:
                order[component.name] = stack.pop()[0]
            else:
                seen.add(cell.prototype)
                stack.append((own[cell.prototype], iter(own[cell.prototype].cells)))
        return list(order.values())


def read_text(path: Path, limit_bytes: int = MAX_SOURCE_BYTES) -> str:
    try:
        if path.stat().st_size > limit_bytes:
            raise LimitError(f"{path.name} is larger than {limit_bytes >> 20} MiB.")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise SourceError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise SourceError(f"{path.name} is not UTF-8 text. Save it as UTF-8.") from None


def read_sources(path: Path, *, flat: bool = False) -> Sources:
    """The file at `path`, what it uses, and what generated it. `flat` files have lost their folders."""

    def read(name: str) -> str | None:
        file = path.parent / (Path(name).name if flat else name)
        return read_text(file) if name == path.name or _is_file(file) else None

    return gather(path.name, read)


def gather(main: str, read: Callable[[str], str | None]) -> Sources:
    """Follow imports from `main`; `read` gives a file's text, or None if the user has no such file."""
    texts = {main: read(main) or ""}
    pending = [main]
    while pending:
        name = pending.pop()
        program = parse(texts[name], name)
        named: list[s.Import | s.Extern] = [d for d in program.definitions if isinstance(d, s.Extern)]
        for entry in [*program.imports, *named]:
            target = _beside(name, entry.path)
            if target not in texts and (text := read(target)) is not None:
                texts[target] = text
                pending += [target] if isinstance(entry, s.Import) else []
        for path in dict.fromkeys(path for path, _ in source_info.read_positions(program).values()):
            for target in _generator_paths(name, path):
                with suppress(SourceError, LimitError):  # the program runs without it, and a note says so
                    if (text := texts.get(target) or read(target)) is not None:
                        texts[target] = text
                        break
    return Sources(main, texts)


def _generator_paths(importer: str, path: str) -> list[str]:
    """A front end may have run in another folder, or on another machine."""
    return [_beside(importer, path), _beside(importer, source_info.base_name(path))]


def load(sources: Sources, library: Path) -> Design:
    """Join the user's files into one program, and read the signatures that it takes from `library`."""
    programs = _parse_all(sources, library)
    imports: dict[str, s.Import] = {}
    definitions: list[s.Component | s.Extern | s.Primitive] = []
    for name, program in reversed(programs.items()):
        for entry in program.imports:
            if _is_library(entry, library) or _beside(name, entry.path) not in sources.texts:
                if not _is_file(library / entry.path):
                    raise SourceError(sources.point_at(entry.line, _missing(entry.path)))
                imports.setdefault(entry.path, entry)
        for definition in program.definitions:
            if isinstance(definition, s.Extern):
                definition = replace(definition, path=_beside(name, definition.path))
                if definition.path not in sources.texts:
                    raise SourceError(sources.point_at(definition.line, _missing(definition.path)))
            definitions.append(definition)
    comments = {line: texts for program in programs.values() for line, texts in program.comments.items()}
    joined = s.Program(tuple(imports.values()), tuple(definitions), programs[sources.main].trailers, comments)
    design = _with_library(Sources(sources.main, sources.texts), joined, library)
    return _without_lossy_inlining(_with_front_end(design, programs))


def _with_library(sources: Sources, program: s.Program, root: Path) -> Design:
    paths = ["primitives/compile.futil", *(entry.path for entry in program.imports)]
    files = {file: parsed for path in paths for file, parsed in _library(root / path, root).items()}
    known: dict[str, s.Primitive | s.Component] = {}
    for parsed in files.values():
        known |= {p.name: p for p in parsed.primitives} | {c.name: c for c in parsed.components}
    used = set(used_components(program.components, known))
    for file in (file for file, parsed in files.items() if any(c.name in used for c in parsed.components)):
        name, text = os.path.relpath(file, root.resolve()), read_text(file)
        parsed = parse(text, name, len(sources.order) * LINES_PER_FILE)
        sources = replace(sources, library={**sources.library, name: text})
        borrowed = {component.name: component for component in parsed.components if component.name in used}
        program = replace(
            program,
            definitions=(*program.definitions, *borrowed.values()),
            borrowed={**program.borrowed, **borrowed},
        )
    return Design(sources, program, known)


def _with_front_end(design: Design, programs: Mapping[str, s.Program]) -> Design:
    sources, program = design.sources, design.program
    positions: dict[int, Place] = {}
    for name, parsed in programs.items():
        offset = sources.order.index(name) * LINES_PER_FILE
        for number, (path, line) in source_info.read_positions(parsed).items():
            paths = _generator_paths(name, path)
            positions[number + offset] = next((p for p in paths if p in sources.texts), paths[0]), line
    if any(source_info.read_positions(parsed) for name, parsed in programs.items() if name != sources.main):
        others = (trailer for trailer in program.trailers if not source_info.is_source_info(trailer))
        program = replace(program, trailers=(*others, source_info.format_positions(positions)))
    front_end = source_info.front_end(positions, sources.texts, program.components)
    notes = tuple(
        f"{name} generated this program, but was not found beside it as text. Its lines have numbers only."
        for name, text in front_end.texts.items()
        if text is None
    )
    return Design(replace(sources, front_end=front_end), program, design.library, notes)


def _without_lossy_inlining(design: Design) -> Design:
    """The compiler drops the `with` of a call that it inlines. It then fails, or computes without it."""
    for component in design.program.components:
        calls = {n.cell: n for n in s.walk(component.control) if isinstance(n, s.Invoke) and n.comb_group}
        lossy = {c.name for c in component.cells if c.name in calls and s.attribute(c.attributes, "inline")}
        notes = [
            f"`{cell}` is marked @inline and is invoked `with {calls[cell].comb_group}` on "
            f"{design.sources.line_text(calls[cell].line)}. The compiler loses that group when it inlines, "
            f"so `{cell}` was built without @inline. Remove the mark to compile the program yourself."
            for cell in sorted(lossy)
        ]
        if lossy:
            cells = tuple(
                replace(cell, attributes=s.without(cell.attributes, "inline")) if cell.name in lossy else cell
                for cell in component.cells
            )
            design = design.with_components(replace(component, cells=cells))
            design = replace(design, notes=(*design.notes, *notes))
    return design


def _parse_all(sources: Sources, library: Path) -> dict[str, s.Program]:
    programs: dict[str, s.Program] = {}
    pending = [sources.main]
    while pending:
        name = pending.pop()
        if name in sources.texts and name not in programs:
            programs[name] = parse(sources.texts[name], name, sources.order.index(name) * LINES_PER_FILE)
            pending += [_beside(name, e.path) for e in programs[name].imports if not _is_library(e, library)]
    return programs


def _is_library(entry: s.Import, library: Path) -> bool:
    # A copy of the library beside the program would clash with the one that the compiler brings.
    return entry.path.startswith("primitives/") and _is_file(library / entry.path)


def _is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113  # `Path.is_file` raises on a name that is too long


def import_hint(prototype: str, library: Path) -> str:
    """For a cell type that a program uses and does not import: where to get it, if that is known."""
    current = prototype.replace("std_mem_d", "comb_mem_d")
    for file in sorted(library.glob("primitives/**/*.futil")):
        if re.search(rf"\b(primitive|component)\s+{re.escape(current)}\b", read_text(file)):
            renamed = f"It is now called {current}. " * (current != prototype)
            return f'{renamed}Add `import "{file.relative_to(library)}";`.'
    standard = prototype.startswith("std_")
    return "This compiler's library lacks it; a newer Calyx on the PATH may not." if standard else ""


def _missing(path: str) -> str:
    if path.startswith("primitives/"):
        return f'this compiler\'s library has no "{path}". If a newer Calyx has it, put that one on the PATH.'
    return f'there is no file "{path}" beside the program.'


def _beside(importer: str, path: str) -> str:
    return os.path.normpath(Path(importer).parent / path)


@cache
def _library(file: Path, root: Path) -> dict[Path, s.Program]:
    """A file of the library, and all that it imports."""
    found: dict[Path, s.Program] = {}
    pending = [file.resolve()]
    while pending:
        if (path := pending.pop()) not in found:
            found[path] = parse(read_text(path), path.name)
            for entry in found[path].imports:
                beside = path.parent / entry.path
                pending.append((beside if beside.exists() else root / entry.path).resolve())
    return found
