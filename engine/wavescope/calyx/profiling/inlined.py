"""Instances marked `@inline`, which the compiler dissolves into their callers, probes and all.

Each gets a component of its own whose names begin with the instance's, so that they stay apart afterwards.
"""

from dataclasses import replace

from wavescope.calyx.language import syntax as s
from wavescope.calyx.language.design import Design
from wavescope.calyx.language.renaming import rename_parts

Host = tuple[str, str]  # a component, and its cell


def is_inlined(cell: s.Cell) -> bool:
    return bool(s.attribute(cell.attributes, "inline"))


def with_private_copies(design: Design) -> tuple[Design, dict[str, Host]]:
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
                hosts[name] = component.name, cell.name
                cells[index] = replace(cell, prototype=name)
        own[component.name] = replace(component, cells=tuple(cells))
    others = (d for d in design.program.definitions if not isinstance(d, s.Component))
    return (design.with_definitions([*others, *own.values()]) if hosts else design), hosts


def _prefixed(component: s.Component, name: str, prefix: str) -> s.Component:
    parts: list[s.Cell | s.Group] = [*(c for c in component.cells if not c.reference), *component.groups]
    names = {part.name: f"{prefix}_{part.name}" for part in parts}
    return rename_parts(replace(component, name=name), names)
