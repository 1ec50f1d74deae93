"""Simulate one candidate and judge it. This is what runs on a worker, here or on a Ray cluster."""

import random
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from wavescope.calyx.errors import SimulationError, SourceError
from wavescope.calyx.language.design import Design
from wavescope.calyx.profiling.builds import Build
from wavescope.calyx.toolchain import compiler as calyx
from wavescope.calyx.toolchain.harness import Bench, cycle_limit
from wavescope.calyx.toolchain.install import find_compiler
from wavescope.calyx.toolchain.passes import Passes
from wavescope.calyx.toolchain.simulation import Image, Result, require


@dataclass(frozen=True, slots=True)
class Case:
    """Data, and the memories that a right build leaves."""

    image: Image
    expected: Result


@dataclass(frozen=True, slots=True)
class Trial:
    design: Design
    passes: Passes
    given_data_only: bool = False


@dataclass(frozen=True, slots=True)
class Verdict:
    """The cycles on the given data of a candidate that is right, or else why it is not."""

    cycles: int | None
    fault: str = ""


class Judge:
    def __init__(self, simulator: str, cases: Sequence[Case]) -> None:
        require(simulator)
        self._bench = Bench(find_compiler(), {}, simulator, 0)
        self._cases = cases

    def facts(self) -> Mapping[str, str]:
        return {"calyx": self._bench.compiler.version, "simulator": self._bench.simulator}

    def __call__(self, trial: Trial) -> Verdict:
        cycles: list[int] = []
        try:
            with self._bench.build(trial.design, trial.passes) as built:
                for case in self._cases[:1] if trial.given_data_only else self._cases:
                    result = built.run(case.image, cycle_limit(case.expected))
                    data = " on shuffled data" if cycles else ""
                    if not result.finished:
                        return Verdict(None, f"did not finish in {result.cycles:,} cycles{data}")
                    if wrong := result.differing(case.expected):
                        return Verdict(None, f"changed {', '.join(wrong)}{data}")
                    if result.out_of_bounds and not case.expected.out_of_bounds:
                        return Verdict(None, f"read a memory out of bounds{data}")
                    cycles.append(result.cycles)
        except (SourceError, SimulationError) as error:
            return Verdict(None, f"did not build: {str(error).splitlines()[0]}")
        return Verdict(cycles[0])


def cases_for(build: Build, seed: int) -> list[Case]:
    """The given data and, as a net under the reasoning and the compiler, the same words shuffled.

    Shuffled data counts only if the original program copes with it: it finishes, stays within its memories,
    and gives one answer with and without optimisations.
    """
    bench = build.bench
    given = Case(build.bench.image, build.expected)
    shuffler = random.Random(seed)
    image = {name: tuple(shuffler.sample(words, len(words))) for name, words in bench.image.items()}
    if image == {name: tuple(words) for name, words in bench.image.items()} or build.reference is None:
        return [given]
    other = Bench(bench.compiler, image, bench.simulator, cycle_limit(build.expected))
    with suppress(SourceError, SimulationError):
        expected = other.run(build.design, calyx.unoptimised(bench.compiler, build.passes))
        sound = expected.finished and not (expected.out_of_bounds or expected.unknown_words)
        if sound and other.run(build.design, build.safe_passes).agrees_with(expected):
            return [given, Case(image, expected)]
    return [given]
