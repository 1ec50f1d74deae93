from wavescope.cli.common import Db, Json, RunRef, open_store
from wavescope.cli.output import print_json, say


def command(reference: RunRef, db: Db = None, as_json: Json = False) -> None:
    """Print a job's log."""
    from wavescope.jobs.control import read_log

    store = open_store(db)
    run = store.run(reference)
    log = read_log(store, run.id)
    if as_json:
        print_json({"run": run.id, "log": log})
    else:
        say(log.rstrip() or f"Run {run.id} has no log.")
