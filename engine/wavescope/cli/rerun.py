from dataclasses import replace
from typing import Annotated

import typer

from wavescope.cli.common import Db, Detach, Json, Name, RunRef, open_store, run_job
from wavescope.cli.output import say


def command(
    reference: RunRef,
    trust: Annotated[bool, typer.Option("--trust", help="Execute Python that came in a bundle.")] = False,
    name: Name = None,
    detach: Detach = False,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Do a run again on this machine, as a new run."""
    from wavescope.jobs.rerun import rerun_request

    store = open_store(db)
    request = rerun_request(store, store.run(reference), trust=trust)
    run_job(
        store,
        replace(request, name=name or request.name),
        as_json=as_json,
        detach=detach,
        details=lambda run: say(f"To compare: wavescope compare {run.parent_id} {run.id}"),
    )
