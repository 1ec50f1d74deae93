"""The views that list things: accuracy, the two tables, the timings, resources and baselines."""

from collections.abc import Mapping, Sequence

import pandas as pd
import streamlit as st

from wavescope.store.runs import Run
from wavescope.tuning.run import face
from wavescope_app.common import display, url
from wavescope_app.common.columns import heading
from wavescope_app.common.data import cached
from wavescope_app.landscape import answers
from wavescope_app.landscape import report as captions
from wavescope_app.landscape.controls import choose_specialization
from wavescope_app.landscape.data import Fitted
from wavescope_app.landscape.figures import curves

SHAPES_LISTED = 2000


def accuracy_view(fit: Fitted) -> None:
    holdout, summary = cached(face.held_out_picks, fit.run), face.Summary.of(fit.run)
    source = fit.results.setup.source
    display.answer(*answers.accuracy(summary), terms=["pick", "held out", "best single config"])
    if holdout.empty:
        if summary.held_out:
            st.caption(
                "This run comes without its timings, so there is nothing to draw. The figures are of its fit."
            )
        return
    left, right = st.columns(2)
    with left:
        display.chart(curves.pick_quality(holdout), captions.QUALITY, key="quality", sources=[source])
    with right:
        figure = curves.prediction_scatter(holdout)
        display.chart(figure, captions.SCATTER, key="scatter", sources=[source, "predicted"])
    rows = holdout.assign(share_of_best_speed_percent=100 * holdout["best_us"] / holdout["picked_us"])
    rows = rows.rename(columns={"single_us": "best_single_config_us", "candidates": "configs_timed"})
    title, terms = "Each unseen shape, worst first", ["best single config"]
    display.table(
        rows.sort_values("share_of_best_speed_percent"), "held-out", title=title, terms=terms, height=280
    )


def tables_view(fit: Fitted) -> None:
    top = st.container()
    waves, micros = fit.compute(fit.landscape.tables, choose_specialization(fit))
    with top:
        display.answer(
            f"These two tables let code in any language choose among {waves['macro'].nunique():,} tiles.",
            "Work out each tile's time from the first, and take the least. The second gives its other "
            "settings. They are a little less accurate than the model; Export has them as JSON.",
            terms=["G", "macro", "wave"],
        )
    left, right = st.columns([3, 2])
    with left:
        st.caption("From this wave on, G tiles of L steps take gl·G·L + g·G + l·L + constant.")
        coefficients = waves.select_dtypes(float).columns
        formats = {name: st.column_config.NumberColumn(heading(name), format="%.3g") for name in coefficients}
        display.table(waves, "table-1", terms=["macro", "wave"], column_config=formats)
    with right:
        st.caption("The best warps, stages and so on, near this many loop steps.")
        display.table(micros, "table-2", terms=["macro", "micro", "wave"])


def timings_view(run: Run, setup: face.Setup, fit: Fitted | None) -> None:
    shapes, top = cached(face.shape_list, run), st.container()
    with st.container(horizontal=True, vertical_alignment="bottom"):
        words = url.text("Filter the shapes", "find", placeholder="m=512 k=4096", width=300).lower().split()
        words = [word.strip(",;") for word in words]
        found = shapes[[set(words) <= set(label.lower().split()) for label in shapes["shape"]]]
        if found.empty:
            with top:
                display.answer(
                    "No timed shape has all of these.", f"One that was timed: {shapes['shape'][0]}"
                )
            return
        labels = found["shape"].head(SHAPES_LISTED).replace("", "the only shape").to_dict()
        chosen = url.choice("Timed shape", list(labels), "shape", show=labels.__getitem__)
    own = cached(face.trials, run, shapes["key"].to_dict()[chosen]).sort_values("latency_us")
    with top:
        display.answer(*answers.fastest_timed(own, labels[chosen]), terms=["config", "noise"])
    if (own["status"] == "ok").any():
        caption = "The quickest configs on this shape. A whisker spans the middle of a config's repeats."
        figure = curves.fastest_configs(own, fit.colours if fit else {})
        display.chart(figure, caption, key="fastest", sources=[setup.source])
    display.table(own, "timings", terms=["spread", "times best"], height=300)
    display.export_button(run, "All timings", "timings", ".csv")


def next_view(advice: Mapping[str, Sequence[Mapping[str, object]]]) -> None:
    if not advice.get("shapes"):
        display.answer("There is nothing to suggest until a config has run correctly.")
        return
    display.answer(
        f"To improve the model, time these configs on these {len(advice['shapes']):,} shapes.",
        "They lie farthest from the shapes already timed. Then import the old and the new files together.",
    )
    left, right = st.columns(2)
    with left:
        display.table(face.columns_of(advice["shapes"]), "next-shapes")
    with right:
        display.table(pd.DataFrame({"config": map(face.config_label, advice["configs"])}), "next-configs")


def resources_view(summary: face.Summary, stored: face.Results) -> None:
    rows, at = face.labelled(stored.resources), ""
    if summary.shape:
        rows, at = pd.DataFrame(summary.occupancy), f" Tiles and waves are at {face.describe(summary.shape)}."
        rows = rows.assign(config=rows["config"].map(face.config_label))
    fitting = rows[rows["blocks_per_sm"] > 0]
    spilling = fitting["config"][fitting["spill_bytes"] > 0].nunique()
    terms = ["register", "spill", "shared memory", "SM", "wave"]
    display.answer(
        f"{fitting['config'].nunique():,} of {rows['config'].nunique():,} configs fit on "
        f"{answers.device_name(stored.setup)}, and {spilling or 'none'} of those spill registers.",
        f"Each was compiled for it. Registers and spills are of one thread.{at}",
        terms=terms,
    )
    display.table(rows, "resources", terms=terms)


def vllm_view(run: Run) -> None:
    rows = captions.file_rows(face.Summary.of(run))
    display.answer(f"{run.headline}.", f"Export has the file. {face.OTHER_BACKENDS}", terms=["MoE", "config"])
    if "speed_up" in rows:
        caption = "Our config against the one that vLLM uses now, timed in turns."
        display.chart(curves.token_gains(rows), caption, key="token_gains", sources=["measured"])
    display.table(rows, "vllm")


def gain_view(gain: face.MeasuredGain, setup: face.Setup) -> None:
    rows = gain.rows(setup.mapping.dims)
    display.answer(*answers.gain(gain), terms=["pick", "config", "noise"])
    display.chart(curves.workload_bars(rows, "measured"), captions.GAIN, key="gain", sources=["measured"])
    display.table(rows, "gain", terms=["weight", "pick"])


def baselines_view(stored: face.Results) -> None:
    scores, error = stored.scored_baselines(), stored.landscape.model.error if stored.landscape else 0
    display.answer(*answers.against_files(scores, stored.baselines, error), terms=["baseline config", "pick"])
    display.table(face.labelled(stored.baselines) if scores is None else scores, "baselines")
    if scores is not None:
        display.caption("Each file's config against our pick at the same shape.", ["predicted"])
