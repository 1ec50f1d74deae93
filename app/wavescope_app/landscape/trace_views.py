"""The views of a profiler trace: where its GPU time went, which kernels waste a wave, and what to change."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import pandas as pd
import streamlit as st

from wavescope.store.runs import Run
from wavescope.tuning.run import face
from wavescope.tuning.run.face import Profile, duration, overlay
from wavescope_app.common import display, jobs, url
from wavescope_app.common.data import all_runs, cached, store
from wavescope_app.common.runs import run_label
from wavescope_app.common.text import guarded, notice, plain
from wavescope_app.common.views import switch
from wavescope_app.landscape import trace_report as report
from wavescope_app.landscape.controls import allow_vendor
from wavescope_app.landscape.data import Fitted, fitted
from wavescope_app.landscape.figures import traces
from wavescope_app.landscape.workload_sources import trace_layers

_ADVICE_FIRST, _ADVICE_SHOWN = 3, 10
_ALL = "all"


def trace_page(run: Run) -> None:
    devices = face.devices_of(run)
    if len(devices) > 1 or (devices and run.error):
        guarded(lambda: _choose_device(run, devices))
    if run.status != "done":
        return
    profile = cached(face.stored_profile, run)
    if profile.totals.cut_off:
        notice("warning", report.CUT_OFF)
    views: dict[str, Callable[[], object]] = {}
    if profile.totals.compute_time_us:
        views["Savings"] = partial(_savings, run, profile)
    if len(profile.advice):
        views["Advice"] = partial(_advice, profile.advice)
    views["Time"] = partial(_time, run, profile)
    if profile.totals.timeline.span_us:
        views["Wall time"] = lambda: display.sections(report.wall(profile), "wall")
    if len(profile.gemms):
        views["GEMMs"] = partial(_gemms, run, profile)
    switch(views, {"GEMMs": "Matrix products"})
    _about(profile)


def _choose_device(run: Run, devices: list[str]) -> None:
    with st.container(horizontal=True, vertical_alignment="bottom"):
        device = st.selectbox("GPUs in this trace", devices, width=200)
        pressed = st.button("Read this GPU", type="secondary" if run.status == "done" else "primary")
    if pressed:
        jobs.start(face.trace_again(store(), run, device))


def _about(profile: Profile) -> None:
    totals = profile.totals
    facts = {
        f"The trace has {totals.kernels:,} kernel launches and {totals.gemm_calls:,} matrix products.": True,
        f"Its GPU has {totals.sm_count} SMs. The blocks that they hold at once are a wave.": totals.sm_count,
        f"It is of rank {totals.rank}.": totals.rank is not None,
        f"Times are totals over {totals.steps:,} profiler steps.": totals.steps > 1,
        totals.credit: True,
    }
    if totals.notes:
        notice("info", "\n".join(totals.notes))
    display.caption(" ".join(text for text, shown in facts.items() if shown), ["imported"], ["SM", "wave"])


def _savings(run: Run, profile: Profile) -> None:
    answer, top, bounds = cached(
        lambda *_: (report.savings_answer(profile), report.savings(profile), report.bounds(profile)), run
    )
    display.answer(*answer, terms=["wave", "block", "SM"])
    display.sections(top[:1], "savings")
    if len(profile.advice):
        st.markdown("**What to change first**")
        _cards(profile.advice.head(_ADVICE_FIRST))
    display.sections([*top[1:], *bounds], "bounds")


def _cards(advice: pd.DataFrame) -> None:
    for row in advice.to_dict("records"):
        with st.container(border=True, gap="xsmall"):
            call = plain(f"{row['operator']} {row['inputs']}")
            cost = f"{row['calls']:,} call{'s' * (row['calls'] > 1)}, {duration(row['time_us'])}"
            stake = f":orange-badge[up to {duration(row['stake_us'])}]"
            st.markdown(f"{stake} **{plain(row['kind'])}** in {call} ({cost})")
            st.text(f"{row['finding']}\n{row['change']}", width="stretch")
    st.caption(report.STAKES)


def _advice(advice: pd.DataFrame) -> None:
    first = advice.iloc[0]
    display.answer(
        f"Of {len(advice):,} pieces of advice, the best could save up to "
        f"{duration(first['stake_us'])}, in {first['operator']}.",
        terms=["stake", "wave", "block"],
    )
    stakes = advice.groupby("kind")["stake_us"].sum().sort_values(ascending=False)
    labels = {_ALL: "All kinds"} | {kind: f"{kind}: up to {duration(us)}" for kind, us in stakes.items()}
    kind = url.choice("Kind", list(labels), "kind", show=labels.__getitem__, hide_label=True, width=340)
    rows = advice if kind == _ALL else advice[advice["kind"] == kind]
    _cards(rows.head(_ADVICE_SHOWN))
    display.table(rows, "advice", title="All of it", terms=["stake"])


def _time(run: Run, profile: Profile) -> None:
    kernels = profile.kernels
    groupings = ["operator", "shape", *["kernel", "launch"] * bool(len(kernels))]
    groupings += ["module"] * bool((kernels["module"] != "").any())
    categories = [each for each in face.CATEGORIES if (kernels["category"] == each).any()]
    top = st.container()
    with st.container(horizontal=True):
        by = url.choice("Group by", groupings, "by", width=160)
        category = (
            url.choice("Kind of work", categories, "category", width=180) if categories else face.COMPUTE
        )
    first, *rest = cached(lambda *_: report.time_by(profile, by, category), run, "time", by, category)
    with top:
        display.answer(first.answer)
    display.sections([replace(first, answer=""), *rest], "time")


def _gemms(run: Run, profile: Profile) -> None:
    """On the landscape of a run of the same GPU and dtype; other runs are named, with the reason."""
    trace = cached(trace_layers, run)
    timings = [each for each in all_runs() if each.kind == "tuning" and not face.is_trace_run(each)]
    fits = {each.id: fit for each in timings if each.status == "done" and (fit := fitted(each))}
    reasons = {
        key: overlay.why_not(trace, fit.landscape.model, fit.results.setup) for key, fit in fits.items()
    }
    top = st.container()
    if usable := [key for key, reason in reasons.items() if not reason]:
        with st.container(horizontal=True, vertical_alignment="bottom"):
            fit = fits[url.choice("Tuning run", usable, "on", show=lambda key: run_label(fits[key].run))]
            dtype = url.choice("dtype", overlay.shared_dtypes(trace, fit.landscape.model), "dtype", width=130)
            plane_at = st.container(width=150)
            vendor = allow_vendor(fit)
        drawn = overlay.overlay(trace, fit.landscape.model, dtype, vendor)
        with plane_at:
            depths = drawn.rows.groupby("k")["time_us"].sum().sort_values(ascending=False).index.tolist()
            k = url.choice("Draw the map at k", depths, "k")
        with top:
            _against_picks(drawn.rows, dtype)
        _on_landscape(fit, drawn, k, vendor)
        return
    lines = [f"{fits[key].run.name}: {reason}" for key, reason in reasons.items()]
    display.answer(
        f"The trace has {len(profile.gemms):,} kinds of matrix product. No tuning run here is of its GPU and "
        "dtype, so we cannot say what better configs would save."
    )
    display.table(report.products(profile), "gemms", terms=["dtype", "layout"])
    st.caption("To make such a run, on that GPU:")
    st.code("wavescope tune gemm --shapes YOUR_TRACE_FILE", language=None)
    st.text("\n".join(lines), width="stretch")


def _against_picks(rows: pd.DataFrame, dtype: str) -> None:
    """No verdict: one side is measured inside a program, and the other predicted for a kernel by itself."""
    measured, predicted = duration(rows["time_us"].sum()), duration(rows["calls"] @ rows["pick_us"])
    outside = int(rows["outside_timings"].sum())
    beyond = f" {outside:,} of the {len(rows):,} shapes lie outside what was timed." * bool(outside)
    display.answer(
        f"The trace's {dtype} matrix products took {measured}. For our picks, the run predicts {predicted}.",
        f"A trace's time includes any bias and split-K sum, so the two are not quite alike.{beyond}",
        terms=["pick", "split_k"],
    )


def _on_landscape(fit: Fitted, drawn: overlay.Overlay, k: int, vendor: bool) -> None:
    rows = drawn.rows
    plane = overlay.plane_under(fit.landscape, rows, k, vendor)
    caption = (
        f"The map is the pick's latency at k={k:,}; darker is faster. A dot's area is its shape's time in "
        "the trace, and rings have another k or a batch."
    )
    figure = traces.products_on(plane, rows, k)
    display.chart(
        figure, " ".join([caption, *drawn.notes]), key="products", sources=["predicted", "imported"]
    )
    display.table(rows, "gemms")
