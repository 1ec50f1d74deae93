import json

import pytest

from support.calyx import BITS, IMPORTS, TRIPLE, compiler
from support.pages import charts, open_page, texts
from support.runs import HOSTILE, ended_run, run_here
from wavescope.calyx.errors import SourceError
from wavescope.calyx.run.requests import profile_request
from wavescope.jobs import control
from wavescope.resources import DATA as DATA_FOLDER
from wavescope.store.bundles import import_bundle
from wavescope_app.common.sections import run_report
from wavescope_app.cycles import calyx_forms

DATA = json.dumps({"m": {"data": [5, 0], "format": BITS}})


@pytest.fixture(autouse=True)
def _jobs_run_at_once(monkeypatch):
    monkeypatch.setenv("WAVESCOPE_ALLOW_SOURCE", "1")
    monkeypatch.setattr(control, "submit", run_here)


def profiled(store, folder, text=TRIPLE):
    compiler()
    (folder / "p.futil").write_text(text)
    (folder / "p.data").write_text(DATA)
    return run_here(store, profile_request(folder / "p.futil", None, name=HOSTILE))


def labelled(elements, label):
    return next(element for element in elements if element.label == label)


def test_advice_leads_by_apply_to_before_against_after(store, tmp_path):
    run = profiled(store, tmp_path)
    app = open_page("cycles", run=run.id, view="Advice")
    assert "With and without probes" in texts(app)
    assert "test that takes a cycle" in set(app.dataframe[-1].value["pattern"])
    assert "The most promising change is on line" in texts(app)
    labelled(app.button, "Apply").click().run()
    child = store.run("latest")
    assert (child.task, child.parent_id) == ("improve", run.id)
    app = open_page("cycles", run=child.id, view="Advice", detail="Diff")
    before_after = charts(app)[0]["data"]
    totals = [sum(bar["x"][row] for bar in before_after) for row in (0, 1)]
    assert totals == [child.summary["cycles_after"], run.summary["cycles"]]
    assert "+    static<1> group gather" in texts(app)
    assert "Area and clock rate are not" in texts(app)


def test_a_failed_program_is_mended_and_rerun_with_other_data_and_passes(store, tmp_path, monkeypatch):
    with pytest.raises(SourceError):
        profiled(store, tmp_path, TRIPLE.replace("gather; step;", "gather; stop;"))
    failed, typed = store.run("latest"), {}
    monkeypatch.setattr(calyx_forms, "edited", lambda key, text: typed.get(key.partition("_")[0], text))
    app = open_page("cycles", run=failed.id, view="Edit")
    assert not {"Resume", "Rerun"} & {button.label for button in app.button}
    typed.update(source=TRIPLE, data="")
    assert "p.data" in texts(labelled(app.button, "Rerun with these changes").click().run())
    assert store.runs() == [failed]
    typed.update(data=DATA.replace("[5,", "[7,"))
    labelled(app.multiselect, "Passes to switch off").set_value(["group2seq"])
    labelled(app.button, "Rerun with these changes").click().run()
    run = store.run("latest")
    assert (run.parent_id, run.summary["memories"]) == (failed.id, {"m": [7, 21]})
    assert run.command == "wavescope profile p.futil --data p.data --disable-pass group2seq"
    assert "in the trace" not in texts(open_page("cycles", run=run.id, cycle="1"))


def test_a_program_in_the_trace_form_is_sent_to_its_own_which_asks_for_its_field(store):
    compiler()
    app = open_page("cycles")
    app.file_uploader[0].set_value([("p.futil", TRIPLE.encode(), "text/plain")]).run()
    assert "p.futil is a program, not a trace" in texts(labelled(app.button, "Profile").click().run())
    app.button_group[0].set_value("A Calyx program").run()
    assert "Give them with “Data”." in texts(app.button(key="calyx_profile").click().run())
    assert store.runs() == []


def test_an_uploaded_program_is_profiled(store):
    compiler()
    app = open_page("cycles", run=ended_run(store, "cycles").id)
    labelled(app.toggle, "New run").set_value(True).run()
    next(c for c in (*app.button_group, *app.radio) if "A Calyx program" in c.options).set_value(
        "A Calyx program"
    ).run()
    texts = {"parts.futil": IMPORTS, "p.futil": TRIPLE.replace(IMPORTS, 'import "lib/parts.futil";')}
    files = [(name, text.encode(), "text/plain") for name, text in (texts | {"mine.json": DATA}).items()]
    app.file_uploader(key="cycles_files").set_value(files).run()
    app.button(key="calyx_profile").click().run()
    run = store.run("latest")
    assert run.summary["memories"] == {"m": [5, 15]}
    assert run.command == "wavescope profile p.futil --data mine.json"


def test_off_loopback_source_is_not_run(store, tmp_path, monkeypatch):
    run = profiled(store, tmp_path)
    monkeypatch.delenv("WAVESCOPE_ALLOW_SOURCE")
    monkeypatch.setattr("streamlit.get_option", {"server.address": "0.0.0.0"}.get)
    assert "Apply" not in [button.label for button in open_page("cycles", run=run.id, view="Advice").button]
    app = open_page("cycles", run=run.id, view="Edit")
    assert "Rerun with these changes" not in [button.label for button in app.button]
    assert "--allow-source" in texts(app)


@pytest.mark.parametrize(
    ("sample", "title", "column"),
    [("packet-queue", "Advice", "message"), ("packet-queue-improved", "Changes", "rule")],
)
def test_a_report_holds_the_checks_and_the_advice_or_the_changes(store, sample, title, column):
    run = import_bundle(store, DATA_FOLDER / f"samples/calyx-{sample}.wavescope")
    sections = {section.title: section.content for section in run_report(store, run)}
    assert "With and without probes" in sections["Checks"]
    assert sections[title][column].nunique() > 3
