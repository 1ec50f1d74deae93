from typing import Annotated

import typer

from wavescope.cli.common import Db, Json, RunRef, open_store
from wavescope.cli.output import print_json, printable, say


def command(
    reference: RunRef,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Delete a run and its results, for good."""
    from wavescope.jobs.control import current_run

    store = open_store(db)
    run = current_run(store, reference)
    if not yes:
        typer.confirm(printable(f"Delete {run.id} ({run.name})?"), abort=True, err=True)
    store.delete(run.id)
    if as_json:
        print_json({"run": run.id})
    else:
        say(f"Deleted {run.id}.")
