"""All that the dashboard knows of kernel tuning."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import pandas as pd

from wavescope.store.runs import Run
from wavescope.store.store import Store
from wavescope.tuning.analysis import presets, workload
from wavescope.tuning.analysis.baselines import is_triton_moe, score_baselines
from wavescope.tuning.analysis.head_to_head import HeadToHead
from wavescope.tuning.analysis.landscape import Axis, Cells, Landscape, Plane
from wavescope.tuning.analysis.picking import Pick
from wavescope.tuning.analysis.reading import read_calls, read_config
from wavescope.tuning.analysis.timed import Timed, labelled, trials_view
from wavescope.tuning.importers.options import ImportOptions
from wavescope.tuning.live.effort import EFFORTS
from wavescope.tuning.model.observations import Observations
from wavescope.tuning.model.scoring import Scores, with_a_choice
from wavescope.tuning.moe.report import OTHER_BACKENDS
from wavescope.tuning.run import runs
from wavescope.tuning.run.compare import compared_planes
from wavescope.tuning.run.live_requests import occupancy_request, tune_request
from wavescope.tuning.run.moe_exports import tuned_file_name
from wavescope.tuning.run.requests import import_request
from wavescope.tuning.run.stamps import mismatches
from wavescope.tuning.run.trace_runs import (
    devices_of,
    is_trace_run,
    stored_profile,
    trace_again,
    trace_request,
)
from wavescope.tuning.run.workload_sources import Workload, of_layers, of_preset
from wavescope.tuning.shapes.gpus import known_gpus
from wavescope.tuning.shapes.labels import columns_of, config_label, describe, duration, spelled_out
from wavescope.tuning.shapes.mapping import MAX_SIZE, Config, Shape
from wavescope.tuning.traces import breakdown
from wavescope.tuning.traces.summary import CATEGORIES, COMPUTE, Profile, TraceOptions
from wavescope.tuning.trials import Setup
from wavescope.tuning.tunables.catalog import KERNELS
from wavescope.tuning.workloads import layers, overlay, sources
from wavescope.tuning.workloads.curve import TokenCurve, token_curve

# Starting a run.
__all__ = ["EFFORTS", "KERNELS", "ImportOptions", "import_request", "known_gpus"]
__all__ += ["occupancy_request", "tune_request"]
# Reading one.
__all__ += ["Results", "Setup", "Summary", "held_out_picks", "mismatches", "results", "shape_list", "trials"]
__all__ += ["OTHER_BACKENDS", "MeasuredGain", "tuned_file_name"]
# Exploring its model.
__all__ += ["MAX_SIZE", "Axis", "Landscape", "Plane", "Timed", "compared_planes", "timed"]
__all__ += ["Cells", "Config", "HeadToHead", "Pick", "presets", "read_calls", "read_config", "workload"]
# Profiler traces, and shapes from them or from a model.
__all__ += ["CATEGORIES", "COMPUTE", "Profile", "TraceOptions", "breakdown", "devices_of", "is_trace_run"]
__all__ += ["stored_profile", "trace_again", "trace_request"]
__all__ += ["TokenCurve", "Workload", "layers", "of_layers", "of_preset", "overlay", "sources", "token_curve"]
# Showing values.
__all__ += ["columns_of", "config_label", "describe", "duration", "labelled", "spelled_out", "with_a_choice"]


@dataclass(frozen=True, slots=True)
class MeasuredGain:
    """What `tune --shapes` measured of the picks, against the configs in use."""

    current: str
    speed_up: float
    pick_us: float
    current_us: float
    share_of_time: float
    shapes: Sequence[Mapping[str, Any]]
    noise: float = 0

    def rows(self, dims: Sequence[str]) -> pd.DataFrame:
        rows = pd.DataFrame(self.shapes)
        labels = {name: rows[name].map(config_label) for name in ("pick", "current")}
        rows = rows.assign(
            shape=[describe(shape, dims) for shape in rows["shape"]],
            speed_up=rows["current_us"] / rows["pick_us"],
            **labels,
        )
        return rows[["name", "shape", "weight", "pick", "pick_us", "current", "current_us", "speed_up"]]


@dataclass(frozen=True, slots=True)
class Summary:
    """What a task concluded. A run that has not ended has concluded nothing."""

    shapes: int = 0
    configs: int = 0
    error: float = 0
    held_out: Scores | None = None
    notes: Sequence[str] = ()
    why_not_fitted: str = ""
    measure_next: Mapping[str, Sequence[Shape | Config]] | None = None
    shape: Shape | None = None
    occupancy: Sequence[Mapping[str, Any]] = ()
    """A row for each config compiled at `shape`."""
    tokens: Sequence[Mapping[str, Any]] = ()
    """A row for each token count at which vLLM's kernel was tuned."""
    gain: MeasuredGain | None = None

    @classmethod
    def of(cls, run: Run) -> "Summary":
        known = {f.name: run.summary[f.name] for f in fields(cls) if run.summary.get(f.name)}
        if gain := known.get("gain"):
            known["gain"] = MeasuredGain(
                **{f.name: gain[f.name] for f in fields(MeasuredGain) if f.name in gain}
            )
        return cls(**known)


@dataclass(frozen=True, slots=True)
class Results:
    """What a run stored, but for its timings, which may be millions."""

    setup: Setup
    landscape: Landscape | None
    has_trials: bool
    resources: pd.DataFrame
    baselines: pd.DataFrame

    @property
    def serves_moe(self) -> bool:
        """Whether the model is of the kind of kernel that vLLM's and SGLang's files configure."""
        return bool(self.landscape and is_triton_moe(self.landscape.model))

    def scored_baselines(self) -> pd.DataFrame | None:
        return (
            score_baselines(self.landscape.model, self.baselines)
            if self.landscape and self.serves_moe
            else None
        )


def results(store: Store, run_id: str) -> Results | None:
    if not (setup := runs.find_setup(store, run_id)):
        return None
    model = runs.find_model(store, run_id)
    any_trial = store.query("SELECT 1 FROM tuning_trials WHERE run_id = ? LIMIT 1", run_id)
    resources = runs.stored_resources(store, run_id)
    baselines = runs.stored_rows(store, run_id, "tuning_baselines")
    return Results(setup, Landscape(model) if model else None, len(any_trial) > 0, resources, baselines)


def timed(store: Store, run_id: str) -> Timed:
    return Timed(Observations.of(runs.stored_trials(store, run_id), runs.load_setup(store, run_id).mapping))


def held_out_picks(store: Store, run_id: str) -> pd.DataFrame:
    return labelled(runs.stored_rows(store, run_id, "tuning_holdout"))


def shape_list(store: Store, run_id: str) -> pd.DataFrame:
    """Each timed shape's `key` for `trials`, and its label as `shape`. Those with most configs come first."""
    sql = (
        "SELECT shape AS key FROM tuning_trials WHERE run_id = ? GROUP BY shape ORDER BY count(*) DESC, shape"
    )
    rows, dims = store.query(sql, run_id), runs.load_setup(store, run_id).mapping.dims
    return rows.assign(shape=[describe(json.loads(text), dims) for text in rows["key"]])


def trials(store: Store, run_id: str, shape_key: str | None = None) -> pd.DataFrame:
    """The trials of one shape, or of all, each against its shape's best."""
    sql = "SELECT * FROM tuning_trials WHERE run_id = ? AND shape = coalesce(?, shape)"
    return trials_view(store.query(sql, run_id, shape_key))
