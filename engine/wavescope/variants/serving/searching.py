"""From a workload to a handle: capture each kind of call that it makes, and search it."""

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import nn

from wavescope.variants import mix
from wavescope.variants.capture.samples import Captured
from wavescope.variants.errors import CaptureError, SearchError, TrainingError
from wavescope.variants.progress import Show
from wavescope.variants.runtime.dispatcher import Dispatcher, binder_for
from wavescope.variants.runtime.fallback import warn
from wavescope.variants.search.planning import Result, find
from wavescope.variants.search.searcher import Observer
from wavescope.variants.serving.family import Kind
from wavescope.variants.serving.handle import Handle, Served, undo_earlier
from wavescope.variants.serving.loading import shared_cap
from wavescope.variants.serving.recording import MAX_KINDS, Recorded, modules_of, record
from wavescope.variants.settings import Settings

CAPTURE_SHARE = 0.2  # of a progress bar
_MAX_CAPTURES = 64
_LATE = 1.2  # of the budget
_MIN_BUDGET_S = 0.01
# A search runs each of its examples about ten times, whatever its budget.
_USUAL_BUDGET_S, _EXAMPLES_A_BUDGET, _MIN_EXAMPLE_S = 12, 50, 0.03

Finder = Callable[[Captured, Settings], Result]


@dataclass(frozen=True)
class Searched:
    label: str
    captured: Captured
    result: Result

    def warnings(self) -> list[str]:
        # Examples that one capture cannot serve have gone on to another.
        found = replace(self.result, unserved=[]).warnings({})
        return [f"{self.label}: {warning}" for warning in found]


@dataclass(frozen=True)
class _Candidate:
    recorded: Recorded
    kind: Kind
    captured: Captured

    @property
    def label(self) -> str:
        return f"{self.recorded.name} {self.kind.label}".strip()


class _Shown(Observer):
    def __init__(self, show: Show) -> None:
        self._show = show

    def advanced(self, share: float, message: str) -> None:
        late = ", past the budget: one variant of each subgraph must be tried and checked"
        self._show(share, message + late * (share > _LATE))


def finder(show: Show) -> Finder:
    """A search that shows its progress."""
    return lambda captured, settings: find(captured, settings, _Shown(show))


def search_calls(
    target: Any,
    workload: Callable[[], Any],
    settings: Settings,
    search: Finder,
    strict: bool = False,
    begin: Callable[[float, float, str], None] = lambda *_: None,
) -> tuple[Handle, list[Searched]]:
    """Accelerate `target`. The searches come dearest first.

    `begin` is told of each stage: where it starts and stops, as shares of the whole, and its name.
    """
    settings.require_named_pins()
    modules = modules_of(target)
    undo_earlier(modules.values())
    begin(0, 0, "Running the workload")
    waiting = _captures(modules, record(modules, workload), begin)
    kinds: list[Served] = []
    searches = []
    for candidate, own_settings in _shared_out(waiting, settings, begin):
        example_s = (own_settings.budget_s or _USUAL_BUDGET_S) / _EXAMPLES_A_BUDGET
        recorded = candidate.recorded
        captured = candidate.kind.for_search(candidate.captured, max(example_s, _MIN_EXAMPLE_S))
        result = search(captured, own_settings)
        dispatcher = result.module._dispatcher
        if kinds:
            dispatcher = Dispatcher(
                captured, result.plan, binder_for(result.plan, kinds[0].dispatcher.binder)
            )
        kinds.append(Served(recorded.path, recorded.original, recorded.family, candidate.kind, dispatcher))
        searches.append(Searched(candidate.label, captured, result))
    return Handle(kinds, strict), searches


def _captures(
    modules: Mapping[str, nn.Module], waiting: list[Recorded], begin: Callable[[float, float, str], None]
) -> list[_Candidate]:
    """Dearest first. Where a module cannot be captured, its parts are."""
    if not waiting:
        raise SearchError(
            "The workload called none of the object's modules. It must use that same object, in this process."
        )
    found: list[_Candidate] = []
    failures: dict[str, CaptureError] = {}
    explained: set[nn.Module] = set()  # parts of a module whose failure is told, which theirs would repeat
    while waiting and len(found) < _MAX_CAPTURES:
        waiting.sort(key=lambda recorded: recorded.seconds)
        recorded = waiting.pop()
        begin(CAPTURE_SHARE / 4, CAPTURE_SHARE, f"Capturing {recorded.name}")
        try:
            found.append(candidate := _capture(recorded))
        except TrainingError:
            raise
        except CaptureError as error:
            if recorded.original.module not in explained:
                failures.setdefault(recorded.name, error)
            explained.update(list(recorded.original.module.modules())[1:])
            waiting += _parts(modules, recorded)
            continue
        calls = candidate.kind.left_over(candidate.captured)
        if calls and sum(other.recorded.path == recorded.path for other in found) < MAX_KINDS:
            share = len(calls) / len(recorded.calls)
            waiting.append(replace(recorded, calls=calls, seconds=share * recorded.seconds))
    if not found:
        name, cause = next(iter(failures.items()))
        raise CaptureError(f"Nothing can be accelerated. {name}: {cause}") from cause
    for name, cause in failures.items():
        warn(f"{name} runs as it is, and only its parts are accelerated. {cause}")
    if waiting:
        warn(
            f"Only the {_MAX_CAPTURES} dearest kinds of call are accelerated, of {len(found) + len(waiting)}."
        )
    return sorted(found, key=lambda candidate: -candidate.recorded.seconds)


def _capture(recorded: Recorded) -> _Candidate:
    if recorded.refusal:
        raise CaptureError(recorded.refusal)
    kind = recorded.family.kind(recorded.original, recorded.calls)
    return _Candidate(recorded, kind, kind.capture())


def _parts(modules: Mapping[str, nn.Module], whole: Recorded) -> list[Recorded]:
    """The calls that a module's own calls make."""
    inside = set(whole.original.module.modules()) - {whole.original.module}

    @torch.no_grad()
    def replay() -> None:
        for args, kwargs in map(whole.family.keep, whole.calls):
            whole.original(*args, **kwargs)

    parts = record({path: module for path, module in modules.items() if module in inside}, replay)
    return [replace(part, seconds=part.seconds * whole.count / len(whole.calls)) for part in parts]


def _shared_out(
    candidates: list[_Candidate], settings: Settings, begin: Callable[[float, float, str], None]
) -> Iterator[tuple[_Candidate, Settings]]:
    """Each with its share of the time that is left, of the memory and of the error."""
    weights = [candidate.recorded.seconds**0.5 for candidate in candidates]
    caps = shared_cap([candidate.captured for candidate in candidates], settings)
    # One module's output may feed another, as an encoder's does, and their errors then add in squares.
    parts = {
        c.recorded.path for c in candidates if any(mix.layers(g.graph) for g in c.captured.program.classes)
    }
    max_error = settings.max_error and settings.max_error / max(1, len(parts)) ** 0.5
    start = time.perf_counter()
    for index, candidate in enumerate(candidates):
        done, now = (
            CAPTURE_SHARE + (1 - CAPTURE_SHARE) * sum(weights[:n]) / sum(weights) for n in (index, index + 1)
        )
        begin(done, now, f"Searching {candidate.label}")
        budget_s = settings.budget_s
        if budget_s is not None:
            left_s = budget_s - (time.perf_counter() - start)
            budget_s = max(_MIN_BUDGET_S, left_s * weights[index] / sum(weights[index:]))
        yield candidate, replace(settings, budget_s=budget_s, max_weight_mb=caps[index], max_error=max_error)
