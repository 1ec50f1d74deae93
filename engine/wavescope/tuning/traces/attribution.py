"""Tie each piece of GPU work to the operator and the module that launched it."""

import json
import math
import re
from dataclasses import dataclass

import numpy as np

from wavescope.tuning.shapes.geometry import Flags, Ints
from wavescope.tuning.traces.nesting import NONE, Nesting, look_up, take
from wavescope.tuning.traces.operators import are_sizes, parsed
from wavescope.tuning.traces.recording import MODULE, Labels, Recording, Spans, WorkLabel

_BACKWARD = "autograd::engine::evaluate_function"
_MAX_PATH_CHARS = 400  # a module that calls itself would otherwise take memory by the square of its depth


@dataclass(frozen=True, slots=True)
class Attribution:
    """`operator`, `module`, `launch_label` and `in_graph` have an entry for each piece of work."""

    operators: Spans
    parents: Ints
    """Of each operator."""
    operator: Ints
    module: Ints
    module_paths: list[str]
    launch_label: Ints
    in_graph: Flags
    steps: int
    """The profiler's steps that did any work."""


def attribute(recording: Recording, work: Spans, process: str) -> Attribution:
    """`process` is the GPU's pid. Where ranks were merged into one file, each rank's pids share a prefix."""
    own = np.array([_prefix(pid) == _prefix(process) for pid, _ in recording.threads], bool)
    operators, launches, modules, steps = (
        spans[own[spans["place"]]] if own.any() and not own.all() else spans
        for spans in map(recording.spans, ("operators", "launches", "modules", "steps"))
    )
    nesting = Nesting(operators)
    launch = look_up(launches["id"], work["id"])
    launch_label = take(launches["label"], launch)
    in_graph = np.array([*("GraphLaunch" in label[0] for label in recording.launch_labels), False])[
        launch_label
    ]
    # Older profilers repeat the correlation in place of the operator's id.
    named = look_up(operators["id"], np.where(work["link"] == work["id"], NONE, work["link"]))
    operator = np.where(named == NONE, take(nesting.innermost(launches), launch), named)
    operator[in_graph] = NONE  # what replays a graph says nothing of the kernels in it
    paths = Labels()
    module = take(_modules(recording, modules, operators, launches, paths), launch)
    moments = np.sort(launches["start"][launch[launch != NONE]] if len(work) else operators["start"])
    first, last = (np.searchsorted(moments, at) for at in (steps["start"], steps["start"] + steps["time"]))
    busy_steps = int((last > first).sum())
    return Attribution(
        operators, nesting.parents(), operator, module, list(paths), launch_label, in_graph, busy_steps
    )


def with_launch_grids(recording: Recording, work: Spans, tied: Attribution) -> list[WorkLabel]:
    """The labels of `work`, which is renumbered to match. ROCm records grids with the launch calls."""
    own = list(map(WorkLabel._make, recording.work_labels))
    launches = [*recording.launch_labels, ("", b"", b"")]
    pairs, work["label"] = np.unique(
        work["label"] * np.int64(len(launches)) + tied.launch_label % len(launches), return_inverse=True
    )
    labels = []
    for label, launch in (divmod(pair, len(launches)) for pair in pairs.tolist()):
        name, grid, block = launches[launch]
        if (
            "ExtModuleLaunch" in name
            and are_sizes(threads := parsed(grid))
            and are_sizes(size := parsed(block))
        ):
            # This call alone takes its grid in threads.
            grid = json.dumps([math.ceil(a / b) for a, b in zip(threads, size, strict=False)]).encode()
        labels.append(own[label]._replace(grid=grid, block=block) if grid else own[label])
    return labels


def _prefix(pid: object) -> str:
    return re.sub(r"\d+$", "", str(pid))


def _modules(recording: Recording, modules: Spans, operators: Spans, launches: Spans, paths: Labels) -> Ints:
    """Each launch's module, as its number in `paths`. A backward pass takes that of its forward operator."""
    if not len(modules):
        return np.full(len(launches), NONE)
    nesting = Nesting(modules)
    names = [name.removeprefix(MODULE) for name in recording.module_labels]
    texts = [""] * (len(modules) + 1)
    parents, labels = nesting.parents().tolist(), modules["label"].tolist()
    for index in np.lexsort((-modules["time"], modules["start"])).tolist():
        outer = texts[parents[index]][-_MAX_PATH_CHARS:]
        texts[index] = f"{outer}/{names[labels[index]]}" if outer else names[labels[index]]
    path = np.array([paths[text] for text in texts[:-1]])
    module = nesting.innermost(launches)
    is_backward = np.array([label[0].startswith(_BACKWARD) for label in recording.operator_labels], bool)
    backward = operators[is_backward[operators["label"]]]
    forward = operators[(operators["link"] >= 0) & (Nesting(backward).innermost(operators) == NONE)]
    # Operators that need no gradient show the number too; the last to show it is the one that used it.
    forward = forward[np.argsort(-forward["start"], kind="stable")]
    numbers, last = np.unique(forward["link"], return_index=True)
    origin = look_up(numbers, take(backward["link"], Nesting(backward).innermost(launches)))
    inherited = take(nesting.innermost(forward[last]), origin)
    return take(path, np.where(inherited == NONE, module, inherited))
