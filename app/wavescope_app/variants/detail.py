"""One variant: its rules, its timings, and its graph before and after."""

import pandas as pd
import streamlit as st

from wavescope.store.runs import Run
from wavescope.variants.run.face import MEMORY, Results, rule_steps
from wavescope_app.common import display
from wavescope_app.common.text import notice
from wavescope_app.variants.figures.graph import dot


def variant_detail(run: Run, search: Results, variants: pd.DataFrame, number: int) -> None:
    original, row = variants.iloc[0], variants[variants["number"] == number].iloc[0]
    if pd.notna(row["rejected"]):
        notice("warning", f"{row['variant']} was rejected: {row['rejected']}")
    else:
        standing = "kept" if row["kept"] else "on the front" if row["on_front"] else "dominated"
        figures = {
            "Standing": standing,
            "Over the original": f"{row['speedup']:.2f}×",
            "Weights": f"{row[MEMORY]:.1f} MB",
        }
        display.metrics({"Variant": row["variant"], **figures, "Error": f"{row['error']:.1e}"})
    before, after = st.columns(2)
    for column, title, graph, other in ((before, "Before", original, row), (after, "After", row, original)):
        with column.container(border=True, horizontal_alignment="center"):
            st.caption(title)
            st.graphviz_chart(dot(graph["graph"], other["graph"]))
    rules, timings = st.columns([3, 2])
    with rules:
        display.table(rule_steps(row["rules"]), "rules")
    with timings:
        display.table(search.timings(row["subgraph"], number), "timings")
    if run.status == "done" and (row["on_front"] or row["kept"]):
        display.export_button(run, "Plan with this variant pinned", "plan", ".json", pin=row["variant"])
