from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

from wavescope.cli.common import Db, Detach, Json, Name, Ray, Seed, Threads, key_values, open_store, run_job
from wavescope.cli.import_ import Rank, TraceDevice
from wavescope.cli.output import print_json, print_table, say
from wavescope.cli.workload import TensorParallel, Tokens

if TYPE_CHECKING:
    from wavescope.store.runs import Run

Kernel = Annotated[
    str, typer.Argument(metavar="KERNEL", help="gemm, grouped_gemm, attention, or your own as FILE.py:SPEC.")
]
_SHAPES = "Time the shapes of this table, profiler trace or hf:NAME, and measure the gain on them."
_CURRENT = "The config that those shapes run today: NAME=VALUE pairs, or vendor."


def command(
    kernel: Kernel,
    settings: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[NAME=VALUE]...", help="Sizes and variants: m=1:4096 n=1024,4096 dtype=bfloat16."
        ),
    ] = None,
    shapes: Annotated[str | None, typer.Option(metavar="SOURCE", help=_SHAPES)] = None,
    tokens: Tokens = None,
    tp: TensorParallel = None,
    rank: Rank = None,
    trace_device: TraceDevice = None,
    current: Annotated[str | None, typer.Option(help=_CURRENT)] = None,
    device: Annotated[
        str, typer.Option(help="auto, cpu, cuda, cuda:N, or interpreter (Triton's, on the CPU).")
    ] = "auto",
    effort: Annotated[str, typer.Option(help="quick or full.")] = "quick",
    threads: Threads = None,
    timeout: Annotated[float, typer.Option(help="Seconds after which a config counts as hung.")] = 120,
    estimate: Annotated[
        bool, typer.Option("--estimate", help="Say how long it would take, and stop.")
    ] = False,
    ray: Ray = None,
    seed: Seed = 0,
    name: Name = None,
    detach: Detach = False,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Time a tile kernel on a sparse sample of shapes, and fit a model that picks a config for any shape."""
    from wavescope.tuning.run.live_requests import tune_request
    from wavescope.tuning.workloads.choices import SourceChoices

    request = tune_request(
        kernel,
        device,
        effort,
        key_values(settings),
        threads=threads,
        timeout_s=timeout,
        ray=ray,
        seed=seed,
        name=name,
        shapes=shapes,
        current=current,
        choices=SourceChoices(tokens or None, tp, rank=rank, device=trace_device),
    )
    if not estimate:
        run_job(open_store(db), request, as_json=as_json, detach=detach, details=_next_step)
        return
    from wavescope.tuning.run.live_tasks import estimate_request

    expected = estimate_request(request)
    if as_json:
        print_json(asdict(expected))
    else:
        say("\n".join([*expected.notes, expected.describe()]))


def _next_step(run: "Run") -> None:
    if gain := run.summary.get("gain"):
        _print_gain(gain["shapes"])
    for note in run.summary.get("notes", ()):
        say(note)
    if run.environment.get("backend") == "interpreter":
        say("Triton's interpreter ran this. It checks outputs, and says nothing of a GPU's speed.")
    say(f"Next: `wavescope pick {run.id} NAME=SIZE...`, or `wavescope dashboard`.")


def _print_gain(rows: list[dict[str, Any]]) -> None:
    from wavescope.tuning.shapes.labels import config_label, describe

    print_table(
        ["shape", "weight", "pick", "pick_us", "current", "current_us", "speed_up"],
        [
            [
                row["name"] or describe({name: v for name, v in row["shape"].items() if name != "counts"}),
                row["weight"],
                *(config_label(row["pick"]), row["pick_us"], config_label(row["current"]), row["current_us"]),
                row["current_us"] / row["pick_us"],
            ]
            for row in rows
        ],
    )
