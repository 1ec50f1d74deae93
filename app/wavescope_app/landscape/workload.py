"""Total time of a user's shapes under our picks, against the config that they run today."""

from collections.abc import Sequence

import pandas as pd
import streamlit as st

from wavescope.errors import WavescopeError
from wavescope.files.tables import read_text
from wavescope.store.runs import Run
from wavescope.tuning.run.face import Workload, duration, of_layers, of_preset, presets, token_curve
from wavescope.tuning.run.face import workload as totals
from wavescope_app.common import display, url
from wavescope_app.common.data import cached
from wavescope_app.common.jobs import saved_uploads
from wavescope_app.common.text import notice, plain
from wavescope_app.landscape.controls import allow_vendor
from wavescope_app.landscape.data import Fitted, fitted
from wavescope_app.landscape.figures.curves import workload_bars
from wavescope_app.landscape.figures.traces import token_steps
from wavescope_app.landscape.forms import decimal_mark
from wavescope_app.landscape.workload_sources import choose_model, choose_trace

_OWN, _MODEL, _TRACE = "My own list", "A Hugging Face model", "A profiler trace"
_URL_CHARS = 2000


def workload(runs: list[Run]) -> None:
    """One run, or a baseline and a candidate. Runs with no model for the last one's kernel are left out."""
    fits = [fit for run in runs if (fit := fitted(run))]
    fits = [fit for fit in fits if fit.results.setup.mapping.dims == fits[-1].results.setup.mapping.dims]
    if not fits:
        return
    try:
        source, calls, current, vendor = _inputs(fits)
        if calls:
            config = totals.read_config(current, fits[-1].landscape.model) if current.strip() else None
            _results(fits, [totals.total_time(fit.landscape.model, calls, config, vendor) for fit in fits])
            _curve(fits[-1], source, vendor)
    except WavescopeError as error:
        notice("error", str(error))


def _inputs(fits: list[Fitted]) -> tuple[Workload, Sequence[totals.Call], str, bool]:
    fit, model = fits[-1], fits[-1].landscape.model
    with st.container(horizontal=True, vertical_alignment="bottom"):
        kinds = [*presets.preset_names(model.mapping), _OWN, _MODEL, _TRACE]
        kind = url.choice("Shapes", kinds, "preset", width=200)
        usual = " ".join(map(str, presets.DEFAULT_TOKENS))
        tokens = (
            ""
            if kind in (_OWN, _TRACE)
            else url.text("Tokens a pass", "tokens", placeholder=usual, width=200)
        )
        hint = "The best single config. Or: 128x128x64 w4 s3, block_m=128 ..., vendor"
        current = url.text("Your current config", "current", placeholder=hint)
        vendor = allow_vendor(fit)
    source = _source(fits, kind, presets.read_tokens(tokens))
    calls = source.calls
    label = "Or your current vLLM or SGLang file, with its _down.json if it has one"
    if (
        fit.results.serves_moe
        and (uploads := st.file_uploader(label, "json", accept_multiple_files=True))
        and calls
    ):
        with saved_uploads(uploads) as paths:
            calls, notes = totals.with_vllm(calls, {path.name: read_text(path) for path in paths}, model)
        if notes:
            notice("info", " ".join(notes))
        current = ""
    return source, calls, current, vendor


def _source(fits: list[Fitted], kind: str, tokens: list[int]) -> Workload:
    if kind == _OWN:
        return Workload(_own_list(fits[-1]))
    if kind not in (_MODEL, _TRACE):
        return of_preset(kind, fits[-1].landscape.model, tokens)
    if not (layers := choose_model() if kind == _MODEL else choose_trace()):
        return Workload([])
    each = [of_layers(layers, fit.landscape.model, fit.results.setup, tokens) for fit in fits]
    if warnings := dict.fromkeys(text for source in each for text in source.warnings):
        notice("warning", "\n".join(warnings))
    if each[-1].notes:
        st.caption(plain(" ".join(each[-1].notes)))
    return each[-1]


def _curve(fit: Fitted, source: Workload, vendor: bool) -> None:
    if not source.calls_at:
        return
    calls_at, model = source.calls_at, fit.landscape.model
    # The calls say which model this is, and how many tokens were asked for.
    curve = cached(
        lambda *_: token_curve(model, calls_at, source.most_tokens, vendor), fit.run, source.calls, vendor
    )
    caption = (
        f"One pass with our picks on {fit.results.setup.device}. Serve at the marked counts: one token more "
        "starts another wave or another row of tiles."
    )
    display.chart(token_steps(curve), caption, key="token_curve", sources=["predicted"])
    if len(curve.serve_at):
        display.table(curve.serve_at, "serve-at", title="Token counts just under a step")


def _own_list(fit: Fitted) -> list[totals.Call]:
    model = fit.landscape.model
    dims = model.mapping.required_dims
    example = f"{','.join(dims)},weight\n{','.join(str(model.typical_shape()[dim]) for dim in dims)},32"
    left, right = st.columns(2)
    st.session_state.setdefault("workload_list", st.query_params.get("list", ""))
    text = left.text_area(
        "Paste shapes; weight, name and config columns are optional", key="workload_list", placeholder=example
    )
    url.set_param("list", text if len(text) <= _URL_CHARS else None)
    with right:
        upload = st.file_uploader("Or upload them", key="workload_file")
        decimal = decimal_mark("workload_decimal")
    if upload:
        with saved_uploads([upload]) as [path]:
            return totals.read_calls(read_text(path), path.name, model, decimal)
    return totals.read_calls(text, "The pasted list", model, decimal) if text.strip() else []


def _results(fits: list[Fitted], results: list[totals.Totals]) -> None:
    last = results[-1]
    if len(results) == 1:
        speed_up = f"{last.speed_up:.2f}×{' (within noise)' if last.within_noise else ''}"
        times = {
            "With our picks": duration(last.pick_us),
            "With the current config": duration(last.current_us),
        }
        display.metrics(times | {"Predicted speed-up": speed_up})
    else:
        columns = {
            "run": [fit.run.name for fit in fits],
            "device": [fit.results.setup.device for fit in fits],
            "picks_ms": [own.pick_us / 1e3 for own in results],
            "current_ms": [own.current_us / 1e3 for own in results],
            "speed_up": [own.speed_up for own in results],
            "within_noise": [own.within_noise for own in results],
        }
        display.table(pd.DataFrame(columns), "workload-totals")
    if outside := int(last.rows["outside_timings"].sum()):
        notice("warning", f"{outside} of {len(last.rows)} shapes lie outside what was timed.")
    caption = f"Each shape's part of the total on {fits[-1].results.setup.device}. Current is {last.current}."
    caption = " ".join([caption, *last.assumed])
    display.chart(workload_bars(last.rows), caption, key="workload", sources=["predicted"])
    display.table(last.rows, "workload")
