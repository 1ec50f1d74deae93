"""Choose a model or a profiler trace whose shapes make a workload."""

from collections.abc import Callable

import streamlit as st

from wavescope.store.store import Store
from wavescope.tuning.run import face
from wavescope.tuning.run.face import layers, sources
from wavescope_app.common import url
from wavescope_app.common.data import all_runs, cached, trusted
from wavescope_app.common.jobs import saved_uploads
from wavescope_app.common.runs import run_label
from wavescope_app.landscape.forms import trace_choices

_MAX_TP = 1024
_AS_CONFIGURED = "the config's"
_DTYPES = (_AS_CONFIGURED, "bfloat16", "float16", "float32")


def choose_model() -> layers.Layers | None:
    with st.container(horizontal=True, vertical_alignment="bottom"):
        hint = f"Qwen/Qwen2.5-7B{', or a folder' * trusted()}. Only its config.json is read."
        name = url.text("Model", "model", placeholder=hint).strip()
        tp = url.number("Tensor-parallel size", "tp", default=1, low=1, high=_MAX_TP, width=150)
        chosen = url.choice("dtype", _DTYPES, "dtype", width=150)
        upload = st.file_uploader("Or upload a config.json", "json", key="workload_config", width=360)
    dtype = None if chosen == _AS_CONFIGURED else chosen
    if upload:
        with saved_uploads([upload]) as [path]:
            return _kept((upload.file_id, tp, dtype), lambda: layers.read_layers(path, tp, dtype))
    if not name:
        return None
    config = layers.config_file(name, local=trusted())
    return _kept(
        (str(config), config.stat().st_mtime_ns, tp, dtype), lambda: layers.read_layers(config, tp, dtype)
    )


def choose_trace() -> layers.Layers | None:
    runs = {run.id: run for run in all_runs() if face.is_trace_run(run) and run.status == "done"}
    left, right = st.columns(2)
    with left:
        chosen = (
            url.choice("Trace", list(runs), "trace", show=lambda key: run_label(runs[key])) if runs else None
        )
    upload = right.file_uploader("Or upload one" if runs else "A torch.profiler trace", key="workload_trace")
    if not upload:
        return cached(trace_layers, runs[chosen]) if chosen else None
    with left, st.container(horizontal=True):
        options = face.TraceOptions(*trace_choices("workload"))

    def read() -> layers.Layers:
        with saved_uploads([upload]) as [path]:
            return sources.read_trace(path, options)

    return _kept((upload.file_id, repr(options)), read)


def trace_layers(store: Store, run_id: str) -> layers.Layers:
    return sources.trace_layers(face.stored_profile(store, run_id))


@st.cache_resource(max_entries=16, show_spinner="Finding the shapes")
def _kept(key: tuple[object, ...], _read: Callable[[], layers.Layers]) -> layers.Layers:
    return _read()
