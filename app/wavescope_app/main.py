"""Navigation, the job strip, and the one place where expected failures are caught."""

from pathlib import Path

import streamlit as st

from wavescope_app.common import url
from wavescope_app.common.jobs import job_strip, receipt
from wavescope_app.common.text import guarded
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


# A Material icon here would be fetched from Google.
st.set_page_config(page_title="Wavescope", page_icon=str(HERE / "icon.svg"), layout="wide")
st.logo(str(HERE / "logo.svg"), size="large")
st.html(HERE / "style.css")
pages = [
    st.Page(f"{name}/page.py", url_path=name, title=name.title(), icon=icon) for name, icon in PAGES.items()
]
page = st.navigation([st.Page(home, default=True, visibility="hidden"), *pages], position="top")
guarded(job_strip)
with url.deferred_writes(), st.container():  # the container keeps what follows in one place from page to page
    guarded(page.run)
receipt()
preload()
