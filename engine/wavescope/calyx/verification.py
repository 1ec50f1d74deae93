"""Simulate one candidate and check it. This is what runs on a worker, here or on a Ray cluster."""

import hashlib
import random
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from wavescope.calyx.errors import SimulationError, SourceError
from wavescope.calyx.language.design import Design
from wavescope.calyx.profiling.builds import Build
from wavescope.calyx.toolchain import compiler as calyx
from wavescope.calyx.toolchain import simulation
from wavescope.calyx.toolchain.harness import Harness, cycle_limit
from wavescope.calyx.toolchain.install import find_compiler
from wavescope.calyx.toolchain.passes import Passes
from wavescope.calyx.toolchain.simulation import Image, Result, Simulation, require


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
        self._verdicts: dict[tuple[bytes, bool], Verdict] = {}
        self._locks: dict[tuple[bytes, bool], threading.Lock] = {}

    def facts(self) -> Mapping[str, str]:
        return {"calyx": self._harness.compiler.version, "simulator": self._harness.simulator}

    def __call__(self, trial: Trial) -> Verdict:
        """Many choices of passes lead to the same Verilog, which is simulated once."""
        try:
            verilog = calyx.to_verilog(self._harness.compiler, trial.design, trial.passes)
            key = hashlib.sha256(verilog.encode()).digest(), trial.given_data_only
            with self._locks.setdefault(key, threading.Lock()):
                if key not in self._verdicts:
                    stimuli = self._stimuli[:1] if trial.given_data_only else self._stimuli
                    with simulation.build(verilog, self._harness.simulator, trial.design.entry.name) as built:
                        self._verdicts[key] = _verdict(built, stimuli)
        except (SourceError, SimulationError) as error:
            return Verdict(None, f"did not build: {str(error).splitlines()[0]}")
        return self._verdicts[key]


def _verdict(built: Simulation, stimuli: Sequence[Stimulus]) -> Verdict:
    cycles: list[int] = []
    for stimulus in stimuli:
        result = built.run(stimulus.image, cycle_limit(stimulus.expected))
        data = " on shuffled data" if cycles else ""
        if not result.finished:
            return Verdict(None, f"did not finish in {result.cycles:,} cycles{data}")
        if wrong := result.differing(stimulus.expected):
            return Verdict(None, f"changed {', '.join(wrong)}{data}")
        if result.out_of_bounds and not stimulus.expected.out_of_bounds:
            return Verdict(None, f"read a memory out of bounds{data}")
        cycles.append(result.cycles)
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
