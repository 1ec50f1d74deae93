import pytest
from playwright.sync_api import expect, sync_playwright

from support.dashboard import dashboard, launch_chromium
from support.installing import install_wheel
from wavescope.jobs import control
from wavescope.store.store import Store

expect.set_options(timeout=120_000)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """The first start of a dashboard installed from a wheel: its URL, its store and its program."""
    folder = tmp_path_factory.mktemp("installed")
    program, store = install_wheel(folder), Store(folder / "runs.duckdb")
    with dashboard(store.path, [program]) as url:
        yield url, store, program
    for run in store.runs():
        control.cancel(store, run.id)


@pytest.fixture(scope="module")
def chromium():
    with sync_playwright() as playwright:
        yield launch_chromium(playwright)


@pytest.fixture
def new_page(served, chromium):
    """Opens a browser session. None may show a traceback or ask another host for anything."""
    url, sessions, foreign = served[0], [], []

    def watch(request):
        if not request.url.startswith((url, "data:", "blob:", "file:")):
            foreign.append(request.url)

    def open_session():
        sessions.append(chromium.new_context(base_url=url, viewport={"width": 1280, "height": 1000}))
        sessions[-1].on("request", watch)
        sessions[-1].set_default_timeout(120_000)
        return sessions[-1].new_page()

    yield open_session
    tracebacks = [
        text for s in sessions for text in s.pages[0].get_by_test_id("stException").all_inner_texts()
    ]
    for session in sessions:
        session.close()
    assert (tracebacks, foreign) == ([], [])


@pytest.fixture
def page(new_page):
    return new_page()
