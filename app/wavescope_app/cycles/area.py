"""Which cells of a design are large, and how much of the time they are in use."""

import streamlit as st

from wavescope.calyx.run import face as calyx
from wavescope.cycles.run import face
from wavescope.store.runs import Run
from wavescope_app.common import url
from wavescope_app.common.data import cached
from wavescope_app.common.display import answer, chart, table
from wavescope_app.common.sections import Source
from wavescope_app.cycles.figures import shares
from wavescope_app.cycles.timeline import window_controls


def area_view(run: Run, cycles: int) -> None:
    report = cached(face.table, run, "area")
    top = st.container()
    with st.container(horizontal=True, vertical_alignment="bottom"):
        resource = url.choice("Resource", list(dict.fromkeys(report["resource"])), "resource")
        window = face.Window(*window_controls(cycles))
    cells = cached(face.cell_area, run, resource)
    synthesised = calyx.fpga(run) is not None
    sources: list[Source] = ["measured"] if synthesised else ["measured", "imported"]
    with top:
        if not (total := cells["amount"].sum()):
            other = "" if synthesised else " Is the utilisation report of the same design?"
            answer(f"No cell that is active in this run is known to take any {resource}.{other}")
        else:
            largest = cells.nlargest(1, "amount").iloc[0]
            used = (cells["amount"] * cells["total_cycles"]).sum() / total / cycles
            answer(
                f"The largest cell is {largest['cell']}: {largest['amount']:,.0f} {resource}, "
                f"in use in {largest['total_cycles'] / cycles:.0%} of the cycles.",
                f"Of the {total:,.0f} {resource} in active cells, {used:.0%} are in use on average."
                + " A multiplexer counts towards the cell that it feeds." * synthesised,
                terms=("LUT", "flip-flop", "DSP", "block RAM"),
            )
            left, right = st.columns([2, 3])
            with left:
                how = "A point is a cell. Those at the lower right are large and seldom used."
                chart(shares.cells_figure(cells, resource), how, key="cells", sources=sources)
            with right:
                figure = shares.area_figure(cached(face.area_in_use, run, resource, window), resource)
                how = (
                    "The area of the active primitives and control registers; a mean where cycles are binned."
                )
                chart(figure, how, key="area", sources=sources)
    if len(cells):
        table(cells.drop(columns="track"), "area")
    with st.expander("Every cell, active or not"):
        table(report, "report")
