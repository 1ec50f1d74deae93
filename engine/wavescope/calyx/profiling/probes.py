"""Add Petal's probes to a program at source level, in a form that leaves its schedule alone.

Each use of a group gets a private copy, `gUG`, `gUG0`, ..., and each copy drives one-bit probe cells
whose names hold the call graph. A probe is a combinational, shareable primitive with a unique parameter,
so passes that count stateful cells ignore it and none merges two; it reads its own output, so it is not dead.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, count

from wavescope.calyx.errors import SourceError
from wavescope.calyx.language import syntax as s
from wavescope.calyx.language.design import Design
from wavescope.calyx.language.parser import parse
from wavescope.calyx.language.renaming import rename_assignment, rename_group, renamer
from wavescope.calyx.profiling.inlined import is_inlined, with_private_copies

PROBE = "wavescope_probe"
_PRIMITIVE = f"""comb primitive {PROBE}<"share"=1>[ID](in: 1) -> (@stable one: 1, out: 1) {{
  assign one = 1'b1;
  assign out = in;
}}"""


@dataclass(frozen=True, slots=True)
class Site:
    """A place in a component's control. `descriptor` is its path in the tree, spelt as Petal does."""

    component: str
    descriptor: str
    node: s.Control
    enable: str = ""  # the private group's name; empty for a compound statement
    home: str = ""  # the component that holds it until the compiler inlines that into `component`


def private_groups(design: Design, *, inlining: bool = True) -> tuple[Design, list[Site]]:
    """Give each enable, `with` and `invoke` a group of its own. With `inlining`, `@inline` will be obeyed."""
    design, hosts = with_private_copies(design) if inlining else (design, {})
    sites: list[Site] = []
    copies = []
    for component in design.bottom_up():
        host = component.name
        copier = _Copier(design, component, {c.name for c in component.cells if inlining and is_inlined(c)})
        copies.append(copier.finish())
        slots = {name: copier.first_calls.get(c, f"{host}.0") for name, (h, c) in hosts.items() if h == host}
        sites = [_moved(x, host, slots[x.component]) if x.component in slots else x for x in sites]
        sites += copier.sites
    return design.with_components(*copies), sites


def _moved(site: Site, host: str, slot: str) -> Site:
    """The site of an inlined component, below the first `invoke` of it."""
    rest = site.descriptor.removeprefix(f"{site.component}.").removeprefix("0")
    return replace(site, component=host, descriptor=slot + rest, home=site.home or site.component)


def add_probes(design: Design, sites: Sequence[Site]) -> Design:
    """Probe the groups of `private_groups`, which the compiler may since have split in two."""
    invoked = {(x.home or x.component, x.enable): x.node.cell for x in sites if isinstance(x.node, s.Invoke)}
    hosts = {site.home: site.component for site in sites}
    numbers = count()
    for component in design.bottom_up():
        prober = _Prober(design, component, hosts.get(component.name, component.name), numbers)
        groups = tuple(prober.probe(g, invoked.get((component.name, g.name))) for g in component.groups)
        cells = (*component.cells, *prober.probes.values())
        design = design.with_components(replace(component, cells=cells, groups=groups))
    (primitive,) = parse(_PRIMITIVE).definitions
    return design.with_definitions([replace(primitive, line=0), *design.program.definitions])


def probed_enable(cell: str, component: str) -> str | None:
    """The private group whose activity the probe `cell` shows, if it is a group probe."""
    suffix = f"___{component}_group_probe"
    return cell.removesuffix(suffix) if cell.endswith(suffix) else None


def _tested_in_several_arms(control: s.Control) -> set[str | None]:
    """The compiler gives the arms one register for such a `with` group, so copies would be another design."""
    found: set[str | None] = set()
    for par in (node for node in s.walk(control) if s.keyword(node) == "par"):
        arms = ({n.comb_group for n in s.walk(a) if isinstance(n, s.If | s.While)} for a in s.children(par))
        found |= {group for group, uses in Counter(chain.from_iterable(arms)).items() if uses > 1}
    return found


class _Copier:
    def __init__(self, design: Design, component: s.Component, inlined: set[str]) -> None:
        self._design = design
        self._component = component
        self._inlined = inlined
        self.first_calls: dict[str, str] = {}  # the first slot that invokes each inlined cell
        self._sources = {group.name: group for group in component.groups}
        self._joint = _tested_in_several_arms(component.control)
        self._uses: Counter[str] = Counter()
        self._groups: list[s.Group] = []
        self.sites: list[Site] = []

    def finish(self) -> s.Component:
        component = self._component
        targets = {assignment.target for assignment in component.assignments}
        # These come first, because a group must be defined before another starts it.
        self._groups += [group for group in component.groups if s.Hole(group.name, "go") in targets]
        alone = isinstance(component.control, s.Enable | s.Invoke)
        control = self._visit(component.control, f"{component.name}.{'0' * alone}")
        follow = renamer(self._watched())
        groups = tuple(rename_group(group, {}, follow) for group in self._groups)
        continuous = tuple(rename_assignment(a, follow) for a in component.continuous)
        return replace(component, groups=groups, continuous=continuous, control=control)

    def _watched(self) -> dict[str, str]:
        """The copy of each group whose go or done another wire reads."""
        present = {group.name for group in self._groups}
        copies = {}
        for a in (*self._component.continuous, *(a for group in self._groups for a in group.assignments)):
            for name in (x.group for x in a.reads() if isinstance(x, s.Hole) and x.group not in present):
                if self._uses[name] != 1:
                    reason = f"`{name}` is watched here and used in several places, so it cannot be probed."
                    raise SourceError(self._design.sources.point_at(a.line, reason))
                copies[name] = f"{name}UG"
        return copies

    def _visit(self, node: s.Control, slot: str) -> s.Control:
        if isinstance(node, s.Empty):
            return node
        if isinstance(node, s.Enable):
            return replace(node, group=self._private(node, node.group, slot))
        if isinstance(node, s.Invoke):
            return self._invoke(node, slot)
        self.sites.append(Site(self._component.name, f"{slot}-", node))
        if isinstance(node, s.If | s.While) and node.comb_group:
            group = node.comb_group
            again = group in self._joint and self._uses[group]
            copy = f"{group}UG" if again else self._private(node, group, f"{slot}-c")
            node = replace(node, comb_group=copy)
        letters = "tf" if isinstance(node, s.If) else "b"
        selectors = iter(map(str, range(len(node.body))) if isinstance(node, s.Block) else letters)
        return s.map_children(node, lambda child: self._visit(child, f"{slot}-{next(selectors)}"))

    def _private(self, node: s.Control, group: str, slot: str) -> str:
        names = {group: f"{group}UG{self._uses[group] - 1 if self._uses[group] else ''}"}
        self._uses[group] += 1
        self.sites.append(Site(self._component.name, slot, node, names[group]))
        self._groups.append(rename_group(self._sources[group], names))
        return names[group]

    def _invoke(self, node: s.Invoke, slot: str) -> s.Control:
        if node.cell in self._inlined:
            self.first_calls.setdefault(node.cell, slot)
            return node
        stem = f"invoke_{node.cell}" + (f"_{node.comb_group}" if node.comb_group else "")
        taken = {site.enable for site in self.sites}
        name = next(name for number in count() if (name := f"{stem}{number}UG") not in taken)
        self.sites.append(Site(self._component.name, slot, node, name))
        held = self._sources[node.comb_group].assignments if node.comb_group else ()
        if not node.static:
            self._groups.append(s.Group(name, held, comb=True))
            return replace(node, comb_group=name)
        # The compiler refuses `with` on a static invoke, so the probes run beside it.
        prototype = next(cell.prototype for cell in self._component.cells if cell.name == node.cell)
        callee = self._design.definitions[prototype]
        intervals = (s.attribute(port.attributes, "interval") for port in callee.inputs)
        latency = node.latency or callee.latency or next(filter(None, intervals), 1)
        self._groups.append(s.Group(name, held, latency=latency))
        return s.Block("par", (replace(node, comb_group=None), s.Enable(name)), static=True)


class _Prober:
    def __init__(self, design: Design, component: s.Component, host: str, numbers: Iterator[int]) -> None:
        self._name = host
        self._numbers = numbers
        self._definitions = {cell.name: design.definitions[cell.prototype] for cell in component.cells}
        self.probes: dict[str, s.Cell] = {}

    def probe(self, group: s.Group, invoked: str | None) -> s.Group:
        name = group.name.removeprefix("beg_spl_").removeprefix("end_spl_")
        guards: dict[tuple[str, str], list[s.Guard | None]] = {}
        if invoked and isinstance(self._definitions[invoked], s.Component):
            guards[invoked, "cell"] = [None]
        for target, kind, guard in self._uses(group, invoked is not None):
            guards.setdefault((target, kind), []).append(guard)
        added = [self._drive(f"{cell}___{name}", kind, _any(some)) for (cell, kind), some in guards.items()]
        return replace(group, assignments=(*group.assignments, self._drive(name, "group", None), *added))

    def _uses(self, group: s.Group, invoking: bool) -> Iterator[tuple[str, str, s.Guard | None]]:
        for a in group.assignments:
            if isinstance(a.target, s.Hole):
                if a.target.name == "go":
                    yield a.target.group, "se", a.guard
            elif definition := self._definitions.get(a.target.cell):
                kind = "cell" if isinstance(definition, s.Component) else "primitive"
                if a.target.name in s.go_ports(definition):
                    yield a.target.cell, kind, a.guard if kind == "cell" else s.conjunction(a.guard, a.value)
                elif invoking or (definition.comb and (group.comb or kind == "primitive")):
                    yield a.target.cell, kind, None

    def _drive(self, path: str, kind: str, guard: s.Guard | None) -> s.Assignment:
        name = f"{path}___{self._name}_{kind}_probe"
        probe = s.Cell(name, PROBE, (next(self._numbers),), attributes=(("protected", 1),))
        self.probes.setdefault(name, probe)
        return s.Assignment(s.Port(name, "in"), s.Port(name, "one"), guard)


def _any(guards: list[s.Guard | None]) -> s.Guard | None:
    known = tuple(guard for guard in guards if guard is not None)
    return None if len(known) < len(guards) else known[0] if len(known) == 1 else s.Operation("|", known)
