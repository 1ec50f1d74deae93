from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from wavescope.cli.common import Db, Json, RunRef, open_store
from wavescope.cli.import_ import DecimalMark, Rank, TraceDevice
from wavescope.cli.output import print_json, print_table, say
from wavescope.cli.pick import Vendor, warn_of_mismatches

if TYPE_CHECKING:
    from wavescope.tuning.analysis.workload import Totals
    from wavescope.tuning.workloads.curve import TokenCurve

_SHAPES = (
    "A table of shapes with optional weight and config columns, a preset such as llama-3-8b, a "
    "torch.profiler trace (a file or a run), or hf:NAME for a model's name, folder or config.json."
)
_CURRENT = "Today's config: NAME=VALUE pairs, a label such as '128x64x32 w4 s3', vendor, or a vLLM JSON file."
Tokens = Annotated[
    list[int] | None, typer.Option(min=1, help="Tokens in one pass of a preset or an hf: model; may repeat.")
]
TensorParallel = Annotated[
    int | None,
    typer.Option("--tp", "--tensor-parallel-size", min=1, help="GPUs that share each layer of an hf: model."),
]


def command(
    reference: RunRef,
    shapes: Annotated[str, typer.Argument(metavar="SOURCE", help=_SHAPES)],
    current: Annotated[str | None, typer.Option(help=_CURRENT)] = None,
    tokens: Tokens = None,
    tp: TensorParallel = None,
    dtype: Annotated[str | None, typer.Option(help="An hf: model's dtype. Default: its config's.")] = None,
    vendor: Vendor = True,
    decimal: DecimalMark = None,
    rank: Rank = None,
    device: TraceDevice = None,
    gpu: Annotated[str | None, typer.Option(help="The GPU of a profiler trace that names none.")] = None,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Total the predicted time of a list of shapes, under our picks and under your current config."""
    from wavescope.tuning.analysis import workload
    from wavescope.tuning.analysis.reading import read_config
    from wavescope.tuning.run.runs import load_model, load_setup
    from wavescope.tuning.run.workload_sources import named_workload
    from wavescope.tuning.workloads.choices import SourceChoices
    from wavescope.tuning.workloads.curve import token_curve

    store = open_store(db)
    run = store.run(reference)
    model = load_model(store, run.id)
    asked = SourceChoices(tokens or None, tp, dtype, decimal, rank, device, gpu)
    source = named_workload(store, shapes, model, load_setup(store, run.id), asked)
    calls, notes = source.calls, list(source.notes)
    if current and current.lower().endswith(".json"):
        calls, of_files = workload.with_vllm(calls, _server_files(Path(current)), model)
        current, notes = None, notes + of_files
    config = read_config(current, model) if current else None
    totals = workload.total_time(model, calls, config, vendor)
    curve = token_curve(model, source.calls_at, source.most_tokens, vendor) if source.calls_at else None
    warn_of_mismatches(store, run)
    notes += totals.assumed
    warnings = [*source.warnings, *totals.warnings]
    for line in (*(f"Note: {note}" for note in notes), *(f"Warning: {text}" for text in warnings)):
        say(line, err=True)
    if not as_json:
        _print(totals, curve)
        return
    facts = ("current", "pick_us", "current_us", "speed_up", "within_noise", "verdict", "answer")
    tables = {"shapes": totals.rows} | ({"curve": curve.points, "serve_at": curve.serve_at} if curve else {})
    figures = {name: getattr(totals, name) for name in facts} | {"notes": notes, "warnings": warnings}
    print_json({"run": run.id, **figures, **{name: rows.to_dict("records") for name, rows in tables.items()}})


def _print(totals: "Totals", curve: "TokenCurve | None") -> None:
    rows = totals.rows
    print_table(list(rows), rows.astype(object).where(rows.notna(), None).to_numpy().tolist())
    if curve and len(curve.serve_at):
        steps = curve.serve_at[["tokens", "one_more_token_percent", "outside_timings"]].itertuples(
            index=False
        )
        listed = ", ".join(f"{at:,} (+{step:.0f}%{', extrapolated' * far})" for at, step, far in steps)
        say(f"Token counts just under a predicted step, with what one more token adds: {listed}.")
    say(totals.answer)


def _server_files(main: Path) -> dict[str, str]:
    """The text of a MoE config file, and of the `_down.json` that a server would find beside it."""
    from wavescope.files.tables import read_text

    down = main.with_stem(f"{main.stem}_down")
    return {file.name: read_text(file) for file in ([main, down] if down.is_file() else [main])}
