"""`wavescope search`."""

from pathlib import Path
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
MaxError = Annotated[
    float | None,
    typer.Option(help="Allow bf16 and int8 up to this relative error of the output, such as 0.02."),
]
Generate = Annotated[
    bool,
    typer.Option("--generate", help="Speed up an hf: model's generate. Shapes are batch x prompt tokens."),
]
Text = Annotated[
    Path | None,
    typer.Option(help="A text file to cut an hf: model's examples from, and to check its error on."),
]
Device = Annotated[str, typer.Option(help="cpu or cuda. A file's model stays where its function put it.")]
Inductor = Annotated[
    bool, typer.Option("--inductor", help="Time torch.compile too. Compiling takes minutes.")
]


def command(
    model: Model,
    more_shapes: MoreShapes = None,
    shapes: Shapes = None,
    generate: Generate = False,
    max_error: MaxError = None,
    text: Text = None,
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

    settings = Settings(budget, seed, max_weight_mb, as_pins(pin or ()), max_error)
    # In `--shapes 1x8 1x64`, the second shape arrives as an argument.
    texts = [*(shapes or ()), *(more_shapes or ())]
    request = search_request(
        model,
        texts,
        settings,
        device=device,
        threads=threads,
        inductor=inductor,
        name=name,
        generate=generate,
        text=text,
    )
    run_job(open_store(db), request, as_json=as_json, detach=detach, details=_details)


def _details(run: "Run") -> None:
    from wavescope.variants.run.face import Summary, accuracy_texts

    summary = Summary(**run.summary)
    rows = [
        (shape, at["wavescope"] / 1e3, *(f"{at[peer] / at['wavescope']:.2f}×" for peer in summary.speedup))
        for shape, at in summary.latency_us.items()
    ]
    print_table(["shape", "measured ms", *(f"over {peer}" for peer in summary.speedup)], rows)
    if summary.generation:
        table = summary.token_table()
        print_table(list(table), table.to_numpy().tolist())
    if summary.accuracy:
        measures = ", ".join(f"{name} {value}" for name, value in accuracy_texts(summary.accuracy).items())
        say(f"On {summary.accuracy['calls']} calls that had no part in the choice: {measures}.")
    say(
        f"Kept {len(summary.kept)} of {summary.variants} variants ({summary.rejected} rejected) in "
        f"{summary.search_s:.0f} s. Weights {summary.weight_mb:.0f} MB, error {summary.error:.2g}."
    )
    for note in summary.notes:
        say(note)
    say(f"To use it: wavescope export {run.id} --format plan -o plan.json")
    say('Then, in your program: wavescope.accelerate(model, plan="plan.json")')
