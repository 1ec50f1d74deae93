"""Which rewrites to apply, and applying them in the order in which each opens the way for the next."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, TypeVar

from wavescope.calyx.analysis.editor import Change, Editor
from wavescope.calyx.language import syntax as s
from wavescope.calyx.language.design import Design
from wavescope.calyx.rewrites.cell_sharing import allow_sharing, forbid_sharing
from wavescope.calyx.rewrites.compiler_workarounds import avoid_compiler_faults
from wavescope.calyx.rewrites.conditions import lower_conditions
from wavescope.calyx.rewrites.copy_propagation import propagate_copies
from wavescope.calyx.rewrites.cse import merge_duplicates
from wavescope.calyx.rewrites.exclusive_ifs import nest_exclusive_ifs
from wavescope.calyx.rewrites.inline import inline_calls, inline_port_passing
from wavescope.calyx.rewrites.registers import insert_registers
from wavescope.calyx.rewrites.resource_sharing import share_costly_cells
from wavescope.calyx.rewrites.scheduling.scheduler import SCHEDULING_RULES, schedule
from wavescope.calyx.rewrites.static_groups import make_groups_static
from wavescope.calyx.rewrites.timing_sensitive import has_fixed_interface, sensitive_components
from wavescope.calyx.rewrites.trip_count import bound_loops

_T = TypeVar("_T")
_Made = dict[str, list[Change]]  # by component

RULES = {
    "exclusive": "Chain exclusive ifs",
    "inline": "Inline calls",
    "static": "Make groups static",
    "conditions": "Test conditions without a wait",
    "trips": "Fix trip counts",
    "forward": "Skip register copies",
    "schedule": "Overlap independent steps",
    "pipeline": "Overlap loop iterations",
    "sink": "Move steps into branches",
    "parallel": "Run independent loops together",
    "balance": "Fill short par arms",
    "register": "Add registers to slow logic",
    "share": "Share multipliers and dividers",
}
FPGA_RULES = frozenset({"register", "share"})  # they cost cycles, for a faster clock or a smaller design


@dataclass(frozen=True, slots=True)
class RewriteConfig:
    rules: frozenset[str] = frozenset(RULES) - FPGA_RULES
    slack: int = 3  # the idle cycles that a static `if` may add to its shorter branch
    period_ns: float = math.inf  # the clock that `forward` and `register` mind
    shared_cells: int = 1  # of each costly type, that `share` leaves
    # What follows rests on one simulation, not on reasoning about the program.
    trust_data: bool = False
    observed_latencies: tuple[tuple[int, int], ...] = ()  # a group's line, and its cycles

    def without(self, *rules: str) -> Self:
        return replace(self, rules=self.rules - set(rules))


@dataclass(frozen=True, slots=True)
class Rewritten:
    design: Design
    changes: tuple[Change, ...]


def rewrite(original: Design, config: RewriteConfig) -> Rewritten:
    return Rewriter(original).rewrite(config)


class Rewriter:
    """Rewrites one design in many ways. Most share their first steps, or differ by rules that do nothing."""

    def __init__(self, original: Design) -> None:
        self._original = original
        self._start = allow_sharing(original)
        self._names = {component.name for component in original.bottom_up()}
        # By the identity of a step's design, which is kept so that no other can take that.
        self._steps: dict[Hashable, tuple[Design, Any]] = {}
        self._versions: dict[tuple[int, str], list[Design]] = defaultdict(list)

    def rewrite(self, config: RewriteConfig) -> Rewritten:
        design, nesting = self._start, "exclusive" in config.rules
        made: _Made = {}
        if "inline" in config.rules:
            design, made = self._once(
                design, ("ports", nesting), partial(inline_port_passing, nesting=nesting)
            )
        sensitive = self._sensitive(design, nesting, config.trust_data)
        changes = [change for found in made.values() for change in found]
        touched = set(made)
        for rule, apply in _passes(config, sensitive).items():
            if rule in config.rules:
                step = partial(self._applied, rule, apply, self._names - sensitive)
                design, made = self._once(design, (rule, _settings_of(rule, config), sensitive), step)
                changes += [change for found in made.values() for change in found]
                touched |= made.keys()
        if not touched:
            return Rewritten(self._original, ())
        tidy = partial(self._tidied, touched, sensitive)
        design = self._once(design, ("tidy", frozenset(touched), sensitive), tidy)
        return Rewritten(design, tuple(dict.fromkeys(changes)))

    def _once(self, design: Design, name: Hashable, step: Callable[[Design], _T]) -> _T:
        if (key := (id(design), name)) not in self._steps:
            self._steps[key] = design, step(design)
        result: _T = self._steps[key][1]
        return result

    def _sensitive(self, design: Design, nesting: bool, trust_data: bool) -> frozenset[str]:
        if trust_data:
            return frozenset(
                component.name for component in design.bottom_up() if has_fixed_interface(component)
            )
        return frozenset(
            self._once(design, ("sensitive", nesting), partial(sensitive_components, nesting=nesting))
        )

    def _applied(
        self, rule: str, apply: Callable[[Editor], None], names: set[str], design: Design
    ) -> tuple[Design, _Made]:
        """Settings that lead to the same program give the same object, so later steps are shared too."""
        result, made = _each_component(design, apply, names)
        versions = self._versions[id(design), rule]
        if (same := next((v for v in versions if v.program == result.program), None)) is None:
            versions.append(result)
        return same or result, made

    def _tidied(self, touched: set[str], sensitive: Collection[str], design: Design) -> Design:
        for tidy in (avoid_compiler_faults, merge_duplicates):
            design, _ = _each_component(design, tidy, touched)
        for component in design.bottom_up():
            design = design if component.name in sensitive else forbid_sharing(design, component)
        return _without(design, self._names - {component.name for component in design.bottom_up()})


def _settings_of(rule: str, config: RewriteConfig) -> RewriteConfig:
    """The config without what cannot matter to this rule."""
    if rule not in ("forward", "register"):
        config = replace(config, period_ns=math.inf)
    if rule != "share":
        config = replace(config, shared_cells=1)
    if rule == "schedule":
        return replace(config, rules=config.rules & SCHEDULING_RULES)
    return replace(config, rules=frozenset(), slack=0)


def _passes(config: RewriteConfig, sensitive: Collection[str]) -> dict[str, Callable[[Editor], None]]:
    return {
        "exclusive": lambda editor: nest_exclusive_ifs(editor, trust_data=config.trust_data),
        "inline": lambda editor: inline_calls(editor, sensitive),
        "share": lambda editor: share_costly_cells(editor, config.shared_cells),
        "static": lambda editor: make_groups_static(editor, dict(config.observed_latencies)),
        "conditions": lower_conditions,
        "trips": bound_loops,
        "forward": lambda editor: propagate_copies(editor, config.period_ns),
        "register": lambda editor: insert_registers(editor, config.period_ns),
        "schedule": lambda editor: schedule(editor, config.rules, config.slack),
    }


def _each_component(design: Design, apply: Callable[[Editor], None], names: set[str]) -> tuple[Design, _Made]:
    made = {}
    for component in design.bottom_up():
        if component.name in names:
            editor = Editor(design, component)
            apply(editor)
            now = (
                editor.control,
                len(editor.all_continuous()),
                [editor.groups[g.name] for g in component.groups],
            )
            if now != (component.control, len(component.continuous), list(component.groups)):
                design = design.with_components(editor.finish())
                made[component.name] = editor.changes
    return design, made


def _without(design: Design, inlined: set[str]) -> Design:
    """Drop components that were inlined away, unless one that the entry never reached still needs them."""
    while needed := inlined & {
        c.prototype for d in design.program.components if d.name not in inlined for c in d.cells
    }:
        inlined = inlined - needed
    kept = (d for d in design.program.definitions if not (isinstance(d, s.Component) and d.name in inlined))
    return design.with_definitions(kept)
