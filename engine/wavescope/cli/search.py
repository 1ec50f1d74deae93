"""`wavescope search`."""

from typing import TYPE_CHECKING, Annotated

import typer

from wavescope.cli.common import Db, Detach, Json, Name, Seed, Threads, open_store, run_job
from wavescope.cli.output import print_table, say
from wavescope.variants.models.specs import BUILT_INS
from wavescope.variants.settings import Settings, as_pins

if TYPE_CHECKING:
    from wavescope.store.runs import Run

Model = Annotated[
    str, typer.Argument(help=f"hf:NAME, file.py:function, or a built-in: {', '.join(BUILT_INS)}.")
]
MoreShapes = Annotated[list[str] | None, typer.Argument(hidden=True, metavar="")]
Shapes = Annotated[
    list[str] | None,
    typer.Option(help="Such as 1x8,4x128: batch x tokens, batch x pixels, or batch x source x target."),
]
Budget = Annotated[
    float | None, typer.Option(metavar="SECONDS", help="Time to search. Default: sized to the model.")
]
Cap = Annotated[float | None, typer.Option(help="Cap on the model's weights and those derived from them.")]
Pin = Annotated[
    list[str] | None, typer.Option(help="fixed (one variant for all shapes), smallest, or original.")
]
Device = Annotated[str, typer.Option(help="cpu or cuda. A file's model stays where its function put it.")]
Inductor = Annotated[
    bool, typer.Option("--inductor", help="Time torch.compile too. Compiling takes minutes.")
]


def command(
    model: Model,
    more_shapes: MoreShapes = None,
    shapes: Shapes = None,
    budget: Budget = None,
    max_weight_mb: Cap = None,
    pin: Pin = None,
    device: Device = "cpu",
    threads: Threads = None,
    inductor: Inductor = False,
    seed: Seed = 0,
    name: Name = None,
    detach: Detach = False,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Find the graph variants of a model that are worth keeping, shape by shape."""
    from wavescope.variants.run.requests import search_request

    settings = Settings(budget, seed, max_weight_mb, as_pins(pin or ()))
    # In `--shapes 1x8 1x64`, the second shape arrives as an argument.
    texts = [*(shapes or ()), *(more_shapes or ())]
    request = search_request(
        model, texts, settings, device=device, threads=threads, inductor=inductor, name=name
    )
    run_job(open_store(db), request, as_json=as_json, detach=detach, details=_details)


def _details(run: "Run") -> None:
    from wavescope.variants.run.face import Summary

    summary = Summary(**run.summary)
    rows = [
        (shape, at["wavescope"] / 1e3, *(f"{at[peer] / at['wavescope']:.2f}×" for peer in summary.speedup))
        for shape, at in summary.latency_us.items()
    ]
    print_table(["shape", "measured ms", *(f"over {peer}" for peer in summary.speedup)], rows)
    say(
        f"Kept {len(summary.kept)} of {summary.variants} variants ({summary.rejected} rejected) in "
        f"{summary.search_s:.0f} s. Weights {summary.weight_mb:.0f} MB, largest error {summary.error:.0e}."
    )
    for note in summary.notes:
        say(note)
    say(f"To use it: wavescope export {run.id} --format plan -o plan.json, then wavescope.load_plan.")
