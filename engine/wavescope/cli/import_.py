from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from wavescope.cli.common import Db, Detach, Json, Name, Seed, key_values, open_store, print_run, run_job
from wavescope.cli.output import print_json, say
from wavescope.tuning.importers.options import ImportOptions

if TYPE_CHECKING:
    from wavescope.store.runs import Run
    from wavescope.store.store import Store

_FILES = (
    "Run bundles, a torch.profiler trace, or timings: CSV or Parquet tables, AutoHeuristic logs, CUTLASS or "
    "aiter CSV, Kernel Tuner or T4 JSON, Triton's cache, Helion measurements, vLLM MoE JSON. Zip, gzip and "
    "folders are read too."
)
Columns = Annotated[
    list[str] | None,
    typer.Option("--column", metavar="OLD=NEW", help="Read a table's column under another name."),
]
FixedShape = Annotated[
    list[str] | None,
    typer.Option("--shape", metavar="NAME=VALUE", help="Add this to every shape that lacks it."),
]
DecimalMark = Annotated[
    str | None,
    typer.Option(metavar="point|comma", help="The decimal mark, where a table's 4.233 could also be 4233."),
]
Rank = Annotated[int | None, typer.Option(min=0, help="Which rank's profiler trace to read, of several.")]
TraceDevice = Annotated[str | None, typer.Option(metavar="N", help="Which GPU of a profiler trace to read.")]
_ADVICE_SHOWN = 5


def command(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help=_FILES)],
    gpu: Annotated[str | None, typer.Option(help="The GPU that took the timings, such as H100.")] = None,
    sms: Annotated[int | None, typer.Option(min=1, max=100_000, help="Its SM or CU count.")] = None,
    kernel: Annotated[
        str | None, typer.Option(help="Which kernel to read, where files hold several.")
    ] = None,
    keys: Annotated[str | None, typer.Option(metavar="A,B", help="Names of your own kernel's sizes.")] = None,
    grid: Annotated[str | None, typer.Option(metavar="FORMULA", help="G, such as cdiv(a, block_a).")] = None,
    loops: Annotated[str | None, typer.Option(metavar="FORMULA", help="L, the inner loop's steps.")] = None,
    column: Columns = None,
    shape: FixedShape = None,
    decimal: DecimalMark = None,
    rank: Rank = None,
    device: TraceDevice = None,
    name: Name = None,
    seed: Seed = 0,
    detach: Detach = False,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Read kernel timings and fit them, or read a torch.profiler trace, or run bundles."""
    from wavescope.store.bundles import is_bundle
    from wavescope.tuning.run.requests import import_request
    from wavescope.tuning.run.trace_runs import trace_request

    store = open_store(db)
    bundles = [file for file in files if file.is_file() and is_bundle(file)]
    if len(bundles) == len(files):
        _import_bundles(store, bundles, name, as_json)
    elif bundles:
        raise typer.BadParameter(f"{bundles[0].name} is a run bundle. Import bundles and timings apart.")
    else:
        renames, fixed = key_values(column), key_values(shape)
        options = ImportOptions(gpu, sms, kernel, keys, grid, loops, renames, fixed, decimal)
        trace = trace_request(files, options, rank, device, name)
        request = trace or import_request(files, options, name=name, seed=seed)
        run_job(
            store, request, as_json=as_json, detach=detach, details=describe_trace if trace else describe_fit
        )


def _import_bundles(store: "Store", bundles: list[Path], name: str | None, as_json: bool) -> None:
    from wavescope.store.bundles import read_bundle

    imports = [read_bundle(store, bundle) for bundle in bundles]
    for each in imports:
        if name:
            store.annotate(each.run.id, name=name, notes=each.run.notes)
        if each.new and not as_json:
            print_run(store.run(each.run.id), as_json=False)
        for note in (*each.notes, *([f"It is now named {name}."] if name and not each.new else [])):
            say(note, err=as_json)
    if as_json:
        last = imports[-1].run
        ids = {"runs": [each.run.id for each in imports]}
        ids["already_here"] = [each.run.id for each in imports if not each.new]
        print_json({**last.summary, "run": last.id, "status": last.status, **ids})


def describe_trace(run: "Run") -> None:
    from wavescope.tuning.shapes.labels import duration
    from wavescope.tuning.traces.summary import Totals

    totals = Totals.from_summary(run.summary)
    if totals.timeline.span_us:
        say(totals.wall_time)
    for advice in run.summary["advice"][:_ADVICE_SHOWN]:
        call = f"{advice['operator']} {advice['inputs']}".strip()
        say(f"Up to {duration(advice['stake_us'])} in {call}: {advice['finding']} {advice['change']}")
    for note in totals.notes:
        say(f"Note: {note}")
    say("Next: `wavescope dashboard` shows it under Landscape.")


def describe_fit(run: "Run") -> None:
    from wavescope.tuning.shapes.labels import describe

    facts = run.summary
    if "shapes" in facts:
        counts = ", ".join(f"{name} {facts[name]:,}" for name in ("shapes", "configs", "trials", "failed"))
        say(f"{facts['kernel']} on {facts['device']}: {counts}.")
    if held := facts.get("held_out"):
        say(
            f"On {held['shapes']:,} held-out shapes: 5th percentile {held['fifth_percentile']:.2f}; the best "
            f"single config reaches {held['best_single_config']:.3f}; median error {facts['error']:.1%}."
        )
    for baseline in facts.get("baselines", ()):
        say(
            f"Predicted speed-up over {baseline['name']}: {baseline['predicted_speed_up']:.2f}x "
            f"({baseline['configs_timed']} of its {baseline['shapes']} configs were timed)."
        )
    for note in facts.get("notes", ()):
        say(f"Note: {note}")
    if "why_not_fitted" in facts:
        say(facts["why_not_fitted"])
        for shape in facts["measure_next"]["shapes"]:
            say(f"Measure next: {describe(shape)}")
