"""What every page shares, and the overview and compare pages."""

import subprocess
import sys
from pathlib import Path

import pytest

from support.pages import open_page, texts
from support.runs import HOSTILE, ended_run, running_run
from wavescope.store.samples import load_samples
from wavescope_app.common import data
from wavescope_app.reports.html import render_report

PAGES = {"tuning": "landscape", "variants": "variants", "cycles": "cycles"}


def button(app, label):
    return next(button for button in app.button if button.label == label)


@pytest.mark.parametrize("page", ["overview", "compare", *PAGES.values()])
def test_an_empty_page_says_what_to_do(page):
    [advice] = open_page(page).info
    assert any(way in advice.value for way in ("wavescope ", "samples", "Rerun"))


@pytest.mark.parametrize(("kind", "page"), PAGES.items())
def test_failed_and_running_runs_render_compare_and_report(store, kind, page):
    failed = ended_run(store, kind, name=HOSTILE, error=HOSTILE)
    app = open_page(page, run=failed.id)
    assert f"This run failed. {HOSTILE}" in texts(app)
    assert button(app, "Resume")
    with running_run(store, kind) as running:
        assert "This run is running" in texts(open_page(page, run=running.id))
        assert "only what it has stored" in texts(open_page("compare", a=failed.id, b=running.id))
    assert "was interrupted" in texts(open_page(page, run=running.id))
    for runs in ([failed], [failed, running]):
        report = render_report(store, runs)
        assert "&lt;b&gt;x&lt;/b&gt;" in report
        assert "<b>x</b>" not in report


def test_a_link_to_a_deleted_run_says_so(store):
    ended_run(store, "cycles")
    assert "no cycles run gone" in texts(open_page("cycles", run="gone"))


def test_a_widget_that_the_page_changes_is_replaced_so_that_its_old_value_cannot_return(store):
    ended_run(store, "cycles")
    app = open_page("overview")
    assert app.text_input(key="url_search").set_value("typed").run().text_input[0].key == "url_search"
    app.query_params["search"] = "linked"
    box = app.run().text_input[0]
    assert (box.value, box.key) == ("linked", "url_search-1")


def test_choosing_another_run_puts_its_window_aside_but_following_a_link_keeps_it(store):
    first, second, third = (ended_run(store, "cycles").id for _ in range(3))
    app = open_page("cycles", run=first)
    app.query_params.update(run=second, to="8", view="Timeline")
    assert set(app.run().query_params) == {"run", "to", "view"}
    assert set(app.selectbox[0].set_value(third).run().query_params) == {"run", "view"}
    assert set(app.selectbox[0].set_value(second).run().query_params) == {"run", "to", "view"}


def test_search_looks_in_names_and_notes_in_any_case(store):
    ended_run(store, "cycles", name="Stencil")
    ended_run(store, "tuning", name="gemm", notes="after the STENCIL change")
    ended_run(store, "tuning", name="attention")
    assert list(open_page("overview", search="stencil").dataframe[0].value["name"]) == ["gemm", "Stencil"]
    assert list(open_page("overview", search="stencil", kind="cycles").dataframe[0].value["name"]) == [
        "Stencil"
    ]


def test_the_default_baseline_is_chosen_and_the_pair_swaps(store):
    baseline, _, newest = (ended_run(store, "cycles") for _ in range(3))
    store.set_baseline(baseline, True)
    app = open_page("compare")
    assert [box.value for box in app.selectbox] == [baseline.id, newest.id]
    assert [box.value for box in button(app, "Swap").click().run().selectbox] == [newest.id, baseline.id]


@pytest.mark.parametrize("action", ["Rerun", "Resume"])
def test_off_loopback_a_button_runs_no_code(store, monkeypatch, action):
    monkeypatch.setattr(data.st, "get_option", lambda name: "0.0.0.0")
    run = ended_run(store, "variants", task="search", executes="python", params={"model": "m.py:build"})
    assert "--allow-source" in texts(button(open_page("variants"), action).click().run())
    assert store.runs() == [run]


def test_every_view_of_every_sample_renders_without_pytorch(store):
    samples = load_samples(store)
    script = """
import sys
from support.pages import open_page
for page, run in (word.split(":") for word in sys.argv[1:]):
    app = open_page(page, run=run)
    for place, view in enumerate(app.button_group[0].options):
        app.query_params["view"] = view
        assert not (app.run() if place else app).exception, (page, view)
        assert not any(":red-badge[Error]" in text.value for text in app.markdown), (page, view)
open_page("compare")
assert not {"torch", "triton", "llvmlite", "transformers"} & set(sys.modules)
"""
    pages = ["overview:", *(f"{PAGES[run.kind]}:{run.id}" for run in samples)]
    command = [sys.executable, "-c", script, *pages]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    assert all(run.machine for run in samples)


def test_a_query_is_cached_until_its_run_changes(store):
    calls = []

    def notes(reader, run_id):
        calls.append(run_id)
        return reader.run(run_id).notes

    run = ended_run(store, "cycles", notes="old")
    assert (data.cached(notes, run), data.cached(notes, run), len(calls)) == ("old", "old", 1)
    store.annotate(run.id, name=run.name, notes="new")
    assert data.cached(notes, store.run(run.id)) == "new"


def test_users_text_is_escaped_where_markdown_is_read(store):
    run = ended_run(store, "cycles", notes="a.__b__*c* ![i](x)")
    assert r"a\.\_\_b\_\_\*c\* \!\[i\]\(x\)" in texts(open_page("cycles", run=run.id))
