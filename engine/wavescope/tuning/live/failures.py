"""What a run says of the configs that failed or gave wrong output."""

from collections.abc import Sequence

from wavescope.tuning.errors import TuningError
from wavescope.tuning.shapes.labels import describe
from wavescope.tuning.shapes.mapping import COUNTS, VENDOR, key
from wavescope.tuning.trials import Trial


def require_a_result(trials: Sequence[Trial]) -> None:
    ours = [trial for trial in trials if VENDOR not in trial.config]
    if not any(trial.status == "ok" for trial in ours):
        rounding = ". If values differ only by rounding, as with TF32, raise the spec's `tolerance`"
        hint = rounding if ours[0].status == "wrong" else ""
        raise TuningError(f"No config ran correctly. The first, {_example(ours[0])}{hint}")


def failure_notes(trials: Sequence[Trial]) -> list[str]:
    ours = [trial for trial in trials if VENDOR not in trial.config]
    ran = [trial for trial in ours if trial.status == "ok"]
    shapes, configs = {key(trial.shape) for trial in ran}, {key(trial.config) for trial in ran}
    failed = [trial for trial in ours if trial.status == "failed"]
    notes = []
    if wrong := [trial for trial in ours if trial.status == "wrong"]:
        notes.append(
            f"{_configs(wrong)} gave wrong output, and will not be picked. One is {_example(wrong[0])}."
        )
    if nowhere := [trial for trial in failed if key(trial.shape) not in shapes]:
        count = len({key(trial.shape) for trial in nowhere})
        notes.append(
            f"No config ran on {count} of the shapes, so picks say nothing there: {_example(nowhere[0])}."
        )
    failed = [trial for trial in failed if key(trial.shape) in shapes]
    if never := [trial for trial in failed if key(trial.config) not in configs or trial.crashed]:
        notes.append(f"{_configs(never)} did not run, and will not be picked. One is {_example(never[0])}.")
    if partly := [trial for trial in failed if key(trial.config) in configs and not trial.crashed]:
        notes.append(
            f"{_configs(partly)} failed on only some shapes. One is {_example(partly[0])}. Those that "
            "mostly fail are not picked; the others may be, even where they fail. Tune only sizes that all "
            "configs take, or use attach, which passes over what a prune or a static_assert refuses."
        )
    return notes


def _configs(trials: Sequence[Trial]) -> str:
    count = len({key(trial.config) for trial in trials})
    return f"{count} config{'s' * (count > 1)}"


def _example(trial: Trial) -> str:
    shape = describe({name: value for name, value in trial.shape.items() if name != COUNTS})
    return f"{key(trial.config)} at {shape}: {trial.reason}"
