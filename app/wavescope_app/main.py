"""Navigation, the job strip, and the one place where expected failures are caught."""

import streamlit as st

from wavescope.errors import WavescopeError
from wavescope_app.widgets.jobs import job_strip
from wavescope_app.widgets.text import notice

PAGES = {
    "overview": ":material/list:",
    "landscape": ":material/landscape:",
    "variants": ":material/account_tree:",
    "cycles": ":material/view_timeline:",
    "compare": ":material/compare_arrows:",
}


def home() -> None:
    # Streamlit serves its default page at `/` alone, and `/overview` must work too.
    st.switch_page("views/overview.py")


st.set_page_config(page_title="Wavescope", page_icon=":material/ssid_chart:", layout="wide")
st.html("<style>[data-testid=stMainBlockContainer] {padding: 4rem 2.5rem 3rem}</style>")
pages = [st.Page(f"views/{name}.py", title=name.title(), icon=icon) for name, icon in PAGES.items()]
page = st.navigation([st.Page(home, default=True, visibility="hidden"), *pages], position="top")
try:
    job_strip()
    page.run()
except WavescopeError as error:
    notice("error", str(error))
