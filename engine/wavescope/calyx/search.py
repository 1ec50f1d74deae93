"""Look for the fastest right build of a program among rewrites and pass choices.

The rewrites help each other, so the search starts from all of them and takes away: first what harms,
then what makes no difference. Taking each away also measures what it saves.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter

from wavescope.calyx.language.printer import format_program
from wavescope.calyx.profiling.builds import Build
from wavescope.calyx.rewrites.driver import RULES, RewriteConfig, Rewriter, Rewritten
from wavescope.calyx.toolchain.passes import PASS_CHOICES, Passes
from wavescope.calyx.verification import Trial, Verdict

Simulate = Callable[[Sequence[Trial]], Iterable[Verdict]]
SLACKS = (3, 1, 8, 64)  # the default first, so that it wins a tie
NOTHING = RewriteConfig(rules=frozenset())
_RANK = attrgetter("rank")


@dataclass(frozen=True, slots=True)
class Candidate:
    config: RewriteConfig
    passes: Passes
    rewritten: Rewritten
    text: str
    verdict: Verdict

    @property
    def rank(self) -> tuple[float, int, int]:
        """Fewer cycles; then no special flags; then fewer rewrites."""
        cycles = float("inf") if self.verdict.cycles is None else self.verdict.cycles
        return cycles, len(self.passes.flags()), len(self.config.rules)


@dataclass(frozen=True, slots=True)
class Improvement:
    best: Candidate
    tried: list[Candidate]
    cycles_without: dict[str, int | None]  # for each rule of the best; None if the rest is then wrong
    data_only: Candidate | None  # faster still, but right only as far as the given data shows


def search(
    build: Build, simulate: Simulate, observed_latencies: Mapping[int, int], without: Collection[str] = ()
) -> Improvement:
    trials = Trials(build, simulate)
    start, best = fewest_cycles(trials, without)
    cycles_without = trials.cycles_without(best)
    trusting = replace(start.config, trust_data=True, observed_latencies=tuple(observed_latencies.items()))
    data_only = trials.best(
        [(trusting, best.passes), (replace(trusting, rules=best.config.rules), best.passes)]
    )
    proven = data_only.text in {
        candidate.text for candidate in trials.distinct if not candidate.config.trust_data
    }
    faster = data_only.rank[0] < best.rank[0] and not proven
    return Improvement(best, trials.distinct, cycles_without, data_only if faster else None)


def fewest_cycles(trials: "Trials", without: Collection[str]) -> tuple[Candidate, Candidate]:
    """The best with every rule but those in `without`, and the best of all."""
    build = trials.build
    given = [build.passes, build.safe_passes]
    whole = [RewriteConfig(slack=slack).without(*without) for slack in SLACKS]
    start = trials.best([(config, passes) for passes in given for config in whole])
    pruned = _prune(trials, start)
    choices = [*given, *(build.safe_passes | choice for choice in PASS_CHOICES)]
    return start, trials.best([(config, passes) for config in (pruned.config, NOTHING) for passes in choices])


def _prune(trials: "Trials", current: Candidate) -> Candidate:
    while ablated := trials.ablate(current):
        best = min(ablated.values(), key=_RANK)
        if best.verdict.cycles is None and current.verdict.cycles is None:
            alone = [replace(current.config, rules=frozenset([rule])) for rule in ablated]
            return trials.best([(config, current.passes) for config in alone])
        if best.rank[0] > current.rank[0]:
            break
        if best.rank[0] == current.rank[0]:
            idle = [rule for rule, candidate in ablated.items() if candidate.rank[0] == current.rank[0]]
            best = min(best, trials.best([(current.config.without(*idle), current.passes)]), key=_RANK)
        current = best
    return current


class Trials:
    """Simulates each distinct program once, however many configs lead to it."""

    def __init__(self, build: Build, simulate: Simulate) -> None:
        self.build = build
        self._rewriter = Rewriter(build.design)
        self._simulate = simulate
        self._rewritten: dict[RewriteConfig, tuple[Rewritten, str]] = {}
        self._verdicts: dict[tuple[str, Passes], Verdict] = {}
        self.distinct: list[Candidate] = []

    def best(self, choices: Sequence[tuple[RewriteConfig, Passes]]) -> Candidate:
        return min(self.run(choices), key=_RANK)

    def ablate(self, whole: Candidate) -> dict[str, Candidate]:
        """For each of the candidate's rules, the candidate without it."""
        rules = [rule for rule in RULES if rule in whole.config.rules]
        ablated = self.run([(whole.config.without(rule), whole.passes) for rule in rules])
        return dict(zip(rules, ablated, strict=True))

    def cycles_without(self, whole: Candidate) -> dict[str, int | None]:
        return {rule: candidate.verdict.cycles for rule, candidate in self.ablate(whole).items()}

    def run(self, choices: Sequence[tuple[RewriteConfig, Passes]]) -> list[Candidate]:
        fresh: dict[tuple[str, Passes], RewriteConfig] = {}
        for config, passes in choices:
            if config not in self._rewritten:
                rewritten = self._rewriter.rewrite(config)
                self._rewritten[config] = rewritten, format_program(rewritten.design.program)
            if (key := (self._rewritten[config][1], passes)) not in self._verdicts:
                fresh.setdefault(key, config)
        batch = [
            Trial(self._rewritten[p][0].design, passes, p.trust_data) for (_, passes), p in fresh.items()
        ]
        self._verdicts.update(zip(fresh, self._simulate(batch), strict=True))
        self.distinct += [self._candidate(config, passes) for (_, passes), config in fresh.items()]
        return [self._candidate(config, passes) for config, passes in choices]

    def _candidate(self, config: RewriteConfig, passes: Passes) -> Candidate:
        rewritten, text = self._rewritten[config]
        return Candidate(config, passes, rewritten, text, self._verdicts[text, passes])
