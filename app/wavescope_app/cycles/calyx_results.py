"""What a run from Calyx source found: its checks, its advice, and before against after."""

from pathlib import PurePath
from typing import Literal

import pandas as pd
import streamlit as st

from wavescope.calyx.run import face
from wavescope.jobs.rerun import same_request
from wavescope.store.runs import Run
from wavescope_app.common import url
from wavescope_app.common.data import all_runs, cached, store, trusted
from wavescope_app.common.display import caption, chart, file_name, metrics, table
from wavescope_app.common.jobs import open_run, start
from wavescope_app.common.text import guarded, notice, plain
from wavescope_app.cycles import fpga
from wavescope_app.cycles.calyx_forms import UNTRUSTED
from wavescope_app.cycles.figures import calyx as figures

_Emphasis = Literal["primary", "secondary"]
_ADVICE_SHOWN = 8  # before the table scrolls
_WIDE_TEXT = {
    **{name: st.column_config.TextColumn(width=640) for name in ("what to change", "description")},
    "line": st.column_config.NumberColumn(width="small"),
}


def checks(results: face.Results) -> None:
    for level, text in results.checks:
        if level == "info":
            st.caption(f":material/check_circle: {plain(text)}")
        else:
            notice(level, text)


def advice(run: Run) -> None:
    if (results := face.results(run)) is None:
        notice("info", "Advice appears when the run has finished.")
    elif results.improvement:
        _improvement(run, results.program, results.improvement)
    else:
        _advice(run, results)


def _advice(run: Run, results: face.Results) -> None:
    rows = cached(face.advice, run)
    with st.container(horizontal=True, vertical_alignment="center"):
        allowed = results.can_improve and trusted()
        apply = st.button("Apply", type="primary", icon=":material/auto_fix_high:", disabled=not allowed)
        children = (r for r in all_runs() if (r.parent_id, r.task, r.status) == (run.id, "improve", "done"))
        if child := next(children, None):
            label = f"Applied: {plain(child.headline)}"
            if st.button(label, type="tertiary", icon=":material/arrow_forward:"):
                open_run(child, view="Advice")
        st.caption(
            "Rewrites the program, simulates each candidate, and keeps the fastest with the same memories."
            if trusted()
            else plain(UNTRUSTED)
        )
        with st.popover("Options"):
            goal = fpga.goal_fields(f"calyx_apply_{run.id}", run)
    if apply:
        guarded(lambda: start(goal.improve(same_request(store(), run))))
    if rows.empty:
        notice("info", "This profile shows none of the known ways to lose cycles.")
    for title, proven in (("Holds for every input", True), ("Only this data supports it", False)):
        if len(part := _tidy(rows, results.program, proven=proven)):
            _advice_table(title, part)
    caption(
        "Cycles at stake are those that the pattern takes up in this profile. "
        "They overlap, so they do not add up; Apply measures what is really saved.",
        ["measured"],
    )


def _advice_table(title: str, rows: pd.DataFrame) -> None:
    st.markdown(f"##### {title}")
    shown = rows.rename(columns={"cycles": "cycles at stake", "message": "what to change"})
    height = 64 * min(len(rows), _ADVICE_SHOWN) + 38  # cells wrap only in rows over 60 pixels
    table(shown, f"advice-{title}", column_config=_WIDE_TEXT, row_height=64, height=height)


def _tidy(rows: pd.DataFrame, program: str, *, proven: bool) -> pd.DataFrame:
    """The file is named only where some line is not the main program's."""
    rows = rows[rows["proven"] == proven]
    return rows.drop(columns=["proven", *(["file"] if (rows["file"] == program).all() else [])])


def _improvement(run: Run, program: str, found: face.Improvement) -> None:
    before, after = found.cycles_before, found.cycles_after
    with st.container(horizontal=True, vertical_alignment="center", gap="large"):
        saved = f"{1 - after / max(before, 1):.1%}"
        metrics({"Before": f"{before:,} cycles", "After": f"{after:,} cycles", "Saved": saved})
        _download(run, program, face.IMPROVED, "Improved program", "primary")
        _download(run, program, face.DIFF, "Diff")
    for level, text in found.findings:
        notice(level, text)
    if not face.fpga(run):
        st.caption(face.NOT_MEASURED)
    left, right = st.columns(2)
    with left:
        figure = figures.before_after_figure(found.classes_before, found.classes_after)
        chart(figure, figures.HOW_TO_READ_BEFORE_AFTER, key="calyx_before_after", sources=["measured"])
    with right:
        if found.cycles_without:
            figure = figures.ablation_figure(found.cycles_without, after)
            chart(figure, figures.HOW_TO_READ_ABLATION, key="calyx_ablation", sources=["measured"])
    _details(run, program, found.data_only_cycles)


def _details(run: Run, program: str, data_only_cycles: int | None) -> None:
    changes = cached(face.changes, run)
    parts = ["Changes", "Diff", "Candidates", *(["For this data only"] if data_only_cycles else [])]
    part = url.choice("Detail", parts, "detail", style="buttons", hide_label=True)
    if part == "Changes":
        table(_tidy(changes, program, proven=True), "changes", column_config=_WIDE_TEXT)
        st.caption("Each holds for every input. Lines are those of the original program.")
    elif part == "Diff":
        fpga.show_diff(cached(face.text, run, face.DIFF))
    elif part == "Candidates":
        table(cached(face.trials, run), "candidates")
    else:
        gain = f"these changes give {data_only_cycles:,} cycles"
        notice("warning", f"Not applied: {gain}, but may be wrong for other data.")
        table(_tidy(changes, program, proven=False), "data-only-changes", column_config=_WIDE_TEXT)
        _download(run, program, face.DATA_ONLY, "Program for this data only")


def _download(run: Run, program: str, name: str, label: str, kind: _Emphasis = "secondary") -> None:
    if (text := cached(face.text, run, name)) is not None:
        saved_as = file_name(PurePath(program).stem, f"-{name}")
        st.download_button(label, text, saved_as, on_click="ignore", type=kind, icon=":material/download:")
