"""A trace's or a model's shapes, as calls of the kernel at hand."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from wavescope.errors import LimitError
from wavescope.files.archives import unzip
from wavescope.files.temporary import temporary_folder
from wavescope.tuning.analysis.presets import DEFAULT_TOKENS
from wavescope.tuning.analysis.workload import MAX_CALLS, Call
from wavescope.tuning.errors import TuningError
from wavescope.tuning.model.model import Model
from wavescope.tuning.shapes.gpus import same_gpu
from wavescope.tuning.shapes.mapping import BUILT_IN, KernelMapping, Shape, checked_size
from wavescope.tuning.traces.files import choose_rank, is_trace, is_zip, traces_in
from wavescope.tuning.traces.names import uses_tensor_cores
from wavescope.tuning.traces.summary import SHAPE_COLUMNS, Profile, TraceOptions
from wavescope.tuning.trials import Setup
from wavescope.tuning.workloads.layers import Layer, Layers

__all__ = ["calls_of", "is_trace", "mismatches", "read_trace", "trace_layers"]
TF32 = "tf32"
"""The dtype, in timings, of float32 products on tensor cores."""


def read_trace(path: Path, options: TraceOptions) -> Layers:
    """From a file, a folder of ranks or a zip of them."""
    from wavescope.tuning.traces.profile import read_profile

    with temporary_folder() as folder:
        files = unzip(path, folder) if path.is_file() and is_zip(path) else [path]
        return trace_layers(read_profile(choose_rank(traces_in(files), options.rank), options))


def trace_layers(profile: Profile) -> Layers:
    """Its matrix products, longest first, weighted by their calls."""
    totals, gemms = profile.totals, profile.gemms
    notes = ["The trace is cut off, so its weights are too low."] * totals.cut_off
    if totals.kernels and (elsewhere := int(gemms["calls"][gemms["time_us"].isna()].sum())):
        notes.append(f"Products that ran no kernel on this GPU are left out: {elsewhere:,}.")
        gemms = gemms[gemms["time_us"].notna()]
    if gemms.empty:
        how = " ".join(note for note in totals.notes if "record_shapes" in note or "CUDA graphs" in note)
        raise TuningError(f"The trace has no matrix product with recorded sizes. {how}".strip())
    rounded = (gemms["dtype"] == "float32") & gemms["kernel"].map(uses_tensor_cores)
    groups = gemms.assign(dtype=gemms["dtype"].mask(rounded, TF32)).groupby(list(SHAPE_COLUMNS), sort=False)
    sums = groups.agg(calls=("calls", "sum"), us=("time_us", "sum"), name=("operator", "first")).reset_index()
    layers = []
    for row in sums.sort_values("us", ascending=False, kind="stable").to_dict("records"):
        sizes = {dim: int(row[dim]) for dim in BUILT_IN["gemm"].dims}
        shape = sizes | {key: row[key] for key in ("dtype", "layout") if row[key]}
        measured_us = row["us"] / row["calls"] if totals.kernels else None
        name = f"{row['name']} {'×'.join(str(sizes[dim]) for dim in 'mnk')}".removeprefix("aten::")
        layers.append(Layer("gemm", name, shape, "", int(row["calls"]), measured_us))
    return Layers(layers, notes, totals.device if totals.kernels else None, totals.sm_count)


def calls_of(
    source: Layers,
    mapping: KernelMapping,
    specializations: Sequence[Shape],
    tokens: Sequence[int] = DEFAULT_TOKENS,
) -> tuple[list[Call], list[str]]:
    """One pass at each token count, and notes. Only keys that the `specializations` have are kept."""
    dims = {dim.lower(): dim for dim in mapping.dims}
    needed = {dim.lower() for dim in mapping.required_dims}
    kinds = [
        name for name, own in BUILT_IN.items() if {*own.required_dims} <= {*dims} and needed <= {*own.dims}
    ]
    fitting = [layer for layer in source.layers if kinds and layer.kernel == kinds[-1]]
    layers = [layer for layer in fitting if "batch" in dims or layer.shape.get("batch", 1) == 1]
    if not layers:
        found = " and ".join(dict.fromkeys(layer.kernel for layer in source.layers)) or "no kernel"
        raise TuningError(
            f"These shapes are of {found}. None fits {mapping.name}, of sizes {', '.join(mapping.dims)}."
        )
    notes = list(source.notes)
    if batched := len(fitting) - len(layers):
        notes.append(f"This kernel has no batch, so batched shapes are left out: {batched:,}.")
    if others := {layer.kernel for layer in source.layers} - {kinds[-1]}:
        notes.append(f"Only the {kinds[-1]} shapes are counted, not those of {' and '.join(sorted(others))}.")
    if TF32 in dtypes_of(source) and TF32 not in (timed := timed_dtypes(specializations)) and timed:
        notes.append("TF32 products count as float32, which is far slower where it uses no tensor cores.")
        layers = [_as_float32(layer) for layer in layers]
    names = dims | {key: key for each in specializations for key in each}
    calls = []
    for count in tokens if source.take_tokens else [1]:
        for layer in layers:
            shape = dict(layer.shape)
            if dim := layer.token_dim:
                shape[dim] *= checked_size("tokens", count)
            name = f"{layer.name}, {count:,} tokens" if source.take_tokens else layer.name
            own = {names[key]: value for key, value in shape.items() if key in names}
            calls.append(Call(own, layer.count, name, measured_us=layer.measured_us))
    if len(calls) > MAX_CALLS:
        raise LimitError(f"These are {len(calls):,} shapes; the limit is {MAX_CALLS:,}.")
    return calls, notes


def _as_float32(layer: Layer) -> Layer:
    return (
        replace(layer, shape={**layer.shape, "dtype": "float32"})
        if layer.shape.get("dtype") == TF32
        else layer
    )


def dtypes_of(source: Layers) -> list[str]:
    return timed_dtypes([layer.shape for layer in source.layers])


def timed_dtypes(specializations: Sequence[Shape]) -> list[str]:
    return list(dict.fromkeys(str(each["dtype"]) for each in specializations if "dtype" in each))


def other_device(source: Layers, setup: Setup) -> str | None:
    if source.device is None:
        return None
    if not source.device:
        return f"The trace does not name its GPU, and the predictions are for {setup.device}. --gpu names it."
    counts = source.sm_count, setup.sm_count
    if same_gpu(source.device, setup.device) and (counts[0] == counts[1] or not all(counts)):
        return None
    return (
        f"The trace was measured on {source.device} ({counts[0] or '?'} SMs), and the predictions are for "
        f"{setup.device} ({counts[1] or '?'} SMs)."
    )


def mismatches(source: Layers, model: Model, setup: Setup) -> Iterator[str]:
    """Each way in which the predictions are for something else than the source ran."""
    if device := other_device(source, setup):
        yield device
    timed, used = timed_dtypes(model.specializations), dtypes_of(source)
    if other := [dtype for dtype in used if dtype not in timed and (dtype != TF32 or "float32" not in timed)]:
        stated = (
            f"timed only {', '.join(timed)}, whose times stand in" if timed else "does not state its dtype"
        )
        yield f"The shapes in {', '.join(other)} were not timed in that dtype: the run {stated}."
    if not used and source.take_tokens:
        assumed = f", so {timed[0]} is assumed" if timed else ""
        yield f"The model's config states no dtype{assumed}. --dtype sets it."
