from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from wavescope.cli.common import Db, Json, RunRef, key_values, open_store
from wavescope.cli.import_ import Columns, DecimalMark, FixedShape
from wavescope.cli.output import print_json, say
from wavescope.cli.pick import warn_of_mismatches
from wavescope.tuning.importers.options import ImportOptions


def command(
    reference: RunRef,
    file: Annotated[
        Path, typer.Argument(help="Any timing file that `import` reads. Latencies may be left out.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", dir_okay=False, help="The CSV to write.")],
    column: Columns = None,
    shape: FixedShape = None,
    decimal: DecimalMark = None,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Predict the latency of each row of a timing file, in order."""
    from wavescope.files.paths import replacing
    from wavescope.files.tables import to_csv
    from wavescope.tuning.analysis.predicting import assumed_of, options_for, predict_rows
    from wavescope.tuning.importers.files import read_timings
    from wavescope.tuning.run.runs import load_model

    store = open_store(db)
    if output.resolve() in (file.resolve(), store.path):
        raise typer.BadParameter(f"{output} is an input. Choose another file to write.")
    run = store.run(reference)
    model = load_model(store, run.id)
    options = ImportOptions.from_params(run.params) if run.task == "import" else ImportOptions()
    renames, fixed = {**options.column, **key_values(column)}, {**options.shape, **key_values(shape)}
    options = options_for(model, replace(options, column=renames, shape=fixed, decimal=decimal))
    timings = read_timings([file], options, need_latency=False)
    rows = predict_rows(model, timings)
    with replacing(output) as draft:
        draft.write_text(to_csv(rows), encoding="utf-8", newline="")
    errors = (rows["predicted_us"] / rows["latency_us"] - 1).abs().dropna()
    error = float(errors.median()) if len(errors) else None
    warnings = warn_of_mismatches(store, run)
    for note in (notes := [*timings.notes, *assumed_of(model, timings)]):
        say(f"Note: {note}", err=True)
    if as_json:
        facts = {"run": run.id, "path": output, "rows": len(rows), "median_error": error}
        print_json(facts | {"warnings": warnings, "notes": notes})
    else:
        against = "" if error is None else f"; median error {error:.1%} against the file's latencies"
        say(f"Wrote {len(rows):,} rows to {output}{against}")
