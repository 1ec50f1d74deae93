from dataclasses import asdict
from typing import Annotated

import typer

from wavescope.cli.common import Db, Json, RunRef, key_values, open_store
from wavescope.cli.output import print_json, say

Vendor = Annotated[
    bool, typer.Option("--vendor/--no-vendor", help="Let the vendor library win, where it was timed.")
]


def command(
    reference: RunRef,
    shape: Annotated[list[str], typer.Argument(metavar="NAME=VALUE...", help="Such as m=512 n=4096 k=4096.")],
    vendor: Vendor = True,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Give the best config for a shape, and say why."""
    from wavescope.tuning.labels import read_shape
    from wavescope.tuning.picking import pick
    from wavescope.tuning.runs import load_model, load_setup
    from wavescope.tuning.stamps import stamp, version_warnings

    store = open_store(db)
    run = store.run(reference)
    model, setup = load_model(store, run.id), load_setup(store, run.id)
    chosen = pick(model, read_shape(key_values(shape), model.mapping.dims), vendor)
    warnings = version_warnings(setup)
    if as_json:
        print_json({"run": run.id, **asdict(chosen), "stamp": stamp(setup, run.id), "warnings": warnings})
        return
    say("\n".join([f"Device: {setup.device}, {setup.sm_count} tiles a wave", *chosen.explain()]))
    for warning in warnings:
        say(f"Warning: {warning}", err=True)
