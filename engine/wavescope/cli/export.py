from pathlib import Path
from typing import Annotated

import typer

from wavescope.cli.common import Db, Json, RunRef, key_values, open_store
from wavescope.cli.output import print_json, say
from wavescope.cli.pick import warn_of_mismatches

_FORMATS = (
    "Any run: bundle, html, csv. Tuning: python, triton, vllm, sglang, precompile, tables, timings. "
    "Variants: plan. Cycles: folded, folded-scaled, perfetto, vcd, petal."
)


def command(
    reference: RunRef,
    format: Annotated[str, typer.Option("--format", "-f", help=_FORMATS)],
    output: Annotated[Path, typer.Option("--output", "-o", help="Where to write.")],
    options: Annotated[
        list[str] | None, typer.Argument(metavar="[NAME=VALUE]...", help="Settings of the format.")
    ] = None,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Write a run as a bundle, a report, or something to use elsewhere."""
    from wavescope.exporting import export_run
    from wavescope.jobs.control import current_run

    store = open_store(db)
    run = current_run(store, reference)
    export_run(store, run, format.lower(), output, key_values(options))
    if run.kind == "tuning" and format.lower() not in ("bundle", "html", "csv", "timings"):
        from wavescope.tuning.run.moe_exports import export_notes

        warn_of_mismatches(store, run)
        for note in export_notes(store, run, format.lower(), key_values(options)):
            say(f"Note: {note}", err=True)
    if as_json:
        print_json({"run": run.id, "format": format.lower(), "path": output})
    else:
        say(f"Wrote {output}")
