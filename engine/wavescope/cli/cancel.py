from wavescope.cli.common import Db, Json, RunRef, open_store, print_run


def command(reference: RunRef, db: Db = None, as_json: Json = False) -> None:
    """Stop a queued or running job. What it has measured is kept."""
    from wavescope.jobs.control import cancel

    store = open_store(db)
    print_run(cancel(store, store.run(reference).id), as_json=as_json)
