"""Look for the fastest right build of a program among rewrites and pass choices.

The rewrites help each other, so the search starts from all of them and takes away: first what harms,
then what makes no difference. Taking each away also measures what it is worth.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter

from wavescope.calyx.language.printer import format_program
from wavescope.calyx.profiling.builds import Build
from wavescope.calyx.rewrites.driver import RULES, Plan, Rewritten, rewrite
from wavescope.calyx.toolchain.passes import WORTH_TRYING, Passes
from wavescope.calyx.verification import Trial, Verdict

Simulate = Callable[[Sequence[Trial]], Iterable[Verdict]]
_SLACKS = (3, 1, 8, 64)  # the default first, so that it wins a tie
_NOTHING = Plan(rules=frozenset())
_RANK = attrgetter("rank")


@dataclass(frozen=True, slots=True)
class Candidate:
    plan: Plan
    passes: Passes
    rewritten: Rewritten
    text: str
    verdict: Verdict

    @property
    def rank(self) -> tuple[float, int, int]:
        """Fewer cycles; then no special flags; then fewer rewrites."""
        cycles = float("inf") if self.verdict.cycles is None else self.verdict.cycles
        return cycles, len(self.passes.flags()), len(self.plan.rules)


@dataclass(frozen=True, slots=True)
class Improvement:
    best: Candidate
    tried: list[Candidate]
    cycles_without: dict[str, int | None]  # for each rule of the best; None if the rest is then wrong
    data_only: Candidate | None  # faster still, but right only as far as the given data shows


def search(build: Build, simulate: Simulate, observed_latencies: Mapping[int, int]) -> Improvement:
    trials = _Trials(build, simulate)
    given = [build.passes, build.safe_passes]
    start = trials.best([(Plan(slack=slack), passes) for passes in given for slack in _SLACKS])
    pruned = _prune(trials, start)
    choices = [*given, *(build.safe_passes | choice for choice in WORTH_TRYING)]
    best = trials.best([(plan, passes) for plan in (pruned.plan, _NOTHING) for passes in choices])
    cycles_without = {rule: candidate.verdict.cycles for rule, candidate in trials.ablate(best).items()}
    trusting = replace(start.plan, trust_data=True, observed_latencies=tuple(observed_latencies.items()))
    bold = trials.best([(trusting, best.passes), (replace(trusting, rules=best.plan.rules), best.passes)])
    proven = bold.text in {candidate.text for candidate in trials.distinct if not candidate.plan.trust_data}
    faster = bold.rank[0] < best.rank[0] and not proven
    return Improvement(best, trials.distinct, cycles_without, bold if faster else None)


def _prune(trials: "_Trials", current: Candidate) -> Candidate:
    while ablated := trials.ablate(current):
        best = min(ablated.values(), key=_RANK)
        if best.verdict.cycles is None and current.verdict.cycles is None:
            return trials.best(
                [(replace(current.plan, rules=frozenset([r])), current.passes) for r in ablated]
            )
        if best.rank[0] > current.rank[0]:
            break
        if best.rank[0] == current.rank[0]:
            idle = [rule for rule, candidate in ablated.items() if candidate.rank[0] == current.rank[0]]
            best = min(best, trials.best([(current.plan.without(*idle), current.passes)]), key=_RANK)
        current = best
    return current


class _Trials:
    """Simulates each distinct program once, however many plans lead to it."""

    def __init__(self, build: Build, simulate: Simulate) -> None:
        self._design = build.design
        self._simulate = simulate
        self._rewritten: dict[Plan, tuple[Rewritten, str]] = {}
        self._verdicts: dict[tuple[str, Passes], Verdict] = {}
        self.distinct: list[Candidate] = []

    def best(self, choices: Sequence[tuple[Plan, Passes]]) -> Candidate:
        return min(self._run(choices), key=_RANK)

    def ablate(self, whole: Candidate) -> dict[str, Candidate]:
        """For each of the candidate's rules, the candidate without it."""
        rules = [rule for rule in RULES if rule in whole.plan.rules]
        return dict(
            zip(rules, self._run([(whole.plan.without(r), whole.passes) for r in rules]), strict=True)
        )

    def _run(self, choices: Sequence[tuple[Plan, Passes]]) -> list[Candidate]:
        fresh: dict[tuple[str, Passes], Plan] = {}
        for plan, passes in choices:
            if plan not in self._rewritten:
                rewritten = rewrite(self._design, plan)
                self._rewritten[plan] = rewritten, format_program(rewritten.design.program)
            if (key := (self._rewritten[plan][1], passes)) not in self._verdicts:
                fresh.setdefault(key, plan)
        batch = [
            Trial(self._rewritten[p][0].design, passes, p.trust_data) for (_, passes), p in fresh.items()
        ]
        self._verdicts.update(zip(fresh, self._simulate(batch), strict=True))
        self.distinct += [self._candidate(plan, passes) for (_, passes), plan in fresh.items()]
        return [self._candidate(plan, passes) for plan, passes in choices]

    def _candidate(self, plan: Plan, passes: Passes) -> Candidate:
        rewritten, text = self._rewritten[plan]
        return Candidate(plan, passes, rewritten, text, self._verdicts[text, passes])
