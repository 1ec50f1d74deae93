"""Serve the dashboard, with Streamlit's flags. `wavescope dashboard` runs this.

The slow first uses happen before the port opens, so that the first click is as quick as the next.
"""

import gc
import importlib
import pkgutil
import runpy
import sys
from pathlib import Path

import pandas as pd
import plotly.graph_objects as go
from threadpoolctl import threadpool_limits

import wavescope_app
from wavescope_app.common import theme

_SCRIPTS = (".main", ".navigation", ".__main__", ".page")  # which act when imported


def warm_up() -> None:
    for module in pkgutil.walk_packages(wavescope_app.__path__, "wavescope_app."):
        if not module.name.endswith(_SCRIPTS):
            importlib.import_module(module.name)
    traces = [go.Bar(y=pd.Series([1])), go.Heatmap(), go.Icicle(), go.Mesh3d(), go.Scatter(), go.Scatter3d()]
    theme.styled(go.Figure(traces), x="x", y="y").to_json()  # Plotly loads each part on first use
    gc.freeze()  # later collections need not walk the libraries again


if __name__ == "__main__":
    warm_up()
    threadpool_limits(1)  # idle BLAS threads spin, on cores that the browser and timing jobs need
    sys.argv[1:1] = ["run", str(Path(__file__).with_name("main.py"))]
    runpy.run_module("streamlit", run_name="__main__")
