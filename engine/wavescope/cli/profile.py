from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from wavescope.calyx.limits import DEFAULT_MAX_CYCLES
from wavescope.cli.common import Db, Detach, Json, Name, open_store, run_job
from wavescope.cli.improve import Data, Disable, Enable, MaxCycles, PassOption, Simulator
from wavescope.cli.output import print_table, say

if TYPE_CHECKING:
    from wavescope.store.runs import Run
    from wavescope.store.store import Store

Input = Annotated[
    Path,
    typer.Argument(help="A VCD or FST, gzipped or not; a Petal folder, zipped or not; or a .futil program."),
]
Extras = Annotated[
    list[Path] | None,
    typer.Option("--with", help="A side-car, source file or utilisation report of the trace. Repeatable."),
]
Clock = Annotated[
    str | None, typer.Option(metavar="PATH", help="The clock signal, or `none` for even steps of time.")
]

_ROWS_SHOWN = 8
_SHOWN = {
    "groups": ["instance", "name", "total_cycles", "activations", "mean_cycles"],
    "arms": ["instance", "line", "label", "activations", "critical", "wait_cycles"],
    "modules": ["module", "active_cycles", "changes"],
    "states": ["register", "state", "total_cycles", "visits"],
    "handshakes": ["channel", "transfers", "stall_cycles"],
}


def command(
    path: Input,
    extras: Extras = None,
    clock: Clock = None,
    data: Data = None,
    simulator: Simulator = "auto",
    max_cycles: MaxCycles = DEFAULT_MAX_CYCLES,
    disable: Disable = None,
    enable: Enable = None,
    option: PassOption = None,
    name: Name = None,
    detach: Detach = False,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Find where the cycles of a trace or a Calyx program go."""
    from wavescope.calyx.run.requests import profile_request
    from wavescope.cycles.run.requests import trace_request

    passes = {"disable": disable or (), "enable": enable or (), "options": option or ()}
    if path.suffix.lower() == ".futil" or str(path).startswith("sample:"):
        if extras or clock:
            raise typer.BadParameter("--with and --clock are for a trace, not for a program.")
        request = profile_request(
            path, data, name=name, simulator=simulator, max_cycles=max_cycles, flat=False, **passes
        )
    else:
        if data or any(passes.values()) or (simulator, max_cycles) != ("auto", DEFAULT_MAX_CYCLES):
            raise typer.BadParameter("data, simulator, cycle limit and passes are for a .futil program.")
        request = trace_request(path, extras=extras or (), clock=clock, name=name)
    store = open_store(db)
    run_job(store, request, as_json=as_json, detach=detach, details=lambda run: _details(store, run))


def _details(store: "Store", run: "Run") -> None:
    from wavescope.calyx.run.report import describe
    from wavescope.cycles.records import CLASS_LABELS
    from wavescope.cycles.run import queries

    if classes := run.summary.get("classes"):
        say(", ".join(f"{count:,} {CLASS_LABELS[name]}" for name, count in classes.items() if count))
    elif run.summary.get("clock"):
        say(f"Clock: {run.summary['clock']}")
    for name, columns in _SHOWN.items():
        rows = queries.table(store, run.id, name)[columns]
        if len(rows):
            say(
                f"\n{name.capitalize()}"
                + (f" (first {_ROWS_SHOWN} of {len(rows):,})" * (len(rows) > _ROWS_SHOWN))
            )
            shown = rows.head(_ROWS_SHOWN)
            print_table(columns, shown.astype(object).where(shown.notna(), "").to_numpy().tolist())
    for note in run.summary.get("notes", []):
        say(f"\nNote: {note}")
    if "checks" in run.summary:
        say("\n".join(["", *describe(run.summary)]))
