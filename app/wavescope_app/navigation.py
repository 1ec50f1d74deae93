"""Navigation, the job strip, and the one place where expected failures are caught."""

from pathlib import Path

import streamlit as st

from wavescope.errors import WavescopeError
from wavescope_app.common.data import all_runs
from wavescope_app.common.jobs import import_notes, job_strip
from wavescope_app.common.state import address, scripts, watch
from wavescope_app.common.text import notice
from wavescope_app.preload import preload

HERE = Path(__file__).parent
PAGES = {
    "overview": ":material/list:",
    "landscape": ":material/landscape:",
    "variants": ":material/account_tree:",
    "cycles": ":material/view_timeline:",
    "compare": ":material/compare_arrows:",
}


def home() -> None:
    # Streamlit serves its default page at `/` alone, and `/overview` must work too.
    st.switch_page("overview/page.py")


def draw(page: st.Page) -> None:
    drawn = ""
    scripts.keep_history()
    # The containers keep what follows them in one place from page to page.
    strip, body = st.container(key="jobs"), st.container()
    with address.visit(page.url_path), body:
        try:
            drawn = watch.statuses(runs := all_runs())
            with strip:
                job_strip(runs)
            import_notes()
            page.run()
        except WavescopeError as error:
            notice("error", str(error))
    watch.watch(drawn)


# A Material icon here would be fetched from Google.
st.set_page_config(page_title="Wavescope", page_icon=str(HERE / "icon.svg"), layout="wide")
st.logo(str(HERE / "logo.svg"), size="large")
st.html(HERE / "style.css")
pages = [
    st.Page(f"{name}/page.py", url_path=name, title=name.title(), icon=icon) for name, icon in PAGES.items()
]
draw(st.navigation([st.Page(home, default=True, visibility="hidden"), *pages], position="top"))
preload()
