"""What importing a run's file tells the user."""

import pytest
from playwright.sync_api import expect

from support.dashboard import dashboard, query, settle, upload, view, visit
from support.runs import ended_run
from wavescope.store.bundles import export_bundle
from wavescope.store.store import Store


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    store = Store(tmp_path_factory.mktemp("served") / "runs.duckdb")
    with store.write() as db:
        db.execute("UPDATE meta SET samples_loaded = true")
    with dashboard(store.path) as url:
        yield url, store, None


def test_an_import_restores_the_default_baseline_and_a_second_one_says_that_it_did_nothing(
    served, page, tmp_path
):
    _, store, _ = served
    run = ended_run(store, "cycles", name="mine", pinned=True)
    export_bundle(store, run, bundle := tmp_path / "mine.wavescope")
    store.delete(run.id)
    ended_run(store, "tuning")

    def import_it():
        visit(page, "/overview")
        view(page, "Import")
        upload(page, bundle)
        page.get_by_test_id("stBaseButton-primary").click()

    import_it()
    page.wait_for_url(lambda _: query(page).get("run") == run.id)
    settle(page)
    expect(page.get_by_text("is the default baseline")).to_be_visible()
    assert store.run(run.id).pinned
    import_it()
    expect(page.get_by_text("is already here")).to_be_visible()
    assert len(store.runs()) == 2
