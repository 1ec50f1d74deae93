from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from wavescope.cli.common import Db, Detach, Json, Name, Ray, Seed, Threads, key_values, open_store, run_job
from wavescope.cli.output import print_json, say

if TYPE_CHECKING:
    from wavescope.store.runs import Run

Kernel = Annotated[
    str, typer.Argument(metavar="KERNEL", help="gemm, grouped_gemm, attention, or your own as FILE.py:SPEC.")
]


def command(
    kernel: Kernel,
    settings: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[NAME=VALUE]...", help="Sizes and variants: m=1:4096 n=1024,4096 dtype=bfloat16."
        ),
    ] = None,
    device: Annotated[
        str, typer.Option(help="auto, cpu, cuda, or interpreter (Triton's, on the CPU).")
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
    )
    if not estimate:
        run_job(open_store(db), request, as_json=as_json, detach=detach, details=_next_step)
        return
    from wavescope.tuning.run.live_tasks import estimate_request

    expected = estimate_request(request)
    if as_json:
        print_json(asdict(expected))
    else:
        say(expected.describe())


def _next_step(run: "Run") -> None:
    if run.environment.get("backend") == "interpreter":
        say("Triton's interpreter ran this. It checks outputs, and says nothing of a GPU's speed.")
    say(f"Next: `wavescope pick {run.id} NAME=SIZE...`, or `wavescope dashboard`.")
