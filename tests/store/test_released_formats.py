"""What an earlier release stored keeps opening. Add to `released/`; never change what is there."""

import hashlib
import io
import zipfile
from pathlib import Path

import duckdb
import pyarrow.parquet as pq
import pytest

from wavescope.store.bundles import import_bundle
from wavescope.store.migrations import SCHEMA, migrate
from wavescope_app.common.sections import run_report

STEPS = {"1": "3b8db9eeb3e9f142", "2": "1109614f8c508eb3"}
BUNDLES = sorted(Path(__file__).with_name("released").glob("*/*.wavescope"))


def test_no_migration_step_is_ever_edited():
    def digest(step):
        return hashlib.sha256(b"".join(sql.read_bytes() for sql in sorted(step.glob("*.sql")))).hexdigest()

    assert {step.name: digest(step)[:16] for step in SCHEMA.iterdir()} == STEPS


@pytest.mark.parametrize("bundle", BUNDLES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_released_bundle_opens_whole_and_draws(store, bundle):
    run = import_bundle(store, bundle)
    with zipfile.ZipFile(bundle) as archive, store.read() as db:
        for name in archive.namelist():
            if name.startswith("tables/") and (table := Path(name).stem) != "runs":
                assert (
                    len(db.rows(run.id, table)) == pq.read_metadata(io.BytesIO(archive.read(name))).num_rows
                )
    assert len(run_report(store, run)) > 1


def test_a_crash_that_version_1_knew_by_its_reason_is_marked():
    with duckdb.connect() as db:
        migrate(db, 0, 1)
        for reason in ("lost its worker: hung for 3 s", "ValueError: no room", None):
            db.execute(
                "INSERT INTO tuning_trials VALUES ('r', '{}', '{}', NULL, NULL, 0, 'failed', ?)", [reason]
            )
        migrate(db, 1, 2)
        assert db.execute("SELECT crashed FROM tuning_trials").fetchall() == [(True,), (False,), (False,)]
