from typing import TYPE_CHECKING, Annotated

import typer

from wavescope.cli.common import Db, Detach, Json, Name, key_values, open_store, run_job
from wavescope.cli.output import print_table, say
from wavescope.cli.tune import Kernel

if TYPE_CHECKING:
    from wavescope.store.runs import Run

_COLUMNS = {
    "shared_bytes": "shared B",
    "registers": "registers",
    "spill_bytes": "spill B",
    "blocks_per_sm": "blocks/SM",
    "grid": "grid",
    "waves": "waves",
}


def command(
    kernel: Kernel,
    gpu: Annotated[str, typer.Option(help="The GPU to compile for, such as H100, A100 or MI300X.")],
    shape: Annotated[
        list[str] | None, typer.Argument(metavar="[NAME=VALUE]...", help="One shape: m=512 n=4096 k=4096.")
    ] = None,
    effort: Annotated[str, typer.Option(help="Which set of configs: quick or full.")] = "quick",
    name: Name = None,
    detach: Detach = False,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Compile a kernel's configs for a GPU, and show which fit and how they fill it. Needs no GPU."""
    from wavescope.tuning.run.live_requests import occupancy_request

    request = occupancy_request(kernel, gpu, effort, key_values(shape), name=name)
    run_job(open_store(db), request, as_json=as_json, detach=detach, details=_print_configs)


def _print_configs(run: "Run") -> None:
    rows = run.summary["occupancy"]
    for note in run.summary.get("notes", ()):
        say(note)
    say("At " + " ".join(f"{name}={size}" for name, size in run.summary["shape"].items() if name != "counts"))
    keys = list(dict.fromkeys(name for row in rows for name in row["config"]))
    print_table(
        [*keys, *_COLUMNS.values(), "last wave", "does not fit"],
        [
            [
                *(row["config"].get(name) for name in keys),
                *(row[name] for name in _COLUMNS),
                f"{row['last_wave_fill']:.0%}" if row["fits"] else None,
                row["reason"],
            ]
            for row in rows
        ],
    )
