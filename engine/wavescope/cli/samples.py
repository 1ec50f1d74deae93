from wavescope.cli.common import Db, Json, open_store, print_run
from wavescope.cli.output import print_json


def command(db: Db = None, as_json: Json = False) -> None:
    """Load the sample runs. The dashboard does this on its first start."""
    from wavescope.store.samples import load_samples

    runs = load_samples(open_store(db))
    if as_json:
        print_json({"runs": [run.id for run in runs]})
    else:
        for run in runs:
            print_run(run, as_json=False)
