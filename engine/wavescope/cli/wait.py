from wavescope.cli.common import Db, Json, RunRef, follow, open_store


def command(reference: RunRef, db: Db = None, as_json: Json = False) -> None:
    """Follow a job until it ends, and print its result."""
    store = open_store(db)
    follow(store, store.run(reference), as_json=as_json)
