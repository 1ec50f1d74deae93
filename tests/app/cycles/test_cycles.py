from itertools import pairwise
from random import Random

import pytest

from support.pages import charts, open_page, texts
from support.runs import HOSTILE, ended_run, run_here, running_run
from support.traces import AREA, levels, workers_folder, write_calyx, write_vcd
from wavescope.cycles.run.requests import trace_request
from wavescope.jobs import control
from wavescope_app.common.sections import comparison_report
from wavescope_app.cycles.figures.timeline import bar_colours

VIEWS = ["Timeline", "Flame graph", "Statistics", "Source", "Area"]


@pytest.fixture
def store(store):
    with store.write() as db:
        db.execute("UPDATE meta SET samples_loaded = true")
    return store


@pytest.fixture
def run(store, tmp_path):
    folder = workers_folder(tmp_path / "build", repeats=4, utilization=AREA)
    (folder / "calyx.futil").write_text("// <img src=x>\n" * 30)
    return run_here(store, trace_request(folder))


def button(app, label):
    return next(button for button in app.button if button.label == label)


def test_with_no_runs_the_page_offers_the_form(store):
    app = open_page("cycles")
    assert "No profiles yet" in texts(app)
    assert "Upload a trace first" in texts(button(app, "Profile").click().run())


def test_an_upload_becomes_a_run(store, tmp_path):
    app = open_page("cycles")
    files = [
        (path.name, path.read_bytes(), "text/plain") for path in workers_folder(tmp_path / "build").iterdir()
    ]
    app.file_uploader[0].set_value(files)
    button(app, "Profile").click().run()
    [run] = store.runs("cycles")
    assert control.wait(store, run.id).summary["cycles"] == 8


def test_failed_and_running_runs_render(store):
    failed = ended_run(store, "cycles", task="trace", error="clk never rises")
    assert "clk never rises" in texts(open_page("cycles", run=failed.id))
    with running_run(store, "cycles") as running:
        assert "This run is running" in texts(open_page("cycles", run=running.id))


def test_every_view_renders(run):
    pages = {view: open_page("cycles", run=run.id, view=view) for view in VIEWS}
    assert [(m.label, m.value) for m in pages["Timeline"].metric][:2] == [
        ("Cycles", "32"),
        ("Control overhead", r"62\.5\%"),
    ]
    assert "takes 32 cycles over 4 runs, and 62.5% of them go to control" in texts(pages["Timeline"])
    assert sum(charts(pages["Flame graph"])[0]["data"][0]["values"]) == pytest.approx(32)
    assert "invoke_w0" in set(pages["Statistics"].dataframe[-1].value["name"])
    assert any("&lt;img src=x&gt;" in html.proto.body for html in pages["Source"].get("html"))
    assert len(charts(pages["Area"])) == 2
    for table in ("instances", "arms"):
        assert charts(open_page("cycles", run=run.id, view="Statistics", table=table))[0]["data"]
    assert " ~ L" not in str([charts(pages[view]) for view in VIEWS[:2]])


def test_the_url_holds_the_window_and_the_buttons_move_it(run):
    app = open_page("cycles", run=run.id, cycle="10", **{"from": "8", "to": "16"})
    assert charts(app)[0]["layout"]["xaxis"]["range"] == [8, 16]
    assert "      invoke_w0   [10 to 13]\n        w [worker]" in texts(app)
    for label, window in (
        ("Zoom in", [11, 13]),
        ("Later", [12, 14]),
        ("Zoom out", [9, 17]),
        ("All", [0, 32]),
    ):
        assert charts(button(app, label).click().run())[0]["layout"]["xaxis"]["range"] == window
    wild = open_page("cycles", run=run.id, cycle="-4", lanes="x", **{"from": "9" * 30, "to": "0"})
    assert charts(wild)[0]["layout"]["xaxis"]["range"] == [31, 32]


def test_an_end_that_is_typed_past_the_other_takes_it_along(run):
    app = open_page("cycles", run=run.id, **{"from": "20", "to": "30"})
    for label, typed, window in (("Up to", 12, [2, 12]), ("From cycle", 5, [5, 12]), ("Up to", 99, [5, 32])):
        next(box for box in app.number_input if box.label == label).set_value(typed).run()
        assert [box.value for box in app.number_input][:2] == window
        assert charts(app)[0]["layout"]["xaxis"]["range"] == window


def test_a_filter_that_matches_nothing_says_so(run):
    assert "No lane matches" in texts(open_page("cycles", run=run.id, filter="(["))
    assert "No stack matches" in texts(open_page("cycles", run=run.id, filter="([", view="Flame graph"))
    assert (
        open_page("cycles", run=run.id, filter="([", view="Statistics", table="arms")
        .dataframe[-1]
        .value.empty
    )


def test_two_runs_share_one_axis_and_a_differential_flame_graph(store, run, tmp_path):
    signals = {"go": "11", "done": ".1", "gUG___main_group_probe_out": "1"}
    short = run_here(store, trace_request(write_calyx(tmp_path / "one-cycle.vcd", signals)))
    layout = charts(open_page("cycles", run=short.id, beside=run.id))[0]["layout"]
    assert layout["xaxis"]["range"] == [0, 32]
    assert sum(tick.startswith("<b>") for tick in layout["yaxis"]["ticktext"]) == 2
    said = texts(open_page("cycles", run=short.id, beside=run.id, cycle="10"))
    assert "In cycle 10, nothing runs: one-cycle has ended, after 1 cycle." in said
    assert "All that is active in cycle 10 of build" in said
    sections = {section.title: section.content for section in comparison_report(store, run, short)}
    [flame] = sections["Differential flame graph"].data
    changes = dict(zip(flame.labels, flame.marker.colors, strict=True))
    assert (changes["main -31"], changes["g +1"], changes["init -4"]) == (-100 * 31 / 32, 100, -100)
    assert sections["Cycles won and lost"]["change"].sum() == -31


def test_hostile_names_stay_text(store, tmp_path):
    name = "<b>__a__*b*$x$%{y}</b>波"
    signals = {f"top.{name}.{name}_{end}": levels("1.11.1") for end in ("valid", "ready", "state:2")}
    run = run_here(store, trace_request(write_vcd(tmp_path / "t.vcd", signals), name=HOSTILE))
    for query in (
        {"view": "Timeline"},
        {"view": "Flame graph"},
        *({"view": "Statistics", "table": t} for t in ("states", "handshakes")),
    ):
        figure = str(charts(open_page("cycles", run=run.id, **query)))
        assert "&lt;b&gt;__a__*b*&#36;x" in figure
        assert "<b>__a__" not in figure


def test_a_trace_in_which_nothing_changes_renders(store, tmp_path):
    run = run_here(store, trace_request(write_vcd(tmp_path / "t.vcd", {"top.a": [0, 0]})))
    for view in VIEWS[:2]:
        assert "No signal changes" in texts(open_page("cycles", run=run.id, view=view))
    assert comparison_report(store, run, run)


@pytest.mark.parametrize(
    ("content", "clock", "message"),
    [(b"", "", "t.vcd is empty"), (b"no dump", "", "t.vcd"), (None, "clck", "has no signal 'clck'")],
)
def test_a_bad_trace_or_clock_is_refused_before_it_queues(store, tmp_path, content, clock, message):
    content = write_vcd(tmp_path / "t.vcd", {"top.a": [0, 1]}).read_bytes() if content is None else content
    app = open_page("cycles")
    app.file_uploader[0].set_value([("t.vcd", content, "text/plain")])
    app.text_input(key="trace_clock").set_value(clock)
    assert message in texts(button(app, "Profile").click().run())
    assert (store.runs(), app.text_input(key="trace_clock").value) == ([], clock)


def test_neighbouring_groups_never_share_a_colour():
    random = Random(0)
    labels = [f"group{random.randrange(60)}" for _ in range(150)]
    colours = bar_colours([0] * len(labels), ["group"] * len(labels), labels)
    assert all((a == b) == (x == y) for (a, x), (b, y) in pairwise(zip(labels, colours, strict=True)))
