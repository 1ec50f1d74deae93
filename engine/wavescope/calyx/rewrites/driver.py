"""Which rewrites to apply, and applying them in the order in which each opens the way for the next."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Self

from wavescope.calyx.analysis.editor import Change, Draft
from wavescope.calyx.language import syntax as s
from wavescope.calyx.language.design import Design
from wavescope.calyx.rewrites.cell_sharing import allow_sharing, forbid_sharing
from wavescope.calyx.rewrites.compiler_workarounds import avoid_compiler_faults
from wavescope.calyx.rewrites.conditions import lower_conditions
from wavescope.calyx.rewrites.copy_propagation import forward_copies
from wavescope.calyx.rewrites.cse import merge_twins
from wavescope.calyx.rewrites.exclusive_ifs import nest_exclusive_ifs
from wavescope.calyx.rewrites.inline import inline_calls, inline_port_passing
from wavescope.calyx.rewrites.scheduling.scheduler import schedule
from wavescope.calyx.rewrites.static_groups import make_groups_static
from wavescope.calyx.rewrites.timing_sensitive import has_fixed_interface, pinned_components
from wavescope.calyx.rewrites.trip_count import bound_loops

RULES = {
    "exclusive": "Chain exclusive ifs",
    "inline": "Inline calls",
    "static": "Make groups static",
    "conditions": "Take `with` off conditions",
    "trips": "Fix trip counts",
    "forward": "Skip register copies",
    "schedule": "Overlap independent steps",
    "pipeline": "Overlap loop iterations",
    "sink": "Move steps into branches",
    "parallel": "Run independent loops together",
    "balance": "Fill short par arms",
}


@dataclass(frozen=True, slots=True)
class Plan:
    rules: frozenset[str] = frozenset(RULES)
    slack: int = 3  # the idle cycles that a static `if` may add to its shorter branch
    # What follows rests on one simulation, not on reasoning about the program.
    trust_data: bool = False
    observed_latencies: tuple[tuple[int, int], ...] = ()  # a group's line, and its cycles

    def without(self, *rules: str) -> Self:
        return replace(self, rules=self.rules - set(rules))


@dataclass(frozen=True, slots=True)
class Rewritten:
    design: Design
    changes: tuple[Change, ...]


def rewrite(original: Design, plan: Plan) -> Rewritten:
    design = allow_sharing(original)
    nesting = "exclusive" in plan.rules
    before = {component.name for component in design.bottom_up()}
    design, made = inline_port_passing(design, nesting=nesting) if "inline" in plan.rules else (design, {})
    pinned: Collection[str] = pinned_components(design, nesting=nesting)
    if plan.trust_data:
        pinned = {component.name for component in design.bottom_up() if has_fixed_interface(component)}
    changes = [change for found in made.values() for change in found]
    touched = set(made)
    for apply in _passes(plan, pinned):
        design, made = _each_component(design, apply, before - set(pinned))
        changes += [change for found in made.values() for change in found]
        touched |= made.keys()
    if not touched:
        return Rewritten(original, ())
    for tidy in (avoid_compiler_faults, merge_twins):
        design, _ = _each_component(design, tidy, touched)
    for component in design.bottom_up():
        design = design if component.name in pinned else forbid_sharing(design, component)
    gone = before - {component.name for component in design.bottom_up()}
    return Rewritten(_without(design, gone), tuple(dict.fromkeys(changes)))


def _passes(plan: Plan, pinned: Collection[str]) -> list[Callable[[Draft], None]]:
    passes: dict[str, Callable[[Draft], None]] = {
        "exclusive": lambda draft: nest_exclusive_ifs(draft, trust_data=plan.trust_data),
        "inline": lambda draft: inline_calls(draft, pinned),
        "static": lambda draft: make_groups_static(draft, dict(plan.observed_latencies)),
        "conditions": lower_conditions,
        "trips": bound_loops,
        "forward": forward_copies,
        "schedule": lambda draft: schedule(draft, plan.rules, plan.slack),
    }
    return [apply for rule, apply in passes.items() if rule in plan.rules]


def _each_component(
    design: Design, apply: Callable[[Draft], None], names: set[str]
) -> tuple[Design, dict[str, list[Change]]]:
    made = {}
    for component in design.bottom_up():
        if component.name in names:
            draft = Draft(design, component)
            apply(draft)
            if (draft.control, len(draft.all_continuous())) != (component.control, len(component.continuous)):
                design = design.with_components(draft.finish())
                made[component.name] = draft.changes
    return design, made


def _without(design: Design, inlined: set[str]) -> Design:
    """Drop components that were inlined away, unless one that the entry never reached still needs them."""
    while needed := inlined & {
        c.prototype for d in design.program.components if d.name not in inlined for c in d.cells
    }:
        inlined = inlined - needed
    kept = (d for d in design.program.definitions if not (isinstance(d, s.Component) and d.name in inlined))
    return design.with_definitions(kept)
