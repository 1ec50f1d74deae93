"""The `tune-moe` job."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import count
from typing import Any

from wavescope.executor import Executor, Worker
from wavescope.jobs.executors.choose import open_executor
from wavescope.jobs.job import Job, Outcome
from wavescope.tuning.errors import TuningError
from wavescope.tuning.live.dispatcher import Dispatcher
from wavescope.tuning.live.effort import effort_named
from wavescope.tuning.live.orders import LoadedKernel, TimingOrder
from wavescope.tuning.moe import report
from wavescope.tuning.moe.candidates import Candidates
from wavescope.tuning.moe.entries import TOKEN_COUNTS
from wavescope.tuning.moe.layer import Layer, Serving
from wavescope.tuning.moe.orders import CHECKED_VERSION, MoeTarget
from wavescope.tuning.moe.search import FINAL_ROUNDS, Baselines, Choice, final, search
from wavescope.tuning.run import runs
from wavescope.tuning.run.live_tasks import begin_live, known_trials
from wavescope.tuning.run.moe_requests import CONFIG, TASK, checked_layer
from wavescope.tuning.shapes.labels import config_label
from wavescope.tuning.shapes.mapping import Config
from wavescope.tuning.trials import Trial, trials_table
from wavescope.verdicts import judge_speed_up


def tune_moe(job: Job) -> Outcome:
    params, layer = job.params, checked_layer(job.input(CONFIG), job.params)
    counts, effort = sorted({*TOKEN_COUNTS, *params["tokens"]}), effort_named(params["effort"])
    target = MoeTarget(TASK, params["device"], effort, layer=layer, counts=counts, seed=job.seed)
    job.progress(0, 0, "Loading vLLM")
    with open_executor(
        partial(_worker, target),
        timeout_s=params["timeout_s"],
        ray=params["ray"],
        gpu=target.device == "cuda",
    ) as executor:
        facts, kernel = executor.facts, LoadedKernel.of(executor.facts)
        begin_live(job, kernel, "measured")
        baselines = dict(zip(counts, facts["baselines"], strict=True))
        timed = {m: baselines[m] for m in params["tokens"]}
        winners = _search(job, executor, Candidates(layer, counts, kernel.device.gpu), timed, effort.wide)
        choices = _final(job, executor, winners, timed)
    trials = known_trials(job)
    if not choices:
        raise TuningError(
            f"No config ran correctly. The first, {config_label(trials[0].config)}: "
            f"{trials[0].reason or 'it failed when timed again'}. {_version_note(kernel) or ''}".rstrip()
        )
    rows = report.result_rows(choices, on_gpu=kernel.device.gpu is not None)
    speed_up = report.mean_speed_up(rows)
    summary = {**runs.finish(job).summary, "layer": layer.describe(), "speed_up": speed_up, "tokens": rows}
    summary |= {"file_name": facts["file_name"], "entries": report.file_entries(choices, baselines)}
    summary["serve_options"] = report.serve_options(layer, Serving(**params["serving"]))
    summary["notes"] = _notes(
        layer, kernel, facts, trials, sorted(timed.keys() - {c.tokens for c in choices})
    )
    return Outcome(_headline(kernel, summary), summary)


def _worker(target: MoeTarget) -> Worker[Any, Any]:
    from wavescope.tuning.moe.worker import MoeWorker  # only the worker's process imports vLLM

    return MoeWorker(target)


def _search(
    job: Job, executor: Executor[Any, Any], candidates: Candidates, baselines: Baselines, wide: bool
) -> dict[int, Config]:
    """How many rounds it takes is not known, so progress counts towards the end of this one."""
    asked = 0
    dispatcher = Dispatcher(
        executor,
        interleave=False,
        known=known_trials(job),
        save=lambda trials: job.append(tuning_trials=trials_table(trials)),
        report=lambda done, stage: job.progress(min(done, asked), asked, stage),
    )

    def measure(stage: str, orders: Sequence[TimingOrder]) -> list[Trial]:
        nonlocal asked
        asked += sum(len(order.configs) for order in orders)
        return dispatcher.measure(stage, orders)

    return search(candidates, baselines, wide, measure)


def _final(
    job: Job, executor: Executor[Any, Any], winners: Mapping[int, Config], baselines: Baselines
) -> list[Choice]:
    rounds, crashes = count(), [trial for trial in known_trials(job) if trial.crashed]

    def measure_anew(stage: str, orders: Sequence[TimingOrder]) -> list[Trial]:
        job.progress(next(rounds), FINAL_ROUNDS * len(winners), stage)
        return Dispatcher(executor, interleave=False, known=crashes).measure(stage, orders)

    return final(winners, baselines, measure_anew)


def _headline(kernel: LoadedKernel, summary: Mapping[str, Any]) -> str:
    if kernel.device.gpu is None:
        return f"{summary['configs']} configs tried in Triton's interpreter, which gives no GPU timings"
    if summary["speed_up"] is None:
        return "Tuned, with no gain to state: vLLM's current configs did not run"
    if judge_speed_up(summary["speed_up"]) == "within noise":
        return "No gain beyond noise over vLLM's current configs for its Triton MoE kernel"
    return f"vLLM's Triton MoE kernel runs {summary['speed_up']:.2f}× as fast as with its current configs"


def _notes(
    layer: Layer,
    kernel: LoadedKernel,
    facts: Mapping[str, Any],
    trials: Sequence[Trial],
    failed: Sequence[int],
) -> list[str]:
    notes = [_version_note(kernel)]
    if failed:
        reason = next((t.reason for t in trials if t.shape["m"] == failed[0] and t.reason), "it failed later")
        sizes = ", ".join(map(str, failed))
        notes.append(f"No config ran at {sizes} tokens ({reason}), so the file keeps vLLM's own there.")
    if wrong := [trial for trial in trials if trial.status == "wrong"]:
        first = config_label(wrong[0].config)
        notes.append(
            f"{len(wrong)} timings were dropped for wrong output, such as {first}: {wrong[0].reason}."
        )
    if facts["has_down_file"]:
        notes.append("vLLM has a _down.json for this layer, which it may go on using. It was not timed.")
    if layer.quantization.scheme == "int8_w8a8":
        notes.append(
            "vLLM gives int8_w8a8 the file name of 16-bit weights. Keep the two in separate folders."
        )
    return [note for note in notes if note]


def _version_note(kernel: LoadedKernel) -> str | None:
    if (found := kernel.device.versions["vllm"]).startswith(f"{CHECKED_VERSION}."):
        return None
    return f"The launches follow vLLM {CHECKED_VERSION}, and this is vLLM {found}."
