from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from wavescope.cli.common import Db, Json, open_store
from wavescope.cli.output import print_json, print_table, say
from wavescope.errors import WavescopeError

if TYPE_CHECKING:
    import pandas as pd

    from wavescope.comparison import Comparison
    from wavescope.store.runs import Run

_ROWS_SHOWN = 15


def command(
    baseline: Annotated[str, typer.Argument(help="The run to compare against.")],
    candidate: Annotated[str, typer.Argument(help="The run that may be better or worse.")],
    fail_above: Annotated[
        float | None,
        typer.Option(min=0, metavar="PERCENT", help="Exit with 1 on a regression past this and past noise."),
    ] = None,
    html: Annotated[Path | None, typer.Option(help="Also write an offline report here.")] = None,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Say whether the candidate is better, and show how the runs differ in settings and in results."""
    from wavescope.comparison import compare_results, compare_settings
    from wavescope.exporting import export_html
    from wavescope.jobs.control import current_run

    store = open_store(db)
    old, new = current_run(store, baseline), current_run(store, candidate)
    results = compare_results(store, old, new)
    settings = compare_settings(store, old, new)
    worse = [] if fail_above is None else results.regressions(fail_above / 100)
    if html:
        export_html(store, [old, new], html)
    if as_json:
        print_json(
            {
                "baseline": old.id,
                "candidate": new.id,
                "verdict": results.verdict,
                "answer": results.answer,
                "doubts": list(results.doubts),
                "settings": settings.to_dict("records"),
                "metrics": results.metric_table().to_dict("records"),
                "tables": {title: table.to_dict("records") for title, table in results.tables.items()},
                "notes": list(filter(None, [*results.doubts, results.grounds, *results.notes])),
                "regressions": [metric.name for metric in worse],
            }
        )
    else:
        say(f"{results.answer}\n{results.reasons}".strip())
        say(f"\nBaseline  {old.id} ({old.name})\nCandidate {new.id} ({new.name})")
        _print_differences(settings, results)
    if fail_above is not None:
        _gate(old, new, results, fail_above)


def _gate(old: "Run", new: "Run", results: "Comparison", percent: float) -> None:
    # A gate that cannot see must not pass.
    if results.doubts:
        raise WavescopeError(f"Nothing to check. {' '.join(results.doubts)}")
    if not any(m.gates and m.verdict != "unknown" for m in results.metrics):
        raise WavescopeError(f"Nothing to check: run {new.id} shares no figure with {old.id}.")
    if worse := results.regressions(percent / 100):
        changes = "; ".join(metric.describe() for metric in worse)
        raise WavescopeError(f"Regression past {percent:g}%: {changes}.")


def _print_differences(settings: "pd.DataFrame", results: "Comparison") -> None:
    _print("Settings that differ", settings, len(settings))
    _print("Results", results.metric_table(), len(results.metrics))
    for title, table in results.tables.items():
        _print(title, table, _ROWS_SHOWN)


def _print(title: str, table: "pd.DataFrame", limit: int) -> None:
    say(f"\n{title}{': none' if table.empty else ''}")
    if not table.empty:
        print_table(
            list(table), table.head(limit).astype(object).where(table.notna(), None).to_numpy().tolist()
        )
    if len(table) > limit:
        say(f"... and {len(table) - limit} more rows; --json has them all.")
