"""The views that list things: accuracy, the two tables, the timings, resources and baselines."""

import pandas as pd
import streamlit as st

from wavescope.store.runs import Run
from wavescope.store.store import Store
from wavescope.tuning.analysis import landscape
from wavescope.tuning.analysis.baselines import is_triton_moe, score_baselines
from wavescope.tuning.model.two_tables import two_tables
from wavescope.tuning.run import runs
from wavescope.tuning.shapes.labels import columns_of, config_label, describe, stored_label
from wavescope.tuning.trials import Setup
from wavescope_app.common import display, url
from wavescope_app.common.columns import heading
from wavescope_app.common.data import cached
from wavescope_app.common.sections import Source
from wavescope_app.common.text import notice
from wavescope_app.landscape import report as captions
from wavescope_app.landscape.controls import choose_specialization
from wavescope_app.landscape.data import Fitted, stored, trials
from wavescope_app.landscape.figures import curves

SHAPES_LISTED = 2000


def accuracy_view(fit: Fitted) -> None:
    holdout = cached(runs.stored_holdout, fit.run)
    if holdout.empty:
        shipped = (
            "These tables come without their timings; the figures above were taken when they were fitted."
        )
        notice(
            "info",
            shipped if fit.setup.source == "predicted" else "Holding shapes out takes six sizes or more.",
        )
        return
    left, right = st.columns(2)
    with left:
        display.chart(
            curves.pick_quality(holdout), captions.QUALITY, key="quality", sources=[fit.setup.source]
        )
    with right:
        sources: list[Source] = [fit.setup.source, "predicted"]
        display.chart(curves.prediction_scatter(holdout), captions.SCATTER, key="scatter", sources=sources)
    rows = landscape.labelled(holdout).assign(best_over_picked=holdout["best_us"] / holdout["picked_us"])
    display.table(rows.sort_values("best_over_picked"), "held-out", height=280)


def tables_view(fit: Fitted) -> None:
    tables = fit.compute(two_tables, choose_specialization(fit))
    left, right = st.columns([3, 2])
    with left:
        st.caption("Table 1. From this wave on, the macro takes gl·G·L + g·G + l·L + constant.")
        formats = {
            name: st.column_config.NumberColumn(heading(name), format="%.3g")
            for name in ("gl_us", "g_us", "l_us", "constant_us")
        }
        display.table(
            tables.waves.assign(macro=tables.waves["macro"].map(stored_label)),
            "table-1",
            column_config=formats,
        )
    with right:
        st.caption("Table 2. The macro's best micro, near this loop count.")
        labels = {name: tables.micros[name].map(stored_label) for name in ("macro", "micro")}
        display.table(tables.micros.assign(**labels), "table-2")


def _shape_list(store: Store, run_id: str) -> pd.DataFrame:
    sql = """SELECT shape, count(*) AS configs FROM tuning_trials WHERE run_id = ?
             GROUP BY shape ORDER BY configs DESC, shape"""
    rows = store.query(sql, run_id)
    return rows.assign(label=[stored_label(text, describe) for text in rows["shape"]])


def timings_view(run: Run, setup: Setup, fit: Fitted | None) -> None:
    rows, shapes = trials(run), cached(_shape_list, run)
    with st.container(horizontal=True, vertical_alignment="bottom"):
        words = url.text("Find a shape", "find", placeholder="m=512 k=4096", width=300).split()
        found = shapes[[set(words) <= set(label.split()) for label in shapes["label"]]].head(SHAPES_LISTED)
        if found.empty:
            notice("info", "No timed shape has all of these.")
            return
        labels = found["label"].to_dict()
        chosen = url.choice(
            "Shape", list(labels), "shape", show=lambda index: labels[index] or "the only shape"
        )
    own = landscape.trials_view(rows[rows["shape"] == shapes["shape"].iloc[int(str(chosen))]]).sort_values(
        "latency_us"
    )
    if (own["status"] == "ok").any():
        caption = "The quickest configs on this shape. A whisker spans the middle of a config's repeats."
        figure = curves.fastest_configs(own, fit.colours if fit else {})
        display.chart(figure, caption, key="fastest", sources=[setup.source])
    else:
        notice("warning", "No config ran correctly on this shape. The table gives each one's reason.")
    display.table(own, "timings", height=300)
    display.export_button(run, "All timings", "timings", ".csv")


def next_view(run: Run) -> None:
    plan = run.summary.get("measure_next") or {}
    if not plan.get("shapes"):
        notice("info", "There is nothing to suggest until a config has run correctly.")
        return
    st.caption(
        "These shapes lie farthest from the timed ones. Time these configs on them, and import all the files."
    )
    left, right = st.columns(2)
    with left:
        display.table(columns_of(plan["shapes"]), "next-shapes")
    with right:
        display.table(pd.DataFrame({"config": [config_label(c) for c in plan["configs"]]}), "next-configs")


def resources_view(run: Run) -> None:
    if occupancy := run.summary.get("occupancy"):
        rows = pd.DataFrame(occupancy)
        st.text(f"At {describe(run.summary['shape'])}")
        display.table(rows.assign(config=rows["config"].map(config_label)), "resources")
    else:
        display.table(landscape.labelled(stored(run).resources), "resources")
    st.caption("From real compilation. Registers and spills are per thread.")


def baselines_view(run: Run, fit: Fitted | None) -> None:
    rows = stored(run).baselines
    if fit and is_triton_moe(fit.model):
        display.table(score_baselines(fit.model, rows), "baselines")
        display.caption("Each file's config against our pick at the same shape.", ["predicted"])
    else:
        display.table(landscape.labelled(rows), "baselines")
