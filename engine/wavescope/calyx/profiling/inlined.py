"""Instances marked `@inline`, which the compiler dissolves into their callers, probes and all.

Each gets a component of its own whose names begin with the instance's, so that they stay apart afterwards.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from wavescope.calyx.analysis.editor import rename_assignment, rename_control, rename_group, renamer
from wavescope.calyx.language import syntax as s
from wavescope.calyx.language.design import Design


@dataclass(frozen=True, slots=True)
class Host:
    component: str
    cell: str


def is_inlined(cell: s.Cell) -> bool:
    return bool(s.attribute(cell.attributes, "inline"))


def separated(design: Design) -> tuple[Design, dict[str, Host]]:
    """The design with a copy for each such instance, and by the copies' names, where each will end up."""
    own = {component.name: component for component in design.program.components}
    hosts: dict[str, Host] = {}
    pending = design.bottom_up()
    while pending:
        component = pending.pop()
        cells = list(component.cells)
        for index, cell in enumerate(component.cells):
            if is_inlined(cell) and cell.prototype in own:
                name = f"{component.name}_{cell.name}_inlined"
                original = design.definitions[cell.prototype]
                assert isinstance(original, s.Component)
                pending.append(_prefixed(original, name, cell.name))
                hosts[name] = Host(component.name, cell.name)
                cells[index] = replace(cell, prototype=name)
        own[component.name] = replace(component, cells=tuple(cells))
    others = (d for d in design.program.definitions if not isinstance(d, s.Component))
    program = replace(design.program, definitions=(*others, *own.values()))
    return (design.with_program(program) if hosts else design), hosts


def _prefixed(component: s.Component, name: str, prefix: str) -> s.Component:
    parts: list[s.Cell | s.Group] = [*(c for c in component.cells if not c.reference), *component.groups]
    names = {part.name: f"{prefix}_{part.name}" for part in parts}
    change = renamer(names)
    return replace(
        component,
        name=name,
        cells=tuple(replace(cell, name=names.get(cell.name, cell.name)) for cell in component.cells),
        groups=tuple(rename_group(group, names, change) for group in component.groups),
        continuous=tuple(rename_assignment(a, change) for a in component.continuous),
        control=rename_control(component.control, names, change),
    )
