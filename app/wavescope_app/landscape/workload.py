"""Total time of a user's shapes under our picks, against the config that they run today."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd
import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from wavescope.errors import WavescopeError
from wavescope.files.tables import read_text
from wavescope.store.runs import Run
from wavescope.tuning.run import face
from wavescope.tuning.run.face import Workload, of_layers, of_preset, presets, token_curve
from wavescope.tuning.run.face import workload as totals
from wavescope.verdicts import LEAST_NOISE, Metric, conclude
from wavescope_app.common import display, forms, url
from wavescope_app.common.data import cached
from wavescope_app.common.glossary import explain
from wavescope_app.common.jobs import saved_uploads
from wavescope_app.common.text import notice
from wavescope_app.landscape.controls import allow_vendor, typeable
from wavescope_app.landscape.data import Fitted, fitted
from wavescope_app.landscape.figures.curves import workload_bars
from wavescope_app.landscape.figures.traces import token_steps
from wavescope_app.landscape.forms import decimal_mark
from wavescope_app.landscape.workload_sources import choose_model, choose_trace

_OWN, _MODEL, _TRACE = "My own list", "A Hugging Face model", "A profiler trace"
_WAITING = {
    _OWN: "Paste the shapes that your program calls, to see what our picks would save on them.",
    _MODEL: "Name a model, to see what our picks would save on its layers.",
    _TRACE: "Upload a profiler trace, to see what our picks would save on its matrix products.",
}
_LIST_HELP = (
    "One shape a line: its sizes in order, NAME=VALUE pairs, or a table with a header. A table may add the "
    "columns weight (how often the shape is called), name, and config (what it runs today)."
)
_TOKENS_HELP = "One forward pass is counted for each of these. A decoding step has one token a sequence."


@dataclass(frozen=True, slots=True)
class _Asked:
    kind: str
    tokens: str
    current: str
    vendor: bool
    files: dict[str, str]
    """A server's MoE config files, by name."""


def workload(runs: list[Run], doubts: Sequence[str] = ()) -> None:
    """One run, or a baseline and a candidate, with the `doubts` of their comparison."""
    fits = [fit for run in runs if (fit := fitted(run))]
    fits = [fit for fit in fits if fit.results.setup.mapping.dims == fits[-1].results.setup.mapping.dims]
    if not fits:
        display.answer("A workload needs a run with a fitted model, and neither of these has one.")
        return
    top = st.container()
    results, panel = st.columns([5, 2], gap="medium")
    with panel:
        asked, source_panel = _ask(fits[-1])
    try:
        with source_panel:
            source = _source(fits, asked)
        if not source.calls:
            with top:
                display.answer(_WAITING[asked.kind], _LIST_HELP * (asked.kind == _OWN))
            return
        each, notes = _totals(fits, source, asked)
    except WavescopeError as error:
        with results:
            notice("error", str(error))
        return
    with top:
        _answer(fits, each, doubts)
    with results:
        _results(fits[-1], each[-1], [*source.warnings, *each[-1].warnings, *notes], source.notes)
    if len(each) > 1:
        _both(fits, each)
    rows = each[-1].rows.drop(columns=["current_us", "speed_up", "saved_us"] * bool(each[-1].doubts))
    display.table(rows, "workload", title="Each shape", terms=["weight", "pick", "wave"])
    _curve(fits[-1], source, asked.vendor)


def _ask(fit: Fitted) -> tuple[_Asked, DeltaGenerator]:
    """And the place for the fields of the chosen source."""
    kinds = [*presets.preset_names(fit.landscape.model.mapping), _OWN, _MODEL, _TRACE]
    kind = url.choice("Shapes of", kinds, "preset")
    source_panel, tokens, files = st.container(), "", {}
    if kind not in (_OWN, _TRACE):
        usual = " ".join(map(str, presets.DEFAULT_TOKENS))
        tokens = url.text("Batch sizes, in tokens", "tokens", placeholder=usual, help=_TOKENS_HELP)
    example = typeable(min(fit.colours, key=lambda label: label.startswith("vendor")))
    hint = f"Left empty, it is the best single config for these shapes.\n\n{explain('config', 'vendor')}"
    current = url.text("Your current config", "current", placeholder=f"Such as {example}", help=hint)
    if fit.results.serves_moe:
        label = "Or your vLLM or SGLang file, with its _down.json if it has one"
        with saved_uploads(forms.uploads(label, "server_files", type="json")) as paths:
            files = {path.name: read_text(path) for path in paths}
    return _Asked(kind, tokens, current.strip(), allow_vendor(fit), files), source_panel


def _source(fits: list[Fitted], asked: _Asked) -> Workload:
    if asked.kind == _OWN:
        return _own_list(fits[-1])
    if asked.kind not in (_MODEL, _TRACE):
        return of_preset(asked.kind, fits[-1].landscape.model, presets.read_tokens(asked.tokens))
    if not (layers := choose_model() if asked.kind == _MODEL else choose_trace()):
        return Workload([])
    tokens = presets.read_tokens(asked.tokens)
    each = [of_layers(layers, fit.landscape.model, fit.results.setup, tokens) for fit in fits]
    return replace(each[-1], warnings=list(dict.fromkeys(text for own in each for text in own.warnings)))


def _own_list(fit: Fitted) -> Workload:
    model = fit.landscape.model
    dims = model.mapping.required_dims
    usual = fit.landscape.default_shape(0, dims)
    example = f"{','.join(dims)},weight\n{','.join(str(usual[dim]) for dim in dims)},32"
    text = url.text_area("Your shapes", "list", placeholder=example, help=_LIST_HELP, height=130)
    with st.popover("Or a file", icon=":material/upload:"):
        uploads = forms.uploads("A table of shapes", "workload_file", many=False)
        decimal = decimal_mark("workload_decimal")
    if uploads:
        unused = [f"The shapes are those of {uploads[0].name}. Remove it to use the pasted ones."]
        with saved_uploads(uploads) as [path]:
            return Workload(
                face.read_calls(read_text(path), path.name, model, decimal), (), unused * bool(text)
            )
    return Workload(face.read_calls(text, "Your shapes", model, decimal) if text.strip() else [])


def _totals(fits: list[Fitted], source: Workload, asked: _Asked) -> tuple[list[totals.Totals], list[str]]:
    calls, notes, model = source.calls, list[str](), fits[-1].landscape.model
    config = face.read_config(asked.current, model) if asked.current and not asked.files else None
    if asked.files:
        calls, notes = totals.with_vllm(calls, asked.files, model)
        notes += ["The file is used in place of “Your current config”."] * bool(asked.current)
    return [totals.total_time(fit.landscape.model, calls, config, asked.vendor) for fit in fits], notes


def _answer(fits: list[Fitted], each: list[totals.Totals], doubts: Sequence[str]) -> None:
    terms = ["pick", "best single config", "noise"]
    if len(each) == 1:
        display.answer(each[0].answer, terms=terms)
        return
    noise = max(math.hypot(*(own.error for own in each)), LEAST_NOISE)
    phrase = "with each run's picks, the predicted time of these shapes"
    metric = Metric("time", "ms", each[0].pick_us / 1e3, each[1].pick_us / 1e3, noise, phrase=phrase)
    display.answer(conclude([metric], doubts)[1], f"In the candidate: {each[-1].answer}", terms=terms)


def _results(fit: Fitted, own: totals.Totals, warnings: Sequence[str], notes: Sequence[str]) -> None:
    if warnings:
        notice("warning", "\n".join(warnings))
    if own.doubts:
        return
    caption = f"The shapes that take longest in all on {fit.results.setup.device}."
    if own.rows["current"].nunique() == 1:
        caption += f" The current config is {own.rows['current'][0]}."
    caption = " ".join([caption, *notes, *own.assumed])
    display.chart(workload_bars(own.rows), caption, key="workload", sources=["predicted"])


def _both(fits: list[Fitted], each: list[totals.Totals]) -> None:
    columns = {
        "run": [fit.run.name for fit in fits],
        "device": [fit.results.setup.device for fit in fits],
        "picks_ms": [own.pick_us / 1e3 for own in each],
        "current_ms": [own.current_us / 1e3 for own in each],
        "speed_up": [own.speed_up for own in each],
        "verdict": [own.verdict for own in each],
    }
    display.table(pd.DataFrame(columns), "workload-totals", title="Picks against the current config")


def _curve(fit: Fitted, source: Workload, vendor: bool) -> None:
    if not source.calls_at:
        return
    calls_at, model = source.calls_at, fit.landscape.model
    # The calls say which model this is, and how many tokens were asked for.
    curve = cached(
        lambda *_: token_curve(model, calls_at, source.most_tokens, vendor), fit.run, source.calls, vendor
    )
    st.markdown("**Batch sizes worth serving at**")
    caption = (
        f"One forward pass with our picks on {fit.results.setup.device}. Serve at the marked counts: one "
        "token more starts another wave or another row of tiles."
    )
    display.chart(
        token_steps(curve), caption, key="token_curve", sources=["predicted"], terms=["wave", "tile"]
    )
    if len(curve.serve_at):
        display.table(curve.serve_at, "serve-at", title="Token counts just under a step")
