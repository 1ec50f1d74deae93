from pathlib import Path
from typing import Annotated

import typer

from wavescope.cli.common import Db, Json, RunRef, open_store
from wavescope.cli.import_ import DecimalMark
from wavescope.cli.output import print_json, print_table, say
from wavescope.cli.pick import Vendor, warn_of_mismatches

_SHAPES = "A table of shapes with optional weight and config columns, or a preset such as llama-3-8b."
_CURRENT = "Today's config: NAME=VALUE pairs, a label such as '128x64x32 w4 s3', vendor, or a vLLM JSON file."


def command(
    reference: RunRef,
    shapes: Annotated[str, typer.Argument(metavar="FILE|PRESET", help=_SHAPES)],
    current: Annotated[str | None, typer.Option(help=_CURRENT)] = None,
    tokens: Annotated[
        list[int] | None, typer.Option(min=1, help="A preset's token count; may repeat.")
    ] = None,
    vendor: Vendor = True,
    decimal: DecimalMark = None,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Total the predicted time of a list of shapes, under our picks and under your current config."""
    from wavescope.files.tables import read_text
    from wavescope.tuning.analysis import presets, workload
    from wavescope.tuning.run.runs import load_model
    from wavescope.tuning.shapes.labels import duration

    store = open_store(db)
    run = store.run(reference)
    model, path = load_model(store, run.id), Path(shapes)
    if path.is_file() or path.suffix.lower() in (".csv", ".tsv", ".txt"):
        calls = workload.read_calls(read_text(path), path.name, model, decimal)
    else:
        calls = presets.preset(shapes, model, tokens or presets.DEFAULT_TOKENS)
    notes: list[str] = []
    if current and current.lower().endswith(".json"):
        calls, notes = workload.with_vllm(calls, _server_files(Path(current)), model)
        current = None
    totals = workload.total_time(
        model, calls, workload.read_config(current, model) if current else None, vendor
    )
    warn_of_mismatches(store, run)
    notes += totals.assumed
    for note in notes:
        say(f"Note: {note}", err=True)
    if as_json:
        facts = ("current", "pick_us", "current_us", "speed_up", "within_noise")
        rows = totals.rows.to_dict("records")
        figures = {name: getattr(totals, name) for name in facts}
        print_json({"run": run.id, **figures, "shapes": rows, "notes": notes})
        return
    print_table(list(totals.rows), totals.rows.to_numpy().tolist())
    if outside := int(totals.rows["outside_timings"].sum()):
        say(f"Warning: {outside} of {len(calls)} shapes lie outside what was timed.", err=True)
    noise = ", within the expected error" if totals.within_noise else ""
    say(
        f"Predicted total: {duration(totals.pick_us)} with our picks, {duration(totals.current_us)} with "
        f"{totals.current}: {totals.speed_up:.2f}x{noise}."
    )


def _server_files(main: Path) -> dict[str, str]:
    """The text of a MoE config file, and of the `_down.json` that a server would find beside it."""
    from wavescope.files.tables import read_text

    down = main.with_stem(f"{main.stem}_down")
    return {file.name: read_text(file) for file in ([main, down] if down.is_file() else [main])}
