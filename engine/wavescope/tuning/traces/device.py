"""Which GPU of a trace to read, and what is known of it."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from wavescope.tuning.shapes.gpus import Gpu, known_gpus, match_gpu, same_gpu
from wavescope.tuning.shapes.labels import duration
from wavescope.tuning.traces.operators import are_sizes, parsed
from wavescope.tuning.traces.recording import Recording, Spans, WorkLabel
from wavescope.tuning.traces.summary import SeveralDevicesError

_LEAST_RATIO = 0.01  # below it, the six decimals of "blocks per SM" cannot give the SM count


@dataclass(frozen=True, slots=True)
class Device:
    name: str = ""
    sm_count: int = 0
    limits: Gpu | None = None
    """What decides how many blocks an SM holds."""
    notes: Sequence[str] = ()


@dataclass(frozen=True, slots=True)
class Chosen:
    work: Spans
    process: str
    index: object
    """Its id in `deviceProperties`."""
    among: list[str]


def choose_device(recording: Recording, wanted: str | None) -> Chosen:
    """A GPU is named by its events' pid: its number, after a prefix where ranks were merged."""
    work = recording.spans("work")
    processes = np.array([str(pid) for pid, _ in recording.gpus], object)
    is_kernel = np.array([label[1] for label in recording.work_labels], bool)[work["label"]]
    active = work[is_kernel] if is_kernel.any() else work
    times: Counter[str] = Counter()
    for place in np.unique(active["place"]):
        times[processes[place]] += active["time"][active["place"] == place].sum()
    among = sorted(times, key=lambda name: (len(name), name))
    wanted = None if wanted is None else wanted.strip().removeprefix("cuda:")
    listed = ", ".join(f"{name} (busy for {duration(times[name])})" for name in among) or "none"
    if wanted is None and len(among) > 1:
        raise SeveralDevicesError(f"The trace has {len(among)} GPUs: {listed}. Choose with --device.", among)
    if wanted is not None and wanted not in among:
        raise SeveralDevicesError(f"No work ran on device {wanted}. The trace's GPUs: {listed}.", among)
    if not among:
        return Chosen(work, "", None, among)
    process = wanted or among[0]
    index = next(pid if device is None else device for pid, device in recording.gpus if str(pid) == process)
    own = (processes == process)[work["place"]]
    return Chosen(work if own.all() else work[own], process, index, among)


def device_of(
    facts: dict[str, Any], index: object, labels: Sequence[WorkLabel], gpu: str | None, sms: int | None
) -> Device:
    """`gpu` and `sms` are what the user said, and overrule the trace."""
    listed = facts.get("deviceProperties")
    every = [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []
    stated = next((each for each in every if str(each.get("id")) == str(index)), {})
    numbers = {name: value for name, value in stated.items() if are_sizes([value], 0)}
    recorded_name, recorded_sms = str(stated.get("name", "")), numbers.get("numSms") or _sm_count(labels)
    name = gpu or recorded_name
    known, notes = match_gpu(name), []
    sm_count = sms or recorded_sms or (known.sm_count if known else 0)
    if gpu and recorded_name and not same_gpu(gpu, recorded_name):
        notes.append(f"The trace names its GPU {recorded_name}; --gpu {gpu} was used instead.")
    if sms and recorded_sms and sms != recorded_sms:
        notes.append(f"The trace shows {recorded_sms} SMs; --sms {sms} was used instead.")
    elif gpu and known and known.sm_count != sm_count:
        notes.append(f"{known.name} has {known.sm_count} SMs, but {sm_count} were used, as in this trace.")
    limits = _limits(numbers, known)
    if not stated and not known:
        count = f"Its {sm_count} SMs follow from the kernels' blocks per SM. " * bool(sm_count and not sms)
        notes.append(
            f"The trace has no deviceProperties. {count}Name the GPU with --gpu, or keep that key of the "
            "file that the profiler writes."
        )
    if not limits and any(label.registers is not None for label in labels):
        waves = "a wave counts as one block an SM" if sm_count else "waves are not known; --sms gives them"
        notes.append(f"Without the GPU's limits, resident blocks are not known, and {waves}.")
    return Device(name, sm_count, limits, notes)


def _sm_count(labels: Sequence[WorkLabel]) -> int:
    """The profiler records each grid divided by the SM count."""
    counts = Counter(
        round(math.prod(grid) / label.blocks_over_sms)
        for label in labels
        if (label.blocks_over_sms or 0) > _LEAST_RATIO and label.blocks_over_sms
        if (grid := parsed(label.grid)) and are_sizes(grid)
    )
    return next((count for count, _ in counts.most_common(1) if are_sizes([count])), 0)


def _limits(numbers: dict[str, int], known: Gpu | None) -> Gpu | None:
    """The trace's own figures, completed from a GPU of the same architecture."""
    arch = f"sm_{numbers.get('computeMajor')}{numbers.get('computeMinor')}"
    if numbers.get("warpSize", 32) != 32:  # AMD reuses these keys for its own version numbers
        return known
    shared, threads = numbers.get("sharedMemPerMultiprocessor"), numbers.get("maxThreadsPerMultiprocessor")
    base = next((gpu for gpu in known_gpus() if gpu.arch == arch), known)
    if not (shared and threads):
        return base
    base = base or Gpu("", arch, 0, shared, shared, 0)
    return replace(
        base,
        shared_bytes_per_sm=shared,
        shared_bytes_per_block=numbers.get("sharedMemPerBlockOptin") or shared,
        warps_per_sm=threads // base.warp_size,
        registers_per_sm=numbers.get("regsPerMultiprocessor") or base.registers_per_sm,
    )
