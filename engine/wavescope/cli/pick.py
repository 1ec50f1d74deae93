from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from wavescope.cli.common import Db, Json, RunRef, key_values, open_store
from wavescope.cli.output import print_json, say

if TYPE_CHECKING:
    from wavescope.store.runs import Run
    from wavescope.store.store import Store

Vendor = Annotated[
    bool, typer.Option("--vendor/--no-vendor", help="Let the vendor library win, where it was timed.")
]


def command(
    reference: RunRef,
    shape: Annotated[list[str], typer.Argument(metavar="NAME=VALUE...", help="Such as m=512 n=4096 k=4096.")],
    vendor: Vendor = True,
    tables: Annotated[bool, typer.Option("--tables", help="Also give the two tables' own pick.")] = False,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Give the best config for a shape, and say why."""
    from wavescope.tuning.analysis.picking import pick, pick_by_tables
    from wavescope.tuning.run.runs import load_model, load_setup
    from wavescope.tuning.run.stamps import stamp
    from wavescope.tuning.shapes.labels import read_shape

    store = open_store(db)
    run = store.run(reference)
    model, setup = load_model(store, run.id), load_setup(store, run.id)
    asked = read_shape(key_values(shape), model.mapping.dims)
    chosen = pick(model, asked, vendor)
    facts, lines = asdict(chosen), chosen.explain()
    if tables:
        looked_up, line = pick_by_tables(model, asked)
        facts["tables"], lines = asdict(looked_up), [*lines, line]
    warnings = warn_of_mismatches(store, run)
    if as_json:
        print_json({"run": run.id, **facts, "stamp": stamp(setup, run), "warnings": warnings})
        return
    say("\n".join([f"Device: {setup.device}, {setup.sm_count} tiles a wave", *lines]))


def warn_of_mismatches(store: "Store", run: "Run") -> list[str]:
    """Say on stderr how this machine differs from a tuning run's stamp."""
    from wavescope.tuning.run.runs import find_setup
    from wavescope.tuning.run.stamps import mismatches

    setup = find_setup(store, run.id)
    warnings = mismatches(setup, run) if setup else []
    for warning in warnings:
        say(f"Warning: {warning}", err=True)
    return warnings
