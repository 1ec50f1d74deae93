"""Render a page of the real app without a browser."""

import json
from pathlib import Path

from streamlit.testing.v1 import AppTest

import wavescope_app

MAIN = Path(wavescope_app.__file__).with_name("navigation.py")


def open_page(name, **query):
    app = AppTest.from_file(str(MAIN), default_timeout=120).run()  # which registers the pages
    app.switch_page(f"{name}/page.py")
    app.query_params.update(query)
    app.run()
    assert not app.exception, app.exception[0].value
    return app


def charts(app):
    """The JSON of each Plotly figure on the page."""
    scenes = [
        each.proto for each in app.get("bidi_component") if each.proto.component_name == "wavescope_scene"
    ]
    specs = [chart.proto.spec for chart in app.get("plotly_chart")]
    return [json.loads(spec) for spec in specs + [json.loads(scene.json)["figure"] for scene in scenes]]


def texts(app):
    """All the page's prose, as one string."""
    kinds = ("text", "markdown", "caption", "info", "warning", "error", "code")
    return "\n".join(element.value for kind in kinds for element in getattr(app, kind))


def answer(app):
    """The sentence on which the view opens."""
    return app.container(key="answer_view").text[0].value
