"""What to change in a program, at which line, and how many cycles are at stake.

To add advice, write a function from a `_View` to `Advice` and list it in `_FINDERS`.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import combinations, pairwise

from wavescope.calyx.analysis.editor import Editor
from wavescope.calyx.analysis.effects import footprint, races, touched
from wavescope.calyx.language import syntax as s
from wavescope.calyx.profiling.builds import ProfiledBuild
from wavescope.calyx.profiling.probes import Site
from wavescope.calyx.rewrites.exclusive_ifs import cases, nested, proven_cases
from wavescope.calyx.rewrites.static_groups import as_group, stages
from wavescope.calyx.rewrites.timing_sensitive import sensitive_components
from wavescope.calyx.rewrites.trip_count import bound_loops
from wavescope.calyx.toolchain.passes import Passes
from wavescope.cycles.records import Control, Enable, ParArm
from wavescope.cycles.spans import any_of

_USUAL_WAIT_CYCLES = 2  # for each run of a `par`; a shorter wait has no room for a dynamic step


@dataclass(frozen=True, slots=True)
class Advice:
    """`cycles` are those that the pattern takes up in the profile; they overlap, so they do not add up.

    `proven` says that the change holds for every input, and not only for the data that was simulated.
    """

    kind: str
    line: int
    cycles: int
    message: str
    proven: bool = True
    component: str = ""


class _View:
    """One component's source, with the activity of each of its instances."""

    def __init__(self, profiled: ProfiledBuild, component: s.Component) -> None:
        name = component.name
        profile = profiled.profile
        self.editor = Editor(profiled.build.design, component)
        own = [site for site in profiled.sites if site.component == name and not site.home]
        timed = {x.descriptor for x in own if not x.enable and self._is_timed(x.node)}
        self.loops = [site for site in own if isinstance(site.node, s.While) and not site.enable]
        self.sites = [x for x in own if not x.descriptor.startswith(tuple(timed - {x.descriptor}))]
        self.dynamic_groups = {e: count for (c, e), count in profiled.dynamic_groups.items() if c == name}
        self.enables: dict[str, list[Enable]] = defaultdict(list)
        self.controls: dict[str, list[Control]] = defaultdict(list)
        self.arms: dict[tuple[str, str], list[ParArm]] = defaultdict(list)
        for enable in (e for e in profile.enables if e.component == name):
            self.enables[enable.descriptor or ""].append(enable)
        for control in (c for c in profile.controls if c.component == name):
            self.controls[control.descriptor].append(control)
        for arm in (a for a in profile.arms if a.component == name):
            self.arms[arm.par, arm.arm].append(arm)

    def _is_timed(self, node: s.Control) -> bool:
        """Inside static control and racing `par`s, when a step runs may be part of what it means."""
        return s.is_static(node) or races(self.editor, nested(self.editor, node))

    def compound(self, *keywords: str) -> list[Site]:
        return [site for site in self.sites if not site.enable and s.keyword(site.node) in keywords]

    def bits(self, slot: str) -> dict[str, int]:
        """When the statement in `slot` is active, by instance."""
        found: list[Enable | Control] = [*self.enables.get(slot, ()), *self.controls.get(f"{slot}-", ())]
        return {record.instance: record.active.bits() for record in found}

    def total(self, slot: str) -> int:
        return sum(bits.bit_count() for bits in self.bits(slot).values())

    def overhead(self, site: Site) -> int:
        return sum(control.own_cycles for control in self.controls[site.descriptor])

    def steady_cycles(self, site: Site) -> tuple[int, int] | None:
        """The one length and the number of a dynamic enable's runs, if all were equally long."""
        halves = self.dynamic_groups.get(site.enable, 0)
        runs = [enable.active.lengths for enable in self.enables[site.descriptor]]
        if halves not in (1, 2) or any(len(lengths) % halves for lengths in runs):
            return None
        whole = [int(length) for lengths in runs for length in lengths.reshape(-1, halves).sum(axis=1)]
        return (whole[0], len(whole)) if len(set(whole)) == 1 else None


def _views(profiled: ProfiledBuild) -> Iterator[_View]:
    """A component that the compiler always inlines has no activity of its own."""
    probed = {site.component for site in profiled.sites}
    return (_View(profiled, c) for c in profiled.build.design.bottom_up() if c.name in probed)


def advise(profiled: ProfiledBuild, helpful: Mapping[Passes, int]) -> list[Advice]:
    """The most cycles first. `helpful` gives the cycles measured under other pass choices."""
    build = profiled.build
    sensitive = sensitive_components(build.design)
    found = []
    for passes, cycles in helpful.items():
        message = f"Compile with `{passes}`: measured {cycles:,} cycles."
        found.append(Advice("pass", 0, build.plain.cycles - cycles, message))
    for view in _views(profiled):
        component = view.editor.component
        for advice in (advice for finder in _FINDERS for advice in finder(view) if advice.cycles > 0):
            proven = advice.proven and component.name not in sensitive
            found.append(replace(advice, proven=proven, component=component.name))
    return sorted(found, key=lambda advice: (-advice.cycles, advice.line))


def observed_latencies(profiled: ProfiledBuild) -> dict[int, int]:
    """By line, the dynamic groups whose every run in this profile took one number of cycles."""
    seen: dict[int, set[int | None]] = defaultdict(set)
    for view in _views(profiled):
        for site in view.sites:
            if isinstance(site.node, s.Enable) and view.total(site.descriptor):
                steady = view.steady_cycles(site)
                seen[view.editor.groups[site.node.group].line].add(steady and steady[0])
    return {line: cycles for line, lengths in seen.items() if len(lengths) == 1 and (cycles := lengths.pop())}


def _steady_groups(view: _View) -> Iterator[Advice]:
    runs: dict[s.Group, list[tuple[int, int] | None]] = defaultdict(list)
    for site in view.sites:
        ran = site.enable in view.dynamic_groups and view.total(site.descriptor)
        if ran and (group := as_group(view.editor, site.node)):
            runs[group].append(view.steady_cycles(site))
    for group, found in runs.items():
        steady = [run for run in found if run]
        if len(steady) == len(found) and len({cycles for cycles, _ in steady}) == 1:
            parts = stages(view.editor, group)
            cycles = sum(part.latency or 0 for part in parts) or steady[0][0]
            message = (
                f"`{group.name}` is dynamic, but each run takes the same time. As `static<{cycles}>` it can "
                "join its neighbours without a cycle of handshake."
            )
            yield Advice("steady group", group.line, sum(count for _, count in steady), message, bool(parts))


def _exclusive_ifs(view: _View) -> Iterator[Advice]:
    for site in view.compound("par"):
        arms = s.children(site.node)
        proven = len(proven_cases(view.editor, site.node)) > 1
        slots = [f"{site.descriptor}{index}-t" for index, arm in enumerate(arms) if arm in cases(site.node)]
        pairs = combinations(map(view.bits, slots), 2)
        apart = len(slots) > 1 and not any(a[key] & b.get(key, 0) for a, b in pairs for key in a)
        if proven or (apart and races(view.editor, site.node)):
            message = "At most one of these `if`s runs. Chained with `else`, they need no `par` bookkeeping."
            yield Advice("exclusive ifs", site.node.line, view.overhead(site), message, proven)


def _costly_conditions(view: _View) -> Iterator[Advice]:
    for site in view.compound("if", "while"):
        if group := s.group_of(site.node):
            message = (
                f"`with {group}` takes a cycle at every test. Drive its cells with continuous assignments, "
                "or compute it into a register beside other work."
            )
            yield Advice("costly with", site.node.line, view.total(f"{site.descriptor}c"), message)


def _hidden_conditions(view: _View) -> Iterator[Advice]:
    for site in view.compound("while"):
        assert isinstance(site.node, s.While)
        body = site.node.body
        slot = f"{site.descriptor}b-"
        if isinstance(body, s.Block) and body.kind == "seq" and body.body:
            slot = f"{slot}{len(body.body) - 1}-"
            body = body.body[-1]
        if not site.node.comb_group or s.keyword(body) != "par":
            continue
        tested = touched(view.editor, site.node)[0]
        written = [footprint(view.editor, arm).writes for arm in s.children(body)]
        feeding = [index for index, cells in enumerate(written) if tested & cells.keys()]
        arms = view.arms[slot, str(feeding[0])] if len(feeding) == 1 else []
        if arms and all(arm.min_wait for arm in arms):
            message = (
                f"Only the short arm ({arms[0].label}) of the `par` on {view.editor.where(body)} feeds this "
                "test. Compute the test at the end of that arm, and it costs nothing."
            )
            yield Advice("hidden condition", site.node.line, sum(arm.activations for arm in arms), message)


def _unbalanced_pars(view: _View) -> Iterator[Advice]:
    for site in view.compound("par"):
        indices = range(len(s.children(site.node)))
        arms = [found for index in indices if (found := view.arms[site.descriptor, str(index)])]
        if len(arms) < 2 or len(cases(site.node)) > 1:
            continue
        waits = [sum(arm.wait_cycles for arm in found) for found in arms]
        idle, busy = (arms[waits.index(pick(waits))][0].label for pick in (max, min))
        if max(waits) > _USUAL_WAIT_CYCLES * sum(arm.activations for arm in arms[0]):
            message = (
                f"The arm with {idle} waits {max(waits):,} cycles for the one with {busy}. "
                "Move work from the long arm, or from after the `par`, into the short one."
            )
            yield Advice("unbalanced par", site.node.line, sum(waits) // len(arms) - min(waits), message)


def _independent_steps(view: _View) -> Iterator[Advice]:
    for site in (site for site in view.compound("seq") if not s.is_static(site.node)):
        steps = [(node, f"{site.descriptor}{index}") for index, node in enumerate(s.children(site.node))]
        for (first, first_slot), (second, second_slot) in pairwise(steps):
            if footprint(view.editor, first).conflicts(footprint(view.editor, second)):
                continue
            before, after = view.bits(first_slot), view.bits(second_slot)
            if not any_of(bits & after.get(instance, 0) for instance, bits in before.items()):
                earlier, later = _name(view, first), _name(view, second)
                message = f"{later} shares no state with {earlier} before it. Run them in a `par`."
                cycles = min(view.total(first_slot), view.total(second_slot))
                yield Advice("independent steps", second.line, cycles, message)


def _fixed_trip_counts(view: _View) -> Iterator[Advice]:
    bounded = Editor(view.editor.design, view.editor.component)
    bound_loops(bounded)
    loops = [node for node in s.walk(bounded.control) if isinstance(node, s.While)]
    for site, loop in zip(view.loops, loops, strict=True):
        if loop.attributes != site.node.attributes:
            bound = s.attribute(loop.attributes, "bound")
            message = f"This loop always runs {bound:,} times. "
            message += f"As `repeat {bound}` it is static if its body is."
            cycles = view.overhead(site) + view.total(f"{site.descriptor}c")
            yield Advice("fixed trip count", loop.line, cycles, message)


def _name(view: _View, node: s.Control) -> str:
    if isinstance(node, s.Enable | s.Invoke):
        return f"`{node.group}`" if isinstance(node, s.Enable) else f"`invoke {node.cell}`"
    return f"`{s.keyword(node)}` ({view.editor.where(node)})"


_FINDERS: tuple[Callable[[_View], Iterator[Advice]], ...] = (
    _steady_groups,
    _exclusive_ifs,
    _costly_conditions,
    _hidden_conditions,
    _unbalanced_pars,
    _independent_steps,
    _fixed_trip_counts,
)
