import pytest

from support.calyx import compiler
from support.pages import charts, open_page, texts
from support.runs import ended_run
from wavescope.calyx.run import face
from wavescope.jobs import control
from wavescope.resources import DATA
from wavescope.store.bundles import import_bundle
from wavescope_app.common.sections import run_report


@pytest.fixture
def run(store):
    return import_bundle(store, DATA / "samples/calyx-stencil-on-an-fpga.wavescope")


def labelled(elements, label):
    return next(element for element in elements if element.label == label)


def test_the_page_opens_on_the_time_saved_and_the_front(store, run):
    app = open_page("cycles", run=run.id)
    assert "% less than the original" in texts(app)
    assert "Another device or tool will give others" in texts(app)
    drawn = {point[0] for trace in charts(app)[0]["data"] for point in trace.get("customdata", ())}
    assert drawn == set(face.designs(store, run.id)["design"])
    assert len(run.summary["front"]) > 1


def test_each_design_has_its_own_diff_and_critical_path(store, run):
    assert "No change." in texts(open_page("cycles", run=run.id, design=0))
    assert "+++ design-2.futil" in texts(open_page("cycles", run=run.id, design=2))
    app = open_page("cycles", run=run.id, design=2, part="Critical path")
    steps = app.dataframe[-1].value
    mhz = face.designs(store, run.id).set_index("design")["mhz"][2]
    assert steps[["to the cell (ns)", "in it (ns)"]].sum().sum() == pytest.approx(1000 / mhz, abs=0.05)
    program = face.text(store, run.id, "design-2.futil").split("\n")
    assert steps["source"].tolist() == [program[line - 1].strip() for line in steps["line"]]


def test_the_area_view_is_filled_from_synthesis(run):
    app = open_page("cycles", run=run.id, view="Area")
    assert "The largest cell is main." in texts(app)
    assert "imported" not in texts(app)


def test_the_report_has_the_front_and_the_critical_path(store, run):
    sections = {section.title: section.content for section in run_report(store, run)}
    assert {"Time and area", "The front", "Critical path"} <= sections.keys()
    assert "Area and clock rate are not" not in sections["Checks"]


def test_the_form_asks_for_an_fpga_with_limits(store, monkeypatch):
    compiler()
    monkeypatch.setenv("WAVESCOPE_ALLOW_SOURCE", "1")
    started = []
    monkeypatch.setattr(control, "submit", lambda store, request: started.append(request) or failed)
    failed = ended_run(store, "cycles")
    app = open_page("cycles", run=failed.id, new="A Calyx program")
    labelled(app.toggle, "New run").set_value(True).run()
    labelled(app.selectbox, "FPGA").set_value("ecp5-45k").run()
    labelled(app.number_input, "Lowest MHz").set_value(80)
    labelled(app.multiselect, "Rewrites to leave out").set_value(["sink"])
    app.button(key="calyx_improve").click().run()
    params = started[0].params
    assert (params["fpga"], params["min_mhz"], params["without"]) == ("ecp5-45k", 80, ["sink"])
