"""Choose a model or a profiler trace whose shapes make a workload."""

from collections.abc import Callable

import streamlit as st

from wavescope.store.store import Store
from wavescope.tuning.run import face
from wavescope.tuning.run.face import layers, sources
from wavescope_app.common import forms, url
from wavescope_app.common.data import all_runs, cached, trusted
from wavescope_app.common.glossary import explain
from wavescope_app.common.jobs import saved_uploads
from wavescope_app.common.runs import run_label
from wavescope_app.landscape.forms import trace_choices

_MAX_TP = 1024
_AS_CONFIGURED = "the config's"
_DTYPES = (_AS_CONFIGURED, "bfloat16", "float16", "float32")


def choose_model() -> layers.Layers | None:
    hint = f"A name on Hugging Face{', or a folder' * trusted()}. Only its config.json is read."
    name = url.text("Model", "model", placeholder="Qwen/Qwen2.5-7B", help=hint).strip()
    with st.container(horizontal=True, vertical_alignment="bottom"):
        hint = "The tensor-parallel size: how many GPUs share each layer."
        tp = url.number("GPUs", "tp", default=1, low=1, high=_MAX_TP, width=80, help=hint)
        chosen = url.choice("dtype", _DTYPES, "dtype", help=explain("dtype"))
    with st.popover("Or a file", icon=":material/upload:"):
        upload = next(iter(forms.uploads("A config.json", "workload_config", many=False, type="json")), None)
    dtype = None if chosen == _AS_CONFIGURED else chosen
    if upload:
        st.text(f"In use: {upload.name}")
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
    chosen = url.choice("Trace", list(runs), "trace", show=lambda key: run_label(runs[key])) if runs else None
    with st.popover("Or a file" if runs else "Upload a trace", icon=":material/upload:"):
        upload = next(iter(forms.uploads("A torch.profiler trace", "workload_trace", many=False)), None)
        options = face.TraceOptions(*trace_choices("workload"))
    if not upload:
        return cached(trace_layers, runs[chosen]) if chosen else None
    st.text(f"In use: {upload.name}")

    def read() -> layers.Layers:
        with saved_uploads([upload]) as [path]:
            return sources.read_trace(path, options)

    return _kept((upload.file_id, repr(options)), read)


def trace_layers(store: Store, run_id: str) -> layers.Layers:
    return sources.trace_layers(face.stored_profile(store, run_id))


@st.cache_resource(max_entries=16, show_spinner="Finding the shapes")
def _kept(key: tuple[object, ...], _read: Callable[[], layers.Layers]) -> layers.Layers:
    return _read()
