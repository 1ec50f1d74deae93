"""The views that list things: accuracy, the two tables, the timings, resources and baselines."""

from collections.abc import Mapping, Sequence

import pandas as pd
import streamlit as st

from wavescope.store.runs import Run
from wavescope.tuning.run import face
from wavescope_app.common import display, url
from wavescope_app.common.columns import heading
from wavescope_app.common.data import cached
from wavescope_app.common.text import notice
from wavescope_app.landscape import report as captions
from wavescope_app.landscape.controls import choose_specialization
from wavescope_app.landscape.data import Fitted
from wavescope_app.landscape.figures import curves

SHAPES_LISTED = 2000


def accuracy_view(fit: Fitted) -> None:
    holdout = cached(face.held_out_picks, fit.run)
    source = fit.results.setup.source
    if holdout.empty:
        shipped = "These tables come without their timings; the figures above date from their fit."
        notice("info", shipped if source == "predicted" else "Holding shapes out takes six sizes or more.")
        return
    left, right = st.columns(2)
    with left:
        display.chart(curves.pick_quality(holdout), captions.QUALITY, key="quality", sources=[source])
    with right:
        figure = curves.prediction_scatter(holdout)
        display.chart(figure, captions.SCATTER, key="scatter", sources=[source, "predicted"])
    rows = holdout.assign(best_over_picked=holdout["best_us"] / holdout["picked_us"])
    display.table(rows.sort_values("best_over_picked"), "held-out", height=280)


def tables_view(fit: Fitted) -> None:
    waves, micros = fit.compute(fit.landscape.tables, choose_specialization(fit))
    left, right = st.columns([3, 2])
    with left:
        st.caption("Table 1. From this wave on, the macro takes gl·G·L + g·G + l·L + constant.")
        coefficients = waves.select_dtypes(float).columns
        formats = {name: st.column_config.NumberColumn(heading(name), format="%.3g") for name in coefficients}
        display.table(waves, "table-1", column_config=formats)
    with right:
        st.caption("Table 2. The macro's best micro, near this loop count.")
        display.table(micros, "table-2")


def timings_view(run: Run, setup: face.Setup, fit: Fitted | None) -> None:
    shapes = cached(face.shape_list, run)
    with st.container(horizontal=True, vertical_alignment="bottom"):
        words = url.text("Find a shape", "find", placeholder="m=512 k=4096", width=300).split()
        found = shapes[[set(words) <= set(label.split()) for label in shapes["shape"]]].head(SHAPES_LISTED)
        if found.empty:
            notice("info", "No timed shape has all of these.")
            return
        labels = found["shape"].replace("", "the only shape").to_dict()
        chosen = url.choice("Shape", list(labels), "shape", show=labels.__getitem__)
    own = cached(face.trials, run, shapes["key"].to_dict()[chosen]).sort_values("latency_us")
    if (own["status"] == "ok").any():
        caption = "The quickest configs on this shape. A whisker spans the middle of a config's repeats."
        figure = curves.fastest_configs(own, fit.colours if fit else {})
        display.chart(figure, caption, key="fastest", sources=[setup.source])
    else:
        notice("warning", "No config ran correctly on this shape. The table gives each one's reason.")
    display.table(own, "timings", height=300)
    display.export_button(run, "All timings", "timings", ".csv")


def next_view(advice: Mapping[str, Sequence[Mapping[str, object]]]) -> None:
    if not advice.get("shapes"):
        notice("info", "There is nothing to suggest until a config has run correctly.")
        return
    st.caption(
        "These shapes lie farthest from the timed ones. Time these configs on them, and import all the files."
    )
    left, right = st.columns(2)
    with left:
        display.table(face.columns_of(advice["shapes"]), "next-shapes")
    with right:
        display.table(pd.DataFrame({"config": map(face.config_label, advice["configs"])}), "next-configs")


def resources_view(summary: face.Summary, stored: face.Results) -> None:
    if summary.shape:
        rows = pd.DataFrame(summary.occupancy)
        st.text(f"At {face.describe(summary.shape)}")
        display.table(rows.assign(config=rows["config"].map(face.config_label)), "resources")
    else:
        display.table(face.labelled(stored.resources), "resources")
    st.caption("From real compilation. Registers and spills are per thread.")


def vllm_view(summary: face.Summary) -> None:
    rows = pd.DataFrame(summary.tokens).dropna(axis="columns", how="all")
    display.table(rows.assign(config=rows["config"].map(face.config_label)), "vllm")
    timed = "The speed-up is over the config that vLLM uses now, timed in turns with ours. "
    st.text((timed if "speed_up" in rows else "") + face.OTHER_BACKENDS)


def baselines_view(stored: face.Results) -> None:
    scores = stored.scored_baselines()
    display.table(face.labelled(stored.baselines) if scores is None else scores, "baselines")
    if scores is not None:
        display.caption("Each file's config against our pick at the same shape.", ["predicted"])
