"""Nothing typed or chosen is lost: on a slow connection, in the history, or while jobs come and go."""

from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect
from streamlit.proto.BackMsg_pb2 import BackMsg
from streamlit.proto.ForwardMsg_pb2 import ForwardMsg

from support.calyx import compiler
from support.dashboard import (
    CHART,
    dashboard,
    drawn,
    new_run,
    press,
    query,
    settle,
    start,
    tick,
    type_into,
    upload,
    view,
    visit,
)
from support.jobs import until
from support.runs import ended_run, running_run
from wavescope.jobs.liveness import JobFiles, Progress
from wavescope.store.store import Store


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    store = Store(tmp_path_factory.mktemp("served") / "runs.duckdb")
    with dashboard(store.path) as url:
        yield url, store, None


class Line:
    """The page's socket, whose answers can be held back and whose requests can be dropped."""

    def __init__(self, page):
        self.page, self.requests, self.held, self.to_drop = page, [], None, 0
        page.route_web_socket("**/_stcore/stream", self._relay)

    def _relay(self, browser):
        self.browser, server = browser, browser.connect_to_server()

        def send(message):
            if (request := BackMsg.FromString(message)).HasField("rerun_script"):
                self.requests.append(request)
                if self.to_drop:
                    self.to_drop -= 1
                    return
            server.send(message)

        browser.on_message(send)
        server.on_message(lambda message: (browser.send if self.held is None else self.held.append)(message))

    def wait_for_runs(self, count):
        def ended():
            self.page.wait_for_timeout(50)
            messages = map(ForwardMsg.FromString, self.held)
            return sum(each.HasField("script_finished") for each in messages) >= count

        until(ended)

    @contextmanager
    def slow(self):
        self.held = []
        yield
        held, self.held = self.held, None
        for message in held:
            self.browser.send(message)


def chosen_view(page):
    return page.locator("[class*=st-key-url_view] [aria-checked=true]")


def preloaded(page):
    page.wait_for_function("window.wavescopePreloaded")
    settle(page)


def place(page):
    return urlsplit(page.url).path, query(page)


def go(page, step):
    step()
    settle(page)
    return place(page)


def test_a_click_made_before_the_answer_to_the_last_one_does_not_undo_it(served, page):
    line = Line(page)
    visit(page, f"/cycles?run={served[1].run('matmul').id}&view=Timeline")
    with line.slow():
        page.get_by_role("button", name="Zoom in").click()
        line.wait_for_runs(1)
        page.get_by_test_id("stButtonGroup").get_by_text("Statistics").click()
        line.wait_for_runs(2)
        page.get_by_text("New run", exact=True).click()
        line.wait_for_runs(3)
    settle(page)
    expect(chosen_view(page)).to_have_text("Statistics")
    assert query(page).keys() >= {"from", "to"}
    assert query(page)["view"] == "Statistics"


def test_a_job_is_followed_without_a_request_and_moves_nothing(served, page):
    store, line = served[1], Line(page)
    x_range = "document.querySelector('.js-plotly-plot')._fullLayout.xaxis.range"
    visit(page, "/landscape")
    drawn(page)
    whole, button = page.evaluate(x_range), page.get_by_role("button", name="Rerun")
    page.locator(".js-plotly-plot").first.hover()
    page.locator("[data-title='Zoom in']").first.click()
    zoomed, box = until(lambda: (now := page.evaluate(x_range)) != whole and now), button.bounding_box()
    preloaded(page)
    with running_run(store, "cycles") as run:
        files = JobFiles(store.folder, run.id)
        files.begin(0)
        expect(page.get_by_role("progressbar", name="running")).to_be_visible()
        settle(page)
        requests = len(line.requests)
        for step in (1, 2):
            files.report(Progress(step, 3, f"Step {step}", left_s=61))
            expect(page.get_by_text(f"running: Step {step} (1:01 left)")).to_be_visible()
        assert (len(line.requests), button.bounding_box()) == (requests, box)
        press(page, "Cancel")
        expect(page.get_by_role("progressbar")).to_have_count(0)
        assert page.evaluate(x_range) == zoomed
    assert store.run(run.id).status == "cancelled"
    store.delete(run.id)


def test_a_page_does_not_stay_running_when_its_request_to_be_drawn_again_is_dropped(served, page):
    """Streamlit drops a request when another one overtakes it."""
    store, line = served[1], Line(page)
    with running_run(store, "cycles") as run:
        visit(page, f"/cycles?run={run.id}")
        preloaded(page)
        expect(page.get_by_text("This run is running")).to_be_visible()
        line.to_drop = 1
    expect(page.get_by_text("This run was interrupted")).to_be_visible()
    assert line.to_drop == 0
    store.delete(run.id)


def test_back_and_forward_take_one_step_each_and_the_top_bar_returns_to_what_was_left(served, page):
    store = served[1]
    chores = [ended_run(store, "cycles", name=f"chore {number}") for number in (1, 2)]
    visit(page, "/overview")
    steps = [
        lambda: type_into(page, "Filter", "chore"),
        lambda: tick(page, 0),
        lambda: tick(page, 1),
        lambda: press(page, "Compare"),
        lambda: press(page, "Landscape", "link"),
        lambda: view(page, "Slice"),
    ]
    places = [place(page), *(go(page, step) for step in steps)]
    assert [go(page, page.go_back) for _ in steps[2:]] == places[-2:1:-1]
    assert go(page, page.go_forward) == places[3]
    expect(page.get_by_label("Filter", exact=True).and_(page.locator("input"))).to_have_value("chore")
    press(page, "Compare")
    assert place(page) == places[4] == ("/compare", {"a": chores[0].id, "b": chores[1].id})
    press(page, "Overview", "link")
    assert place(page) == places[3]
    for run in chores:
        store.delete(run.id)


def test_an_edit_outlasts_views_a_reload_and_an_error_and_is_what_runs(served, page):
    compiler()
    store, first_line = served[1], page.locator(".ace_line").first
    sample = store.run("pipeline")
    visit(page, f"/cycles?run={sample.id}&view=Edit")
    first_line.click(position={"x": 0, "y": 5}, force=True)  # Ace takes clicks on a layer above its text
    page.keyboard.type("oops\n")
    view(page, "Advice")
    go(page, page.go_back)
    expect(first_line).to_have_text("oops")
    go(page, page.reload)
    runs = store.runs()
    press(page, "Rerun with these changes")
    expect(page.get_by_text("pipeline.futil, line 1:").first).to_be_visible()
    expect(page.locator(".ace_gutter-cell:is(.ace_error, :has(.ace_error))")).to_have_text("1")
    assert store.runs() == runs
    first_line.click(position={"x": 0, "y": 5}, force=True)
    page.keyboard.type("// ")
    run = start(page, store, "Rerun with these changes")
    assert store.file(run.id, "pipeline.futil").read_text().startswith("// oops\n")
    store.delete(run.id)


def test_a_form_outlasts_the_end_of_a_job_and_another_page(served, page, tmp_path):
    store, name = served[1], page.get_by_label("Name", exact=True)
    (tmp_path / "mine.vcd").write_text("no dump")
    with running_run(store, "cycles") as run:
        visit(page, f"/cycles?run={run.id}")
        new_run(page)
        upload(page, tmp_path / "mine.vcd")
        name.press_sequentially("half")
    expect(page.get_by_text("This run was interrupted")).to_be_visible()
    page.keyboard.type(" typed")
    press(page, "Overview", "link")
    go(page, page.go_back)
    expect(name).to_have_value("half typed")
    press(page, "Profile")
    expect(page.get_by_text("Error", exact=True)).to_be_visible()
    expect(page.get_by_text("Uploaded before: mine.vcd")).to_be_visible()
    store.delete(run.id)


def test_each_view_of_a_profile_shows_its_answer_and_its_chart_on_a_laptop(served, page):
    page.set_viewport_size({"width": 1280, "height": 800})
    answer = page.locator("[class*=st-key-answer_]").first
    picture = page.locator(f"{CHART}, [data-testid=stGraphVizChart]:not(.st-key-unseen *)").first
    for sample, views in (
        ("dma", ["Bottleneck", "Buses", "State machines"]),
        ("packet-queue", ["Flame graph", "Statistics", "Source", "Advice", "Timeline"]),
    ):
        visit(page, f"/cycles?run={served[1].run(sample).id}")
        for name in views:
            view(page, name)
            assert answer.bounding_box()["y"] < picture.bounding_box()["y"] < 330, name
    before = picture.bounding_box()
    page.mouse.click(before["x"] + before["width"] / 2, before["y"] + 100, delay=50)
    page.wait_for_url(lambda _: "cycle" in query(page))
    settle(page)
    expect(answer).to_contain_text(f"In cycle {int(query(page)['cycle']):,}, ")
    expect(answer).to_be_in_viewport()
    assert picture.bounding_box() == before
