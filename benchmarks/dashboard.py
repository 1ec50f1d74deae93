"""How long each page and each widget change takes in Chromium with 200 runs stored.

The peer is the least that Streamlit can do: a page that draws three bars, or a surface of four points.
Run it from the checkout: python benchmarks/dashboard.py
"""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import timedelta
from itertools import cycle, islice
from pathlib import Path

import psutil
from playwright.sync_api import Browser, Locator, Page, sync_playwright

from wavescope.store.runs import Run, new_run_id
from wavescope.store.samples import load_samples
from wavescope.store.store import Store

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.dashboard import dashboard, free_port, launch_chromium, listening, settle, visit
from support.jobs import until

RUNS = 200
REST_S = 20
PAGES = {"tuning": "landscape", "variants": "variants", "cycles": "cycles"}
PEER = """
import plotly.graph_objects as go, streamlit as st
show, solid, top = st.toggle("Show"), st.toggle("Solid"), 3 + st.toggle("More")
if show:
    st.plotly_chart(go.Figure(go.Surface(z=[[1, 2], [2, top]]) if solid else go.Bar(y=[1, 2, top])))
"""
TAB, FIRST_CHART, SURFACE = "new tab", "first chart, in a new tab's first seconds", "3-D surface"
# From the press of a button or key until the server has answered and the last change is on the screen.
STOPWATCH = """
let answered, frame, gl;
window.pressed = 0;
const start = () => { window.pressed = window.changed = performance.now(); answered = false; };
addEventListener("pointerdown", start, true);
addEventListener("keydown", start, true);
function stop() {
  gl?.readPixels(0, 0, 1, 1, gl.RGBA, gl.UNSIGNED_BYTE, new Uint8Array(4));  // waits for WebGL to finish
  [gl, window.changed] = [null, performance.now()];
}
const shown = () => { frame ||= requestAnimationFrame(() => { frame = 0; setTimeout(stop); }); };
// Not the page's content: the header, and what is hidden or there for screen readers alone.
const ASIDE = "header, canvas, [aria-live], .st-key-unseen";
const aside = node => (node.closest ? node : node.parentElement)?.closest(ASIDE);
new PerformanceObserver(() => { window.busy = performance.now(); }).observe({type: "longtask"});
new MutationObserver(changes => {
  if (changes.some(change => !aside(change.target))) shown();
}).observe(document, {childList: true, characterData: true, subtree: true});
new MutationObserver(([{target}]) => {
  if (!answered && (answered = target.dataset.testScriptState === "notRunning")) shown();
}).observe(document, {attributeFilter: ["data-test-script-state"], subtree: true});
// Tables and the surface are painted on canvases.
const {fillText} = CanvasRenderingContext2D.prototype, {clear} = WebGLRenderingContext.prototype;
CanvasRenderingContext2D.prototype.fillText = function (...args) { shown(); fillText.apply(this, args); };
WebGLRenderingContext.prototype.clear = function (mask) { gl = this; shown(); clear.call(this, mask); };
"""


def fill(store: Store) -> list[Run]:
    """Copy the samples, rows and all, up to RUNS runs. Returns the samples."""
    samples = load_samples(store)
    with store.read() as db:
        rows = {run.id: {table: db.rows(run.id, table) for table in db.tables()} for run in samples}
    for number, run in enumerate(islice(cycle(samples), RUNS - len(samples))):
        earlier = run.created_at - timedelta(days=1 + number)
        copy = replace(run, id=new_run_id(), name=f"{run.name} {number}", created_at=earlier)
        with store.write() as db:
            db.add_run(copy)
            for table, batch in rows[run.id].items():
                db.append(copy.id, table, batch)
    return samples


def timed(page: Page, act: Callable[[], object]) -> float:
    act()
    settle(page)
    until(browser_is_idle)
    return float(page.evaluate("window.changed - window.pressed")) / 1000


def timed_until(page: Page, act: Callable[[], object], selector: str) -> float:
    """For a tab's first seconds, in which it goes on drawing out of sight."""
    act()
    page.wait_for_selector(selector)
    return float(page.evaluate("performance.now() - window.pressed")) / 1000


def new_tab(browser: Browser, url: str | None = None) -> Page:
    """With nothing in its cache."""
    page = browser.new_page(base_url=url, viewport={"width": 1280, "height": 900})
    page.add_init_script(STOPWATCH)
    return page


def link(page: Page, name: str) -> Locator:
    return page.get_by_test_id("stTopNavLink").filter(has_text=name)


def browser_cpu_s(seconds: float) -> float:
    """The CPU time that the browser uses in the next few seconds."""

    def cpu_s() -> float:
        return sum(sum(process.cpu_times()[:2]) for process in browser if process.is_running())

    browser = [child for child in psutil.Process().children(recursive=True) if "chrom" in child.name()]
    before = cpu_s()
    time.sleep(seconds)
    return cpu_s() - before


def browser_is_idle(seconds: float = 0.3) -> bool:
    return browser_cpu_s(seconds) < 0.1


def resting_load(page: Page) -> None:
    """What pausing the 3-D scene saves: on show it asks for frames, as it otherwise would on every page."""
    for name, state in (("Surface", "running"), ("Slice", "paused")):
        timed(page, page.get_by_test_id("stButtonGroup").get_by_text(name, exact=True).click)
        until(lambda: browser_is_idle(seconds=0.7))
        print(f"{browser_cpu_s(REST_S) / REST_S:6.1%} of a core at rest, with the 3-D scene {state}")


def widget_changes(page: Page) -> Iterator[tuple[str, float]]:
    """Change the first few widgets of each kind in the view on show."""

    def first(count: int, selector: str) -> Iterator[Locator]:
        found = page.locator(f"[class*=st-key-url_]:not([class*=st-key-url_view]) {selector}:visible")
        return (found.nth(place) for place in range(count) if place < found.count())

    def enter(field: Locator, text: str) -> tuple[str, float]:
        field.fill(text)
        return field.get_attribute("aria-label") or "", timed(page, lambda: field.press("Enter"))

    for toggle in first(2, "[data-testid=stCheckbox] label"):
        yield toggle.inner_text(), timed(page, toggle.click)
    of_runs = "[aria-label=Run], [aria-label=Baseline], [aria-label=Candidate]"
    for box in first(2, f"[data-testid=stSelectbox] input:not({of_runs})"):
        label = box.get_attribute("aria-label") or ""
        while not page.get_by_role("option").count():  # a redraw under the pointer closes the list again
            box.click()
            page.wait_for_timeout(400)
        if (others := page.get_by_role("option", selected=False)).count():
            yield label, timed(page, others.first.click)
        else:
            page.keyboard.press("Escape")
    for field in first(1, "[data-testid=stNumberInputField]"):
        yield enter(field, str(int(field.input_value()) + 8))
    for button in first(1, "[data-testid=stButtonGroup] button:nth-child(2)"):
        yield button.inner_text(), timed(page, button.click)
    for field in first(1, "input[aria-label^=Filter]"):
        yield from (enter(field, text) for text in ("a", ""))
    for field in first(1, "input[aria-label='Your shape']"):
        yield enter(field, field.input_value().replace("m=", "m=1", 1))


def header_changes(page: Page) -> Iterator[tuple[str, float]]:
    for label in ("New run", "Export", "Details"):
        control = page.get_by_text(label, exact=True).first
        yield label, timed(page, control.click)
        timed(page, control.click)  # close it


def views_and_widgets(page: Page, subject: str, note: Callable[[str, str, float], None]) -> None:
    buttons = page.locator("[class*=st-key-url_view] button")
    for place, name in enumerate(buttons.all_inner_texts() or [""]):
        if name and buttons.nth(place).get_attribute("aria-checked") != "true":
            note("view", f"{subject}, {name}", timed(page, buttons.nth(place).click))
            assert buttons.nth(place).get_attribute("aria-checked") == "true", page.url
        for label, seconds in widget_changes(page):
            note("widget", f"{subject}, {name}, {label}", seconds)


def measure(page: Page, store: Store, samples: list[Run]) -> list[tuple[str, str, float]]:
    timings: list[tuple[str, str, float]] = []

    def note(kind: str, what: str, seconds: float) -> None:
        timings.append((SURFACE if ", Surface" in what else kind, what, seconds))
        print(f"{seconds:6.2f} s  {kind}: {what}", flush=True)

    def go_to(name: str) -> float:
        return timed(page, link(page, name).click)

    def choose(label: str, run: Run) -> float:
        page.get_by_label(label, exact=True).fill(run.id)
        return timed(page, page.get_by_role("option").first.click)

    note(
        TAB, "Overview", timed_until(page, lambda: page.goto("/overview"), "[data-testid=stDataFrame] canvas")
    )
    until(lambda: browser_is_idle(seconds=1.5))
    print(f"{page.evaluate('window.busy') / 1000:6.2f} s  until the tab has loaded what later pages need")
    pages = ["Landscape", "Variants", "Cycles", "Compare"]
    for kind, names in (("page, first visit", pages), ("page", ["Overview", *pages, "Overview"])):
        for name in names:
            note(kind, name, go_to(name))
    views_and_widgets(page, "overview", note)
    # Copies, of which the server has cached nothing.
    for sample in {(run.kind, run.task): run for run in samples}.values():
        opened, baseline, candidate = [run for run in store.runs() if run.headline == sample.headline][-3:]
        go_to(PAGES[sample.kind].title())
        note("run", sample.name, choose("Run", opened))
        for label, seconds in header_changes(page):
            note("widget", f"{sample.name}, {label}", seconds)
        views_and_widgets(page, sample.name, note)
        go_to("Compare")
        choose("Candidate", candidate)
        note("comparison", sample.name, choose("Baseline", baseline))
        views_and_widgets(page, f"comparing {sample.name}", note)
    return timings


def peer_seconds(page: Page, folder: Path) -> dict[str, float]:
    """The peer of each kind of change; the key "" serves the rest."""
    (folder / "peer.py").write_text(PEER)
    port = free_port()
    flags = [f"--server.port={port}", "--server.address=127.0.0.1", "--browser.gatherUsageStats=false"]
    command = [sys.executable, "-m", "streamlit", "run", "peer.py", "--server.headless=true", *flags]

    def redraw() -> float:
        return statistics.median(timed(page, page.get_by_text("More").click) for _ in range(5))

    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as server:
        try:
            until(lambda: listening(port))
            seconds = {TAB: timed_until(page, lambda: page.goto(f"http://127.0.0.1:{port}"), "text=More")}
            seconds[FIRST_CHART] = timed_until(page, page.get_by_text("Show").click, ".main-svg")
            seconds[""] = redraw()
            timed(page, page.get_by_text("Solid").click)
            return seconds | {SURFACE: redraw()}
        finally:
            server.kill()


def main() -> None:
    with tempfile.TemporaryDirectory() as name, sync_playwright() as playwright:
        store = Store(Path(name) / "runs.duckdb")
        samples, browser = fill(store), launch_chromium(playwright)
        with dashboard(store.path) as url:
            with new_tab(browser, url) as page:
                timings = measure(page, store, samples)
            with new_tab(browser, url) as page:
                visit(page, "/overview")
                seconds = timed_until(page, link(page, "Landscape").click, ".st-key-winners .main-svg")
                timings.insert(1, (FIRST_CHART, "Landscape", seconds))
                resting_load(page)
        with new_tab(browser) as page:
            peers = peer_seconds(page, Path(name))
    print("\n| Change | Count | Over 1 s | Median s | Peer s | Median / peer | Slowest s | Slowest |")
    print("|---|---|---|---|---|---|---|---|")
    for kind in dict.fromkeys(kind for kind, _, _ in timings):
        group = [(seconds, what) for other, what, seconds in timings if other == kind]
        median, (slowest, what) = statistics.median(seconds for seconds, _ in group), max(group)
        over, peer = sum(seconds >= 1 for seconds, _ in group), peers.get(kind, peers[""])
        figures = f"{median:.2f} | {peer:.2f} | {median / peer:.1f} | {slowest:.2f}"
        print(f"| {kind} | {len(group)} | {over} | {figures} | {what} |")


if __name__ == "__main__":
    main()
