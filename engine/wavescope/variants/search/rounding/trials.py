"""The calls on which precisions are chosen, and the other calls on which the result is checked."""

import contextlib
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy import stats
from torch import Tensor

from wavescope.kernels.timing import timed
from wavescope.variants import accuracy
from wavescope.variants.accuracy import LOGITS, Accuracy, Outputs
from wavescope.variants.capture.samples import Captured, Run
from wavescope.variants.capture.structure import named_leaves, unflatten
from wavescope.variants.errors import SearchError

HEADROOM = 1.18  # over the worst call: the precisions suit the calls that chose them better than others
_FEW_ROWS = 32  # of output, over all the calls of a check
_PASSAGE_ROWS, _DEVIATIONS = 32, 2
_MIN_CALLS = 3  # of each kind, however little time there is
_MIN_VALUES, _MAX_VALUES = 24, 4096  # looked at, to tell noise from data
_SIGNIFICANCE = 1e-4
_MIN_VOCABULARY = 50

_Trial = Callable[[Run], Outputs]


class Trials:
    """Each call is compared with `exact`. One pass over either set of calls takes about `seconds`."""

    def __init__(self, captured: Captured, exact: Run, seconds: float) -> None:
        self._captured = captured
        if captured.episodes:
            texts = [[x for x in call if not x.is_floating_point()] for call in captured.probes]  # not caches
            probes, spare = _split(texts)
            episodes = [captured.episodes[index] for index in spare or probes]
            calls = [captured.probes[index] for index in probes]
            checks: list[_Trial] = [lambda run, play=play: {LOGITS: play(run)[0]} for play in episodes]  # type: ignore[misc]
        else:
            examples = sorted(captured.examples, key=lambda call: sum(x.numel() for x in call))
            chosen, spare = _split(examples, captured.held_out)
            calls = [examples[index] for index in chosen]
            others = [[*examples, *captured.held_out][index] for index in spare]
            checks = [partial(self._call, call) for call in others or calls]
        self.held_out = bool(spare)
        choices = _affordable([partial(self._call, call) for call in calls], exact, seconds)
        self.calls = [calls[index] for index in choices]
        self.call_seconds = [taken_s for _, taken_s in choices.values()]
        self.expected = [outputs for outputs, _ in choices.values()]
        self._checks = [
            (checks[index], found[0]) for index, found in _affordable(checks, exact, seconds).items()
        ]
        if not any(self.expected) or not self._checks:
            raise SearchError(
                "max_error bounds the error of floating-point results, and this model returns none. "
                "Optimise the part that gives the scores."
            )
        self._random = looks_random(texts if captured.episodes else [*calls, *others])

    def outputs(self, results: Sequence[Any]) -> Outputs:
        """Those of a call's results that the bound is about."""
        if self._captured.episodes:
            return {LOGITS: results[0]}
        named = named_leaves({"output": unflatten(results, self._captured.program.results)}).items()
        return accuracy.counted({k: x for k, x in named if isinstance(x, Tensor) and x.is_floating_point()})

    def _call(self, tensors: list[Tensor], run: Run) -> Outputs:
        return self.outputs(run(tensors))

    def error(self, run: Run) -> float:
        """What a new call is unlikely to exceed, judging by the calls that the choice may use.

        A language model's error varies by half from passage to passage, and an encoder's hardly at all. So
        the margin follows the scatter between runs of rows.
        """
        worst = 0.0
        passages: dict[str, list[float]] = defaultdict(list)
        for call, expected in zip(self.calls, self.expected, strict=True):
            found = self._call(call, run)
            worst = max(worst, *accuracy.errors(found, expected))
            for name in expected if worst < math.inf else ():
                pairs = zip(_passages(found[name]), _passages(expected[name]), strict=True)
                passages[name] += [accuracy.relative_error(*pair) for pair in pairs if pair[1].any()]
        likely = [np.mean(x) + _DEVIATIONS * np.std(x, ddof=1) for x in passages.values() if len(x) > 1]
        return float(np.nan_to_num(max([HEADROOM * worst, *likely]), nan=math.inf, posinf=math.inf))

    def check(self, run: Run) -> Accuracy:
        found = [trial(run) for trial, _ in self._checks]
        return accuracy.measure(found, [expected for _, expected in self._checks], self._caveat())

    def _caveat(self) -> str | None:
        rows = sum(max(math.prod(x.shape[:-1]) for x in outputs.values()) for _, outputs in self._checks)
        more = "generations of different prompts" if self._captured.episodes else "calls on different inputs"
        if self._random:
            return "The examples look random, so the check of the error means little. Use real inputs."
        if not self.held_out:
            return (
                "No call could be held out, so the error was checked on the calls that chose the precisions, "
                f"and the check means little. Give several {more}."
            )
        if rows < _FEW_ROWS:
            return (
                f"The error was checked on only {rows} rows of output, which means little. Give more {more}."
            )
        return None


def _passages(output: Tensor) -> Sequence[Tensor]:
    rows = output.reshape(-1, output.shape[-1]) if 1 < output.dim() < 4 else output.reshape(1, -1)
    return rows.tensor_split(max(1, len(rows) // _PASSAGE_ROWS))


def _split(calls: Sequence[list[Tensor]], extra: Sequence[list[Tensor]] = ()) -> tuple[list[int], list[int]]:
    """The places of the calls to choose on, and of those to hold out, among `calls` and then `extra`.

    Without `extra`, every other call is held out. One that repeats the start of a chosen call never is.
    """
    every = [*calls, *extra]
    chosen = list(range(0, len(calls), 1 if extra else 2))
    spare = [
        index
        for index in range(len(every))
        if index not in chosen and not any(_start_alike(every[index], calls[other]) for other in chosen)
    ]
    return [index for index in range(len(calls)) if index not in spare], spare


def _start_alike(left: Sequence[Tensor], right: Sequence[Tensor]) -> bool:
    """Whether the calls agree wherever both have an element."""
    corners = [tuple(map(slice, map(min, x.shape, y.shape))) for x, y in zip(left, right, strict=True)]
    return all(torch.equal(x[part], y[part]) for x, y, part in zip(left, right, corners, strict=True))


def _affordable(trials: Sequence[_Trial], exact: Run, seconds: float) -> dict[int, tuple[Outputs, float]]:
    """The exact outputs and the seconds of those that fit in the time, by their places."""
    found: dict[int, tuple[Outputs, float]] = {}
    for index, trial in enumerate(trials):
        if len(found) < _MIN_CALLS or sum(taken_s for _, taken_s in found.values()) < seconds:
            with contextlib.suppress(RuntimeError, IndexError):  # the graph does not serve this call
                taken_us, outputs = timed(trial, exact)
                found[index] = outputs, taken_us / 1e6
    return found


def looks_random(calls: Sequence[Sequence[Tensor]]) -> bool:
    """Whether some input cannot be told from `randn`, `rand` or `randint`, or no input varies at all."""
    pooled = [torch.cat([x.flatten()[:_MAX_VALUES] for x in inputs]) for inputs in zip(*calls, strict=True)]
    varied = [x for x in pooled if x.numel() and not x.is_complex() and bool((x != x[0]).any())]
    return not varied or any(map(_is_noise, varied))


def _is_noise(x: Tensor) -> bool:
    values = x.double().numpy()
    if not x.is_floating_point():
        counts_up = (values[1:] == values[:-1] + 1).mean() > 0.5  # positions
        if counts_up or values.max() < _MIN_VOCABULARY:
            return False
    if len(values) < _MIN_VALUES or not x.isfinite().all():
        return False
    shapes = [stats.uniform(min(values.min(), 0), values.max() - min(values.min(), 0))]
    shapes += [stats.norm(values.mean(), values.std())] * x.is_floating_point()
    related = abs(stats.spearmanr(values[1:], values[:-1]).statistic) > 4 / math.sqrt(len(values))
    return not related and any(stats.kstest(values, shape.cdf).pvalue > _SIGNIFICANCE for shape in shapes)
