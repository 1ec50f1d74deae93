"""The compiler's library. Its components, such as `pow`, are Calyx too, so a design borrows those it uses."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import count

from wavescope.calyx.language import syntax as s


def used_components(own: Iterable[s.Component], library: Mapping[str, s.Signature]) -> list[str]:
    """The library's components that `own` instantiate, directly or not."""
    pending = list(own)
    seen = {component.name for component in pending}
    used = []
    while pending:
        for cell in pending.pop().cells:
            if cell.prototype not in seen and isinstance(found := library.get(cell.prototype), s.Component):
                seen.add(found.name)
                used.append(found.name)
                pending.append(found)
    return used


def local_names(program: s.Program) -> dict[str, str]:
    """A new name for each borrowed component that has changed, since the library's own is still imported."""
    borrowed = [component for component in program.components if component.name in program.borrowed]
    changed = {c.name for c in borrowed if c != program.borrowed[c.name]}
    while callers := {c.name for c in borrowed if any(x.prototype in changed for x in c.cells)} - changed:
        changed |= callers
    taken = {definition.name for definition in (*program.components, *program.primitives)}
    return {
        name: next(new for n in count() if (new := f"{name}_local{n or ''}") not in taken) for name in changed
    }


def as_written(program: s.Program) -> s.Program:
    """What a file must hold: of the borrowed components only those that have changed, under new names."""
    names = local_names(program)
    return _renamed(program, names, dropped=program.borrowed.keys() - names.keys())


def as_borrowed(compiled: s.Program, program: s.Program) -> s.Program:
    """The compiler's version of `as_written(program)`, under the names that `program` uses."""
    names = local_names(program)
    return _renamed(compiled, {new: name for name, new in names.items()}, dropped=set(names))


def _renamed(program: s.Program, names: Mapping[str, str], dropped: set[str]) -> s.Program:
    def rename(component: s.Component) -> s.Component:
        cells = (replace(c, prototype=names.get(c.prototype, c.prototype)) for c in component.cells)
        return replace(component, name=names.get(component.name, component.name), cells=tuple(cells))

    kept = (d for d in program.definitions if not (isinstance(d, s.Component) and d.name in dropped))
    definitions = tuple(rename(d) if names and isinstance(d, s.Component) else d for d in kept)
    return replace(program, definitions=definitions, borrowed={})
