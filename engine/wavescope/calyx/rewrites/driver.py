"""Which rewrites to apply, and applying them in the order in which each opens the way for the next."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Self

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
from wavescope.calyx.rewrites.scheduling.scheduler import schedule
from wavescope.calyx.rewrites.static_groups import make_groups_static
from wavescope.calyx.rewrites.timing_sensitive import has_fixed_interface, sensitive_components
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
class RewriteConfig:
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


def rewrite(original: Design, config: RewriteConfig) -> Rewritten:
    design = allow_sharing(original)
    nesting = "exclusive" in config.rules
    before = {component.name for component in design.bottom_up()}
    design, made = inline_port_passing(design, nesting=nesting) if "inline" in config.rules else (design, {})
    sensitive: Collection[str] = sensitive_components(design, nesting=nesting)
    if config.trust_data:
        sensitive = {component.name for component in design.bottom_up() if has_fixed_interface(component)}
    changes = [change for found in made.values() for change in found]
    touched = set(made)
    for apply in _passes(config, sensitive):
        design, made = _each_component(design, apply, before - set(sensitive))
        changes += [change for found in made.values() for change in found]
        touched |= made.keys()
    if not touched:
        return Rewritten(original, ())
    for tidy in (avoid_compiler_faults, merge_duplicates):
        design, _ = _each_component(design, tidy, touched)
    for component in design.bottom_up():
        design = design if component.name in sensitive else forbid_sharing(design, component)
    gone = before - {component.name for component in design.bottom_up()}
    return Rewritten(_without(design, gone), tuple(dict.fromkeys(changes)))


def _passes(config: RewriteConfig, sensitive: Collection[str]) -> list[Callable[[Editor], None]]:
    passes: dict[str, Callable[[Editor], None]] = {
        "exclusive": lambda editor: nest_exclusive_ifs(editor, trust_data=config.trust_data),
        "inline": lambda editor: inline_calls(editor, sensitive),
        "static": lambda editor: make_groups_static(editor, dict(config.observed_latencies)),
        "conditions": lower_conditions,
        "trips": bound_loops,
        "forward": propagate_copies,
        "schedule": lambda editor: schedule(editor, config.rules, config.slack),
    }
    return [apply for rule, apply in passes.items() if rule in config.rules]


def _each_component(
    design: Design, apply: Callable[[Editor], None], names: set[str]
) -> tuple[Design, dict[str, list[Change]]]:
    made = {}
    for component in design.bottom_up():
        if component.name in names:
            editor = Editor(design, component)
            apply(editor)
            if (editor.control, len(editor.all_continuous())) != (
                component.control,
                len(component.continuous),
            ):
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
