"""Start the real dashboard, and Chromium, and use its pages."""

import re
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager
from urllib.parse import parse_qsl, urlsplit

from playwright.sync_api import expect

from support.jobs import until

CHECKOUT = (sys.executable, "-m", "wavescope")
CHART = ".js-plotly-plot:not(.st-key-unseen *)"
_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def dashboard(database, program=CHECKOUT):
    """Yield the URL of a dashboard over `database`, served from that file's folder."""
    port = free_port()
    command = [*program, "dashboard", "--port", str(port), "--db", database]
    with subprocess.Popen(command, cwd=database.parent) as server:
        try:
            until(lambda: listening(port) or server.poll() is not None)
            assert server.poll() is None, "the dashboard did not start"
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


def launch_chromium(playwright):
    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    assert executable, "Chromium is not on the PATH; `make tools` installs it"
    return playwright.chromium.launch(executable_path=executable, args=_QUIET)


def settle(page):
    """Wait until Streamlit has finished drawing."""
    idle = "[data-testid=stApp][data-test-script-state=notRunning]"
    for _ in range(2):  # a click takes a moment to start the script, and one run can ask for another
        page.wait_for_timeout(400)
        page.wait_for_selector(idle, timeout=120_000)
    page.wait_for_function("!document.querySelector('[data-testid=stSkeleton]')", timeout=120_000)


def visit(page, address):
    page.goto(address)
    settle(page)


def press(page, name, role="button"):
    """Click the control with this label, whatever icon stands beside it."""
    page.get_by_role(role).filter(has=page.get_by_text(name, exact=True)).locator(
        "visible=true"
    ).first.click()
    settle(page)


def view(page, name):
    page.get_by_test_id("stButtonGroup").get_by_text(name, exact=True).first.click()
    settle(page)


def query(page):
    return dict(parse_qsl(urlsplit(page.url).query))


def drawn(page):
    """The types of the traces that Plotly has drawn."""
    page.wait_for_selector(f"{CHART} .main-svg")
    charts = f"[...document.querySelectorAll('{CHART}')]"
    return set(page.evaluate(f"{charts}.flatMap(chart => chart._fullData ?? []).map(trace => trace.type)"))


def metric(page, label):
    tile = page.get_by_test_id("stMetric").filter(has=page.get_by_text(label, exact=True))
    return tile.first.get_by_test_id("stMetricValue")


def finished(page, store, before):
    """Wait until the page has gone to a run other than `before` and, unprompted, shows it ended."""
    page.wait_for_url(lambda _: query(page).get("run") not in (None, before))
    run_id = query(page)["run"]
    expect(page.get_by_role("button", name="Export")).to_be_enabled(timeout=600_000)
    until(lambda: not store.run(run_id).active, timeout_s=600)
    expect(page.get_by_text(re.compile("This run is (queued|running)"))).to_have_count(0)
    settle(page)
    run = store.run(run_id)
    assert run.status == "done", run.error
    return run


def start(page, store, button):
    before = query(page).get("run")
    press(page, button)
    return finished(page, store, before)


def new_run(page):
    page.get_by_text("New run", exact=True).click()
    settle(page)


def upload(page, files):
    page.locator("input[type=file]").first.set_input_files(files)
    expect(page.get_by_test_id("stFileChip").first).to_be_visible()
    expect(page.get_by_test_id("stFileChipIconSpinner")).to_have_count(0)
    settle(page)


def download(page, label, folder):
    with page.expect_download() as started:
        press(page, label)
    started.value.save_as(path := folder / started.value.suggested_filename)
    return path


def click_on(page, element, across=0.5, down=0.5):
    element.scroll_into_view_if_needed()
    box = element.bounding_box()
    page.mouse.move(box["x"] + across * box["width"], box["y"] + down * box["height"], steps=3)
    page.wait_for_timeout(300)  # Plotly takes a click only where it has seen a hover
    page.mouse.down()
    page.mouse.up()
    settle(page)


def tick(page, row):
    page.get_by_test_id("stDataFrame").first.click(position={"x": 16, "y": 28 * row + 48})
    settle(page)


def type_into(page, label, text):
    page.get_by_label(label, exact=True).and_(page.locator("input")).fill(text)
    page.keyboard.press("Enter")
    settle(page)
