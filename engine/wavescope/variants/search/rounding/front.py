"""The stage of a search that follows the exact one, when the user bounds the error."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import psutil

from wavescope.variants import mix
from wavescope.variants.capture.samples import Captured, Sample
from wavescope.variants.mix import Mix, Precisions
from wavescope.variants.plan import Plan
from wavescope.variants.runtime import rounded, selection
from wavescope.variants.search import timing
from wavescope.variants.search.points import ModelPoint
from wavescope.variants.search.rounding import sensitivity
from wavescope.variants.search.rounding.menus import Menu, explore
from wavescope.variants.search.rounding.mixer import Mixer, Served
from wavescope.variants.search.rounding.trials import HEADROOM, Trials
from wavescope.variants.search.rules.precision import rounding_rules
from wavescope.variants.search.searcher import Searcher
from wavescope.variants.settings import Settings

_OTHER_BOUNDS = (1 / 3, 2.5, 1 / 8, 8)  # of the user's, for the rest of the front
# Shares of this stage's seconds. A pass over the calls is made for every plan that is tried.
_TREES_SHARE, _PASS_SHARE, _SENSITIVITY_SHARE, _TIMING_SHARE = 0.25, 0.01, 0.2, 0.1
_MAX_COPIES = 2  # of the model's weights, kept packed between plans
_MAX_TIGHTENINGS = 8


class Rounding:
    def __init__(self, captured: Captured, searcher: Searcher, settings: Settings, seconds: float) -> None:
        assert settings.max_error
        self._captured = captured
        self._searcher = searcher
        self._settings = settings
        self._bound = float(settings.max_error)
        self._binder = searcher.binder
        self._seconds = seconds
        self._until_s = searcher.budget_s + (1 - 2 * _TIMING_SHARE) * seconds
        self._digest = rounded.weights_digest(captured.program)

    def points(self, exact: Plan) -> list[ModelPoint]:
        """The whole model's front, by rising error. It is empty if no layer can be rounded in the memory."""
        program = self._captured.program
        searcher = self._searcher
        rules = rounding_rules(self._settings.free_weights)
        self._binder.keep_recent(
            min(_MAX_COPIES * selection.own_bytes(program), psutil.virtual_memory().available // 4)
        )
        try:
            menus = explore(searcher, exact, rules, self._settings, _TREES_SHARE * self._seconds)
            studies = {study.index: study for study in searcher.studies}
            self._variants = {index: studies[index].id_of(menu.base) for index, menu in menus.items()}
            fronts = {front.subgraph: front for front in exact.fronts}
            fronts |= {index: searcher.front(studies[index], menu.base) for index, menu in menus.items()}
            self._exact = replace(exact, fronts=list(fronts.values()))
            plans = self._plans(menus) if menus else {}
            self._searcher.advanced("Timing the whole model at each precision")
            return self._measured(plans | {"exact": exact}) if plans else []
        finally:
            self._binder.keep_recent(0)

    def _plans(self, menus: Mapping[int, Menu]) -> dict[str, Plan]:
        captured, freed = self._captured, self._settings.free_weights
        self._searcher.advanced("Measuring what rounding each layer costs the output")
        unrounded = {
            site: [(mix.EXACT,) * len(menu.layers)] * len(self._exact.samples)
            for index, menu in menus.items()
            for site in captured.program.classes[index].sites
        }
        reference = self._serve(replace(self._plan(unrounded), max_weight_mb=None))
        self._trials = Trials(captured, reference, _PASS_SHARE * self._seconds)
        seconds = _SENSITIVITY_SHARE * self._seconds
        variances = sensitivity.measure(
            captured, self._trials, menus, reference.runners, self._binder, seconds
        )
        self._searcher.advanced("Sharing the error out between the layers")
        room_bytes = selection.room_bytes(captured.program, self._settings.max_weight_mb, freed)
        mixer = Mixer(captured, menus, variances, self._choice_error, room_bytes, freed)
        plans = {"chosen": self._within_bound(mixer, "fixed" in self._settings.pin)}
        if plans["chosen"] is None:
            return {}
        self._searcher.advanced("Finding the rest of the front")
        if self._has_time():
            plans["single"] = self._within_bound(mixer, single=True)
        for factor in (factor for factor in _OTHER_BOUNDS if factor * self._bound < 1 and self._has_time()):
            if found := mixer.predicted(factor * self._bound):
                plans[str(factor)] = self._checked(found, None)
        return {name: plan for name, plan in plans.items() if plan}

    def _has_time(self) -> bool:
        """The plan that is served needs no other point, so a short budget drops them first."""
        return self._searcher.clock.elapsed_s() < self._until_s or self._settings.budget_s is None

    def _within_bound(self, mixer: Mixer, single: bool) -> Plan | None:
        aim = self._bound
        for attempt in range(_MAX_TIGHTENINGS):
            if (precisions := mixer.corrected(aim, single)) is None:
                break
            plan = self._checked(precisions, self._bound)
            assert plan.mix and plan.mix.accuracy
            found = plan.mix.accuracy
            if found.error <= self._bound:
                caveat = found.caveat or (_TIGHTENED if attempt else None)
                return replace(plan, mix=replace(plan.mix, accuracy=replace(found, caveat=caveat)))
            aim *= max(0.1, self._bound / (HEADROOM * found.error)) / 2**attempt
        return None

    def _plan(self, precisions: Precisions) -> Plan:
        return replace(self._exact, mix=Mix(self._bound, self._variants, precisions, self._digest))

    def _serve(self, plan: Plan) -> Served:
        return Served(self._captured, plan, self._binder)

    def _choice_error(self, precisions: Precisions) -> float:
        return self._trials.error(self._serve(self._plan(precisions)))

    def _checked(self, precisions: Precisions, bound: float | None) -> Plan:
        """With its accuracy on the held-out calls. Without a bound, the plan promises what it achieved."""
        plan = self._plan(precisions)
        assert plan.mix
        found = self._trials.check(self._serve(plan))
        bound = bound or float(np.clip(found.error * HEADROOM, 1e-6, 1))
        return replace(plan, mix=replace(plan.mix, max_error=bound, accuracy=found))

    def _measured(self, plans: Mapping[str, Plan]) -> list[ModelPoint]:
        """Plans that came out alike are one point."""
        alike: dict[str, list[str]] = {}
        for name, plan in plans.items():
            alike.setdefault(repr(plan.mix and plan.mix.precisions), []).append(name)
        served = [self._serve(plans[names[0]]) for names in alike.values()]
        samples = self._searcher.samples
        seconds = _TIMING_SHARE * self._seconds / len(samples)
        latencies = np.transpose([self._latencies_us(served, sample, seconds) for sample in samples])
        points = []
        for names, run, latency_us in zip(alike.values(), served, latencies, strict=True):
            plan = plans[names[0]]
            found = (plan.mix and plan.mix.accuracy) or self._trials.check(run)
            size = run.selection.weight_bytes
            layers = rounded.layers(self._captured, plan)
            points.append(
                ModelPoint(
                    plan, latency_us.tolist(), found, size, layers, "chosen" in names, "single" in names
                )
            )
        return sorted(points, key=lambda point: point.accuracy.error)

    def _latencies_us(self, served: Sequence[Served], sample: Sample, seconds: float) -> list[float]:
        run = self._captured.program.run
        calls = [partial(run, sample.tensors, sample.precomputed, each.runners(sample)) for each in served]
        timings = timing.compare_calls(calls, self._captured.device, seconds, self._settings.seed)
        return [latency_us for latency_us, _ in timings]


_TIGHTENED = (
    "The first choice broke the bound on the held-out calls and was tightened until it held, so the error "
    "varies much between inputs. Give more examples."
)
