"""What the SOURCE of `workload` or `tune --shapes` names: a table, a preset, a profiler trace or a model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from wavescope.files.tables import read_text
from wavescope.store.store import RunError, Store
from wavescope.tuning.analysis import presets
from wavescope.tuning.analysis.reading import read_calls
from wavescope.tuning.analysis.workload import Call
from wavescope.tuning.errors import TuningError
from wavescope.tuning.live.orders import LoadedKernel
from wavescope.tuning.live.recorded import Recorded, recorded_calls
from wavescope.tuning.model.model import Model
from wavescope.tuning.run.trace_runs import is_trace_run, stored_profile
from wavescope.tuning.shapes.gpus import same_gpu
from wavescope.tuning.traces.files import traces_in
from wavescope.tuning.traces.summary import TraceOptions
from wavescope.tuning.trials import Setup
from wavescope.tuning.workloads import layers, sources
from wavescope.tuning.workloads.choices import SourceChoices

_FILES = (".csv", ".tsv", ".txt", ".json", ".gz", ".zst", ".zip")


@dataclass(frozen=True, slots=True)
class Workload:
    calls: Sequence[Call]
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()
    calls_at: Callable[[Sequence[int]], Sequence[Call]] | None = None
    """Where the shapes follow from a token count."""
    most_tokens: int = 0


def of_preset(name: str, model: Model, tokens: Sequence[int]) -> Workload:
    return Workload(
        presets.preset(name, model, tokens), (), (), partial(presets.preset, name, model), max(tokens)
    )


def of_layers(source: layers.Layers, model: Model, setup: Setup, tokens: Sequence[int]) -> Workload:
    at = partial(sources.calls_of, source, model.mapping, model.specializations)
    warnings = list(sources.mismatches(source, model, setup))
    calls_at = (lambda counts: at(counts)[0]) if source.take_tokens else None
    return Workload(*at(tokens), warnings, calls_at, max(tokens))


def named_workload(store: Store, source: str, model: Model, setup: Setup, asked: SourceChoices) -> Workload:
    path, tokens = Path(source), asked.tokens or presets.DEFAULT_TOKENS
    if layers.is_model(source):
        asked.allow("tokens", "tp", "dtype")
        found = layers.read_layers(layers.config_file(source), asked.tp or 1, asked.dtype)
    elif traces_in([path]):
        asked.allow("rank", "device", "gpu")
        found = sources.read_trace(path, TraceOptions(asked.rank, asked.device, asked.gpu))
    elif path.is_file() and path.name == layers.CONFIG:
        raise TuningError(f"To read a model's config, write hf:{source}.")
    elif (
        not path.is_file()
        and source.lower() not in presets.preset_names(model.mapping)
        and (run_id := _trace_run(store, source))
    ):
        asked.allow()
        found = sources.trace_layers(stored_profile(store, run_id))
    elif path.is_file() or path.suffix.lower() in _FILES:
        # --tokens was always passed over here, and scripts may give it.
        asked.allow("decimal", "tokens")
        return Workload(read_calls(read_text(path), path.name, model, decimal=asked.decimal))
    else:
        asked.allow("tokens")
        return of_preset(source, model, tokens)
    return of_layers(found, model, setup, tokens)


def recorded_from(path: Path, kernel: LoadedKernel, params: Mapping[str, Any], seed: int) -> Recorded:
    """`tune --shapes` on a trace or a config. A setting such as `dtype=float32` overrules what they say."""
    asked = params["shapes_from"]
    if asked["kind"] == "model":
        found = layers.read_layers(path, asked["tp"] or 1)
    else:
        found = sources.read_trace(path, TraceOptions(asked["rank"], asked["device"]))
    tokens = asked["tokens"] or presets.DEFAULT_TOKENS
    calls, notes = sources.calls_of(found, kernel.mapping, kernel.specializations, tokens)
    settings = {name.strip().lower() for name in params["settings"]}
    for name, values in kernel.space.specializations.items():
        stated = dict.fromkeys(call.shape[name] for call in calls if name in call.shape)
        if name.lower() in settings:
            calls = [
                replace(call, shape={k: v for k, v in call.shape.items() if k != name}) for call in calls
            ]
            if stated and stated.keys() != set(values):
                notes.append(f"{name} is as you set it; in {path.name} it is {', '.join(map(str, stated))}.")
        elif not stated:
            notes.append(f"{path.name} states no {name}, so it is {' and '.join(map(str, values))}.")
        elif barred := [each for each in stated if each not in kernel.space.allowed.get(name, stated)]:
            calls = [call for call in calls if call.shape.get(name) not in barred]
            problem = f"This kernel does not run {name} {', '.join(map(str, barred))} on {kernel.device.name}"
            if not calls:
                raise TuningError(f"{problem}. To tune these sizes anyway, add {name}={values[0]}.")
            notes.append(f"{problem}: those shapes are left out.")
    if found.device and not same_gpu(found.device, kernel.device.name):
        notes.append(f"The trace is of {found.device}; its shapes are timed on {kernel.device.name}.")
    recorded = recorded_calls(calls, path.name, kernel, params.get("current"), seed)
    return replace(recorded, notes=[*notes, *recorded.notes])


def _trace_run(store: Store, reference: str) -> str | None:
    try:
        run = store.run(reference)
    except RunError:
        return None
    return run.id if is_trace_run(run) else None
