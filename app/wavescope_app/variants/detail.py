"""One variant: its rules, its timings, and its graph before and after."""

import pandas as pd
import streamlit as st

from wavescope.store.runs import Run
from wavescope.variants.run.face import MEMORY, Results, rule_steps, summary_of
from wavescope_app.common import display
from wavescope_app.common.text import notice
from wavescope_app.variants.figures.graph import dot


def variant_detail(run: Run, search: Results, variants: pd.DataFrame, number: int) -> None:
    original, row = variants.iloc[0], variants[variants["number"] == number].iloc[0]
    if pd.notna(row["rejected"]):
        notice("warning", f"{row['variant']} was rejected: {row['rejected']}")
    else:
        outcome = "kept" if row["kept"] else "good, not kept" if row["on_front"] else "beaten"
        figures = {
            "Variant": f"{row['variant']}: {outcome}",
            "Speed-up over the original": f"{row['speedup']:.2f}×",
            "Weights": f"{row[MEMORY]:.1f} MB",
            "Error": f"{row['error']:.1e}",
        }
        display.metrics(figures, ("variant", "error"))
    before, after = st.columns(2)
    for column, title, graph, other in ((before, "Before", original, row), (after, "After", row, original)):
        with column.container(border=True, horizontal_alignment="center"):
            st.caption(title)
            st.graphviz_chart(dot(graph["graph"], other["graph"]))
    st.caption("Each box is an operator. Blue boxes are in one graph only; grey ones are in both.")
    steps = rule_steps(row["rules"])
    display.table(steps, "rules", title="Rules applied, in order", terms=("rule",))
    names = {"kernels_us": "its kernels alone (µs)", "in_model_us": "inside the model (µs)"}
    display.table(search.timings(row["subgraph"], number).rename(columns=names), "timings", title="Latency")
    summary = summary_of(run)
    if summary and summary.parts == 1 and not summary.accuracy and (row["on_front"] or row["kept"]):
        name = display.file_name(f"{run.name}-{run.id}-{row['variant']}", ".json")
        display.export_button(run, "Plan that forces this variant", "plan", ".json", name, pin=row["variant"])
