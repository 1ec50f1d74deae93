"""What all charts and tables share."""

import json

import numpy as np
import pandas as pd
import plotly.graph_objects as go
import pytest
from streamlit.testing.v1 import AppTest

from wavescope_app.common import theme
from wavescope_app.common.columns import heading


def test_no_two_configs_share_a_colour():
    colours = list(theme.colours(range(300)).values())
    assert colours[: len(theme.PALETTE)] == list(theme.PALETTE)
    assert len(set(colours)) == 300


@pytest.mark.parametrize(
    ("column", "title"),
    [
        ("change_percent", "change (%)"),
        ("in_model_us", "in model (µs)"),
        ("total_cycles", "total cycles"),
        ("s", "s"),
        ("block_m", "block_m"),
        ("BLOCK_SIZE_S", "BLOCK_SIZE_S"),
        ("latency at 1x8 (µs)", "latency at 1x8 (µs)"),
    ],
)
def test_a_column_is_titled_with_its_unit(column, title):
    assert heading(column) == title


def shown(figure, frame):
    from wavescope_app.common import display

    display.chart(figure, "", key="chart")
    display.table(frame, "table")


def test_a_chart_keeps_its_numbers_and_a_table_its_small_ones():
    figure = theme.styled(go.Figure(go.Scatter(y=np.array([0.1, np.nan, 1e9]))))
    frame = pd.DataFrame({"error": [3e-7, None], "cycles": [1e6, None], "empty_us": [np.nan] * 2})
    app = AppTest.from_function(shown, args=(figure, frame), default_timeout=60).run()
    sent = json.loads(app.get("plotly_chart")[0].proto.spec)
    assert sent["data"][0]["y"] == [0.1, None, 1e9]
    assert "template" not in sent["layout"]
    columns = json.loads(app.dataframe[0].proto.columns)
    assert [columns[name]["type_config"]["format"] for name in ("error", "cycles")] == ["%.1e", "%,.0f"]
