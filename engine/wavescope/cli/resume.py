from wavescope.cli.common import Db, Detach, Json, RunRef, follow, open_store


def command(reference: RunRef, detach: Detach = False, db: Db = None, as_json: Json = False) -> None:
    """Go on with a run that was interrupted, was cancelled or failed."""
    from wavescope.jobs.control import resume

    store = open_store(db)
    follow(store, resume(store, reference), as_json=as_json, detach=detach)
