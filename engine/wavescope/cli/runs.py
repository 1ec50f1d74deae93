from dataclasses import asdict
from typing import Annotated, Literal

import typer

from wavescope.cli.common import Db, Json, open_store
from wavescope.cli.output import print_json, print_table, say


def command(
    kind: Annotated[
        Literal["tuning", "variants", "cycles"] | None, typer.Option(help="Only this engine's runs.")
    ] = None,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """List the stored runs, newest first."""
    from wavescope.jobs.control import current_runs

    runs = current_runs(open_store(db), kind)
    if as_json:
        print_json({"runs": [asdict(run) for run in runs]})
    elif runs:
        rows = [(r.id, r.kind, r.status, f"{r.created_at:%Y-%m-%d %H:%M}", r.name, r.headline) for r in runs]
        print_table(["id", "kind", "status", "created (UTC)", "name", "result"], rows)
    else:
        say("No runs yet. `wavescope samples` loads some; `wavescope tune gemm` measures one.")
