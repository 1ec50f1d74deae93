"""Start the real dashboard, and Chromium."""

import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager
from urllib.parse import parse_qsl, urlsplit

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
