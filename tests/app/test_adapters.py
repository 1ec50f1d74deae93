"""What the dashboard relies on in Streamlit and plotly.js beyond their manuals.

`test_figures.py` checks `PlainFigure`, and `tests/browser` checks that these names still mean the same.
"""

import re
from pathlib import Path

import pytest
import streamlit

import wavescope_app

APP = Path(wavescope_app.__file__).parent
RELIED_ON = [
    ("style.css", "stMainBlockContainer", "stMainBlockContainer"),
    ("style.css", "stCaptionContainer", "stCaptionContainer"),
    ("style.css", "stMetricValue", "stMetricValue"),
    ("style.css", "stText", r"\WstText\W"),
    ("style.css", "data-tag", r"\Wdata-tag\W"),
    ("style.css", "infolayer", "infolayer"),
    ("common/state/idle.js", "stApp", r"\WstApp\W"),
    ("common/state/idle.js", "stDialog", r"\WstDialog\W"),
    ("common/state/idle.js", "notRunning", r"\WnotRunning\W"),
    ("common/state/history.js", "data-test-script-state", "data-test-script-state"),
    ("common/state/history.js", "pushState", r"window\.history\.pushState\("),
    ("preload.js", "stSkeleton", r"\WstSkeleton\W"),
    ("cycles/pointer.js", "nsewdrag", "nsewdrag"),
    ("landscape/scene.js", "window.Plotly", r"window\.Plotly="),
    ("landscape/scene.js", "contextLost", r"\.contextLost\|\|\(\w+\(\),requestAnimationFrame\("),
]


@pytest.fixture(scope="module")
def front_end():
    scripts = Path(streamlit.__file__).with_name("static").rglob("*.js")
    return "".join(path.read_text(encoding="utf-8") for path in scripts)


@pytest.mark.parametrize(("adapter", "name", "pattern"), RELIED_ON, ids=[row[1] for row in RELIED_ON])
def test_streamlits_front_end_still_has(front_end, adapter, name, pattern):
    assert name in (APP / adapter).read_text()
    found = bool(re.search(pattern, front_end))
    assert found, f"{adapter} relies on {name}, which Streamlit {streamlit.__version__} no longer has"


def test_every_element_of_streamlits_that_we_name_is_listed():
    named = {
        (path.relative_to(APP).as_posix(), name)
        for kind in ("py", "js", "css")
        for path in APP.rglob(f"*.{kind}")
        for name in re.findall(r"data-testid=\W?(\w+)", path.read_text())
    }
    assert named == {(adapter, name) for adapter, name, _ in RELIED_ON if name.startswith("st")}
