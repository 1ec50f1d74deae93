from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from wavescope.calyx.limits import DEFAULT_MAX_CYCLES
from wavescope.cli.common import Db, Detach, Json, Name, open_store, run_job
from wavescope.cli.improve import Data, Disable, Enable, Fpga, MaxCycles, PassOption, Simulator
from wavescope.cli.output import print_table, say
from wavescope.jobs.launch import Worker, forked

if TYPE_CHECKING:
    from wavescope.store.runs import Run, RunRequest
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
    str | None,
    typer.Option(metavar="PATH", help="Sample everything on this clock, or `none`: even steps of time."),
]
Reset = Annotated[
    str | None,
    typer.Option(metavar="PATH", help="The reset signal; PATH=0 or PATH=1 with its active level; or `none`."),
]
Start = Annotated[str | None, typer.Option("--from", metavar="TIME", help="Start at this time, such as 2us.")]
End = Annotated[str | None, typer.Option("--to", metavar="TIME", help="Stop before this time.")]
Buses = Annotated[
    list[str] | None,
    typer.Option(
        "--bus",
        metavar="SPEC",
        help="Declare a bus, as in valid/ready:valid=top.push,ready=top.room. Repeatable.",
    ),
]

_ROWS_SHOWN = 8
_SHOWN = {
    "groups": ["instance", "name", "total_cycles", "activations", "mean_cycles"],
    "arms": ["instance", "line", "label", "activations", "critical", "wait_cycles"],
    "buses": ["name", "protocol", "source", "sink", "transfers", "stall_cycles", "starved_cycles"],
    "latencies": ["bus", "kind", "count", "min", "median", "max", "most_outstanding"],
    "violations": ["cycle", "rule", "signal"],
    "modules": ["module", "active_cycles", "changes"],
    "states": ["register", "state", "total_cycles", "visits"],
}


def command(
    path: Input,
    extras: Extras = None,
    clock: Clock = None,
    reset: Reset = None,
    start: Start = None,
    end: End = None,
    buses: Buses = None,
    data: Data = None,
    simulator: Simulator = "auto",
    max_cycles: MaxCycles = DEFAULT_MAX_CYCLES,
    disable: Disable = None,
    enable: Enable = None,
    option: PassOption = None,
    fpga: Fpga = None,
    name: Name = None,
    detach: Detach = False,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Find where the cycles of a trace or a Calyx program go."""
    from wavescope.cycles.rtl.options import TraceOptions

    options = TraceOptions.of({"clock": clock, "reset": reset, "start": start, "end": end, "buses": buses})
    passes = {"disable": disable or (), "enable": enable or (), "options": option or ()}
    if path.suffix.lower() == ".futil" or str(path).startswith("sample:"):
        from wavescope.calyx.run.requests import profile_request

        if extras or options.flags():
            raise typer.BadParameter(
                "--with, --clock, --reset, --from, --to and --bus are for a trace, not for a program."
            )
        request = profile_request(
            path, data, name=name, simulator=simulator, max_cycles=max_cycles, flat=False, fpga=fpga, **passes
        )
        _run(request, db, as_json, detach)
    else:
        if data or fpga or any(passes.values()) or (simulator, max_cycles) != ("auto", DEFAULT_MAX_CYCLES):
            raise typer.BadParameter(
                "data, simulator, cycle limit, passes and FPGA are for a .futil program."
            )
        with forked("wavescope.cycles.run.tasks") as worker:
            from wavescope.cycles.run.requests import trace_request

            _run(
                trace_request(path, extras=extras or (), options=options, name=name),
                db,
                as_json,
                detach,
                worker,
            )


def _run(
    request: "RunRequest", db: Path | None, as_json: bool, detach: bool, worker: Worker | None = None
) -> None:
    store = open_store(db)
    run_job(store, request, as_json=as_json, detach=detach, details=partial(_details, store), worker=worker)


def _details(store: "Store", run: "Run") -> None:
    from wavescope.calyx.run.report import describe
    from wavescope.cycles.run.ranking import first_rows

    if classes := run.summary.get("classes"):
        from wavescope.cycles.records import CLASS_LABELS

        say(", ".join(f"{count:,} {CLASS_LABELS[name]}" for name, count in classes.items() if count))
    else:
        say(f"\n{run.summary['answer']}\n\nClock: {run.summary['clock'] or 'none'}")
        left_out = f", {run.summary['reset_cycles']:,} cycles left out" * bool(run.summary["reset"])
        say(f"Reset: {run.summary['reset'] or 'none'}{left_out}")
    with store.reading() as reader:
        tables = {
            name: first_rows(reader, run.id, name, shown, _ROWS_SHOWN) for name, shown in _SHOWN.items()
        }
    for name, (rows, count) in tables.items():
        if rows:
            say(f"\n{name.capitalize()}" + f" (first {_ROWS_SHOWN} of {count:,})" * (count > _ROWS_SHOWN))
            print_table(_SHOWN[name], rows)
    for note in run.summary.get("notes", []):
        say(f"\nNote: {note}")
    if "checks" in run.summary:
        say("\n".join(["", *describe(run.summary)]))
