"""A compiled program as one flat circuit: its primitives, and the guarded wires between their ports."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from wavescope.calyx.analysis.costs import Part, part_of
from wavescope.calyx.language import syntax as s
from wavescope.calyx.language.design import Design
from wavescope.calyx.language.renaming import rename_assignment
from wavescope.calyx.toolchain import compiler as calyx
from wavescope.calyx.toolchain.install import Compiler
from wavescope.calyx.toolchain.passes import Passes


@dataclass(frozen=True, slots=True)
class Circuit:
    """A cell is named by its path from the entry, such as `smooth.level`, and so is an instance."""

    parts: Mapping[str, Part]
    drivers: Mapping[s.Port, Sequence[s.Assignment]]
    external: frozenset[str]  # the parts that hold the design's data and results
    datapath: frozenset[s.Port]  # inputs that may have any value while no guard holds


def circuit_of(compiler: Compiler, design: Design, passes: Passes) -> Circuit:
    lowered = calyx.lowered(compiler, design, passes | calyx.UNWRAPPED, compiler.default_passes[-1])
    compiled = replace(design, program=lowered)
    entry = compiled.definitions[design.entry.name]
    assert isinstance(entry, s.Component)
    parts: dict[str, Part] = {}
    drivers: dict[s.Port, list[s.Assignment]] = defaultdict(list)
    datapath: set[s.Port] = set()
    for assignment in _flattened(compiled, entry, "", parts, datapath):
        assert isinstance(assignment.target, s.Port)
        drivers[assignment.target].append(assignment)
    external = frozenset(cell.name for cell in entry.cells if s.attribute(cell.attributes, "external"))
    return Circuit(parts, dict(drivers), external & parts.keys(), frozenset(datapath))


def _flattened(
    design: Design, component: s.Component, path: str, parts: dict[str, Part], datapath: set[s.Port]
) -> Iterator[s.Assignment]:
    def inside(cell: str) -> str:
        return ".".join(filter(None, (path, cell)))

    def placed(atom: s.Atom) -> s.Atom:
        return s.Port(inside(atom.cell), atom.name) if isinstance(atom, s.Port) else atom

    yield from (rename_assignment(assignment, placed) for assignment in component.continuous)
    for cell in component.cells:
        definition = design.definitions[cell.prototype]
        data = [p.name for p in definition.inputs if s.attribute(p.attributes, "data")]
        datapath.update(
            s.Port(inside(cell.name), name) for name in data if s.attribute(cell.attributes, "data")
        )
        if isinstance(definition, s.Component):
            yield from _flattened(design, definition, inside(cell.name), parts, datapath)
        else:
            parts[inside(cell.name)] = part_of(cell, definition)
