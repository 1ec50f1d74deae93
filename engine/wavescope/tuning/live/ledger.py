"""Has workers time what is not yet known, and hands on the results in batches."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from wavescope.jobs.executors.protocol import Executor, Lost
from wavescope.tuning.live.orders import Probe
from wavescope.tuning.mapping import Config, Shape, key
from wavescope.tuning.trials import Trial

LOST = "lost its worker: "
_SAVE_EVERY_S = 2
_TOGETHER = 128


class Ledger:
    """`measure` is the tuning loop's view: each pair of shape and config is timed once, ever."""

    def __init__(
        self,
        executor: Executor[Any, Any],
        interleave: bool,
        known: Iterable[Trial] = (),
        save: Callable[[list[Trial]], None] = lambda _: None,
        report: Callable[[int, str], None] = lambda *_: None,
    ) -> None:
        """With `interleave` a shape's configs go to one worker together, and otherwise one by one."""
        self._executor = executor
        self._together = _TOGETHER if interleave else 1
        self._save, self._report = save, report
        self._known: dict[tuple[str, str], Trial] = {}
        self._deadly: set[str] = set()
        self._remember(known)

    def measure(self, stage: str, probes: Sequence[Probe]) -> list[Trial]:
        unsaved: list[Trial] = []
        saved_at = time.monotonic()
        self._report(len(self._known), stage)
        try:
            for trials in self._run(probes, self._together):
                self._remember(trials)
                self._report(len(self._known), stage)
                unsaved += trials
                if time.monotonic() - saved_at > _SAVE_EVERY_S:
                    batch, unsaved, saved_at = unsaved, [], time.monotonic()
                    self._save(batch)
        finally:
            if unsaved:
                self._save(unsaved)
        pairs = dict.fromkeys(_pair(probe.shape, config) for probe in probes for config in probe.configs)
        return [self._known[pair] for pair in pairs if pair in self._known]

    def _run(self, probes: Sequence[Probe], together: int) -> Iterator[list[Trial]]:
        """A group that takes its worker down is tried again singly, to find the config at fault."""
        suspects = []
        for probe, answer in self._executor.map(self._pieces(probes, together)):
            if not isinstance(answer, Lost):
                yield answer
            elif len(probe.configs) == 1:
                yield [Trial(probe.shape, probe.configs[0], None, None, 0, "failed", LOST + answer.reason)]
            else:
                suspects.append(probe)
        if suspects:
            yield from self._run(suspects, 1)

    def _pieces(self, probes: Sequence[Probe], together: int) -> Iterator[Probe]:
        asked = set()
        for probe in probes:
            fresh = [
                c for c in probe.configs if (p := _pair(probe.shape, c)) not in self._known and p not in asked
            ]
            asked |= {_pair(probe.shape, config) for config in fresh}
            for start in range(0, len(fresh), together):
                if configs := [c for c in fresh[start : start + together] if key(c) not in self._deadly]:
                    yield Probe(probe.shape, configs)

    def _remember(self, trials: Iterable[Trial]) -> None:
        for trial in trials:
            self._known[_pair(trial.shape, trial.config)] = trial
            if (trial.reason or "").startswith(LOST):
                self._deadly.add(key(trial.config))


def _pair(shape: Shape, config: Config) -> tuple[str, str]:
    return key(shape), key(config)
