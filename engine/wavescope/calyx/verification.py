"""Simulate one candidate and check it. This is what runs on a worker, here or on a Ray cluster."""

import random
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from wavescope.calyx.errors import SimulationError, SourceError
from wavescope.calyx.language.design import Design
from wavescope.calyx.profiling.builds import Build
from wavescope.calyx.toolchain import compiler as calyx
from wavescope.calyx.toolchain.harness import Harness, cycle_limit
from wavescope.calyx.toolchain.install import find_compiler
from wavescope.calyx.toolchain.passes import Passes
from wavescope.calyx.toolchain.simulation import Image, Result, require


@dataclass(frozen=True, slots=True)
class Stimulus:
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


class Verifier:
    def __init__(self, simulator: str, stimuli: Sequence[Stimulus]) -> None:
        require(simulator)
        self._harness = Harness(find_compiler(), {}, simulator, 0)
        self._stimuli = stimuli

    def facts(self) -> Mapping[str, str]:
        return {"calyx": self._harness.compiler.version, "simulator": self._harness.simulator}

    def __call__(self, trial: Trial) -> Verdict:
        cycles: list[int] = []
        try:
            with self._harness.build(trial.design, trial.passes) as built:
                for stimulus in self._stimuli[:1] if trial.given_data_only else self._stimuli:
                    result = built.run(stimulus.image, cycle_limit(stimulus.expected))
                    data = " on shuffled data" if cycles else ""
                    if not result.finished:
                        return Verdict(None, f"did not finish in {result.cycles:,} cycles{data}")
                    if wrong := result.differing(stimulus.expected):
                        return Verdict(None, f"changed {', '.join(wrong)}{data}")
                    if result.out_of_bounds and not stimulus.expected.out_of_bounds:
                        return Verdict(None, f"read a memory out of bounds{data}")
                    cycles.append(result.cycles)
        except (SourceError, SimulationError) as error:
            return Verdict(None, f"did not build: {str(error).splitlines()[0]}")
        return Verdict(cycles[0])


def stimuli_for(build: Build, seed: int) -> list[Stimulus]:
    """The given data and, as a net under the reasoning and the compiler, the same words shuffled.

    Shuffled data counts only if the original program copes with it: it finishes, stays within its memories,
    and gives one answer with and without optimisations.
    """
    harness = build.harness
    given = Stimulus(build.harness.image, build.expected)
    shuffler = random.Random(seed)
    image = {name: tuple(shuffler.sample(words, len(words))) for name, words in harness.image.items()}
    if image == {name: tuple(words) for name, words in harness.image.items()} or build.reference is None:
        return [given]
    other = Harness(harness.compiler, image, harness.simulator, cycle_limit(build.expected))
    with suppress(SourceError, SimulationError):
        expected = other.run(build.design, calyx.unoptimised(harness.compiler, build.passes))
        sound = expected.finished and not (expected.out_of_bounds or expected.unknown_words)
        if sound and other.run(build.design, build.safe_passes).agrees_with(expected):
            return [given, Stimulus(image, expected)]
    return [given]
