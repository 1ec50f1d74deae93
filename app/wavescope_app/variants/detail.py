"""One variant: its rules, its timings, and its graph before and after."""

import pandas as pd
import streamlit as st

from wavescope.store.runs import Run
from wavescope.variants.run.face import MEMORY, Found
from wavescope.variants.search.rules.catalogue import RULES
from wavescope_app.common import display
from wavescope_app.common.text import notice
from wavescope_app.variants.figures.graph import dot

_SUMMARIES = {rule.name: rule.summary for rule in RULES}


def variant_detail(run: Run, found: Found, variants: pd.DataFrame, number: int) -> None:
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
        moves = [move.partition(" at ") for move in row["rules"].split("; ") if move]
        steps = [(name, place, _SUMMARIES.get(name, "")) for name, _, place in moves]
        display.table(pd.DataFrame(steps, columns=["rule", "at", "what it does"]), "rules")
    with timings:
        mine = found.latencies.query("subgraph == @row.subgraph and number == @number")
        display.table(mine[["shape", "kernels_us", "in_model_us"]], "timings")
    if run.status == "done" and (row["on_front"] or row["kept"]):
        display.export_button(run, "Plan with this variant pinned", "plan", ".json", pin=row["variant"])
