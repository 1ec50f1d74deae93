"""Which groups can start an instance that they do not name: over wires and ports, or through a `ref`.

No probe is added for this, since one on a continuous assignment would change the schedule.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from wavescope.calyx.language import syntax as s
from wavescope.calyx.language.design import Design
from wavescope.calyx.profiling.probes import Site

Step = tuple[str, str]  # an instance's path below the entry, and one of its enables
Chain = tuple[Step, ...]  # the invokes that lend the cell, outermost first, and then the starter


@dataclass(frozen=True)
class _Scope:
    """An instance of the design. One that the compiler inlines has its caller's path."""

    path: str
    component: str
    cell: str = ""
    parent: _Scope | None = field(default=None, repr=False)

    def inside(self, cell: str) -> str:
        return f"{self.path}.{cell}".removeprefix(".")


@dataclass
class _Wiring:
    """One component's drivers, by the port that they drive."""

    cells: dict[str, s.Cell]
    groups: dict[s.Atom, list[str]] = field(default_factory=lambda: defaultdict(list))
    wires: dict[s.Atom, list[s.Atom]] = field(default_factory=lambda: defaultdict(list))
    calls: dict[str, list[tuple[str, s.Invoke]]] = field(default_factory=lambda: defaultdict(list))  # by cell


def starters(design: Design, sites: Sequence[Site]) -> list[dict[str, Any]]:
    """For every instance of a design from `private_groups`, the enables that can raise its `go`."""
    tracer = _Tracer(design, sites)
    found = []
    pending = [_Scope("", design.entry.name)]
    while pending:
        scope = pending.pop()
        for cell in tracer.wiring[scope.component].cells.values():
            definition = design.definitions[cell.prototype]
            if isinstance(definition, s.Component) and not cell.reference:
                pending.append(tracer.enter(scope, cell.name))
                ports = (s.Port(cell.name, name) for name in s.go_ports(definition))
                chains = dict.fromkeys(c for port in ports for c in tracer.drivers(scope, port, set()))
                found.append({"instance": scope.inside(cell.name), "starters": list(chains)})
    return found


class _Tracer:
    def __init__(self, design: Design, sites: Sequence[Site]) -> None:
        self._design = design
        self._inlined = {site.home for site in sites}
        self.wiring = {component.name: self._index(component, sites) for component in design.bottom_up()}

    def _index(self, component: s.Component, sites: Sequence[Site]) -> _Wiring:
        wiring = _Wiring({cell.name: cell for cell in component.cells})
        for group in component.groups:
            for a in group.assignments:
                wiring.groups[a.target].append(group.name)
        for a in component.continuous:
            wiring.wires[a.target] += a.reads()
        calls = [(x.enable, x.node) for x in sites if (x.home or x.component) == component.name]
        inlined = {cell.name for cell in component.cells if cell.prototype in self._inlined}
        calls += [("", n) for n in s.walk(component.control) if isinstance(n, s.Invoke) and n.cell in inlined]
        for enable, call in calls:
            if isinstance(call, s.Invoke):
                bound = (atom.cell for _, atom in call.outputs if isinstance(atom, s.Port))
                for cell in {call.cell, *bound, *(actual for _, actual in call.references)}:
                    wiring.calls[cell].append((enable, call))
        return wiring

    def enter(self, scope: _Scope, cell: str) -> _Scope:
        prototype = self.wiring[scope.component].cells[cell].prototype
        return _Scope(
            scope.path if prototype in self._inlined else scope.inside(cell), prototype, cell, scope
        )

    def _definition(self, scope: _Scope, cell: str) -> s.Signature:
        return self._design.definitions[self.wiring[scope.component].cells[cell].prototype]

    def drivers(self, scope: _Scope, port: s.Port, seen: set[tuple[_Scope, s.Port]]) -> Iterator[Chain]:
        """The enables that drive `port` within a cycle, the most deeply called first."""
        if (scope, port) in seen:
            return
        seen.add((scope, port))
        wiring = self.wiring[scope.component]
        for enable, call in wiring.calls.get(port.cell, ()):
            here = ((scope.path, enable),) if enable else ()
            inner = [s.Port("", name) for name, atom in call.outputs if atom == port]
            inner += [s.Port(formal, port.name) for formal, actual in call.references if actual == port.cell]
            for inside in inner if isinstance(self._definition(scope, call.cell), s.Component) else ():
                below = self.drivers(self.enter(scope, call.cell), inside, set(seen))
                yield from ((*here, *chain) for chain in below)
            started = call.cell == port.cell and port.name in s.go_ports(self._definition(scope, call.cell))
            if here and (inner or started):
                yield here
        yield from (((scope.path, group),) for group in wiring.groups.get(port, ()))
        for atom in wiring.wires.get(port, ()):
            yield from self._sources(scope, atom, seen)

    def _sources(self, scope: _Scope, atom: s.Atom, seen: set[tuple[_Scope, s.Port]]) -> Iterator[Chain]:
        if isinstance(atom, s.Hole) and atom.name == "go":
            yield ((scope.path, atom.group),)
        elif isinstance(atom, s.Port) and not atom.cell:
            # An instance that passes its own `go` on is itself the starter.
            if scope.parent and atom.name not in s.go_ports(self._design.definitions[scope.component]):
                yield from self.drivers(scope.parent, s.Port(scope.cell, atom.name), seen)
        elif isinstance(atom, s.Port):
            definition = self._definition(scope, atom.cell)
            if isinstance(definition, s.Component) and atom.name not in s.done_ports(definition):
                yield from self.drivers(self.enter(scope, atom.cell), s.Port("", atom.name), seen)
            for given in definition.inputs if definition.comb else ():
                yield from self.drivers(scope, s.Port(atom.cell, given.name), seen)
