"""What a run from Calyx source found: its checks, its advice, and before against after."""

from pathlib import PurePath
from typing import Any, Literal

import pandas as pd
import streamlit as st

from wavescope.calyx.run import face
from wavescope.cycles.run.face import stored_profile
from wavescope.jobs.rerun import same_request
from wavescope.store.runs import Run
from wavescope_app.common import url
from wavescope_app.common.data import all_runs, cached, store, trusted
from wavescope_app.common.display import answer, caption, chart, file_name, table
from wavescope_app.common.jobs import open_run, start
from wavescope_app.common.text import guarded, notice, plain
from wavescope_app.cycles import fpga
from wavescope_app.cycles.answers import count, share
from wavescope_app.cycles.calyx_forms import UNTRUSTED
from wavescope_app.cycles.figures import calyx as figures
from wavescope_app.cycles.figures.shares import ranking_figure

_Emphasis = Literal["primary", "secondary"]
_ADVICE_SHOWN = 8  # before the table scrolls
_PATTERNS = {
    "pass": "compiler option",
    "steady group": "group of fixed length",
    "exclusive ifs": "ifs that exclude each other",
    "costly with": "test that takes a cycle",
    "hidden condition": "test that could be free",
    "unbalanced par": "parallel arm that waits",
    "independent steps": "steps that could overlap",
    "fixed trip count": "loop of fixed length",
}
_OF_TRIALS = {"rules": "rewrites", "flags": "compiler options", "fault": "why it was refused"}
_WIDE_TEXT = {
    **{name: st.column_config.TextColumn(width=640) for name in ("what to change", "description")},
    "line": st.column_config.NumberColumn(width="small"),
}


def advice(run: Run) -> None:
    if (results := face.results(run)) is None:
        answer("Advice appears when the run has finished.")
    elif results.improvement:
        _improvement(run, results.program, results.improvement)
    else:
        _advice(run, results)


def _advice(run: Run, results: face.Results) -> None:
    rows = cached(face.advice, run)
    rows = rows.assign(kind=rows["kind"].replace(_PATTERNS), message=_quoted(rows["message"]))
    cycles = cached(stored_profile, run).cycles
    if rows.empty:
        answer(
            "This profile shows none of the known ways to lose cycles.", "Apply may still find some to save."
        )
    else:
        top = rows.iloc[0]
        answer(
            f"The most promising change is {_place(top, results.program)}, where "
            f"{share(top['cycles'], cycles)} are at stake.",
            top["message"] + " Only this data supports it." * (not top["proven"]),
            terms=["cycles at stake", "group", "control", "static", "with", "par"],
        )
    left, right = st.columns([3, 1])
    with right:
        _apply(run, results)
    if len(rows):
        best = rows.head(_ADVICE_SHOWN)
        names = [
            f"{row['kind']} · {_place(row, results.program).removeprefix('on ')}"
            for _, row in best.iterrows()
        ]
        how = "Cycles that each pattern takes up. They overlap, so Apply measures what is really saved."
        with left:
            figure = ranking_figure(names, best["cycles"].tolist(), "cycles at stake")
            chart(figure, how, key="advice", sources=["measured"])
    for title, proven in (("Holds for every input", True), ("Only this data supports it", False)):
        if len(part := _tidy(rows, results.program, proven=proven)):
            _advice_table(title, part)


def _quoted(texts: "pd.Series[str]") -> "pd.Series[str]":
    """These are shown as text, where backticks would look like slips."""
    return texts.astype(str).str.replace(r"`([^`]*)`", r"“\1”", regex=True)


def _place(row: "pd.Series[Any]", program: str) -> str:
    if pd.isna(row["line"]) or not row["line"]:
        return "in the compiler's options"
    return f"on line {row['line']}" + f" of {row['file']}" * bool(row["file"] != program)


def _apply(run: Run, results: face.Results) -> None:
    if not trusted():
        st.caption(plain(UNTRUSTED))
    elif not results.can_improve:
        st.caption("A design must finish before it can be improved. Raise “Cycle limit” under Edit.")
    else:
        with st.container(horizontal=True):
            apply = st.button("Apply", type="primary", icon=":material/auto_fix_high:")
            with st.popover("Options"):
                goal = fpga.goal_fields(f"calyx_apply_{run.id}", run)
        if apply:
            guarded(lambda: start(goal.improve(same_request(store(), run))))
        st.caption(
            "Rewrites the program in many ways, simulates each, and keeps the fastest with the same results."
        )
    children = (r for r in all_runs() if (r.parent_id, r.task, r.status) == (run.id, "improve", "done"))
    if (child := next(children, None)) and st.button(
        f"Applied: {plain(child.headline)}", type="tertiary", icon=":material/arrow_forward:"
    ):
        open_run(child, view="Advice")


def _advice_table(title: str, rows: pd.DataFrame) -> None:
    shown = rows.rename(columns={"cycles": "cycles at stake", "kind": "pattern", "message": "what to change"})
    height = 64 * min(len(rows), _ADVICE_SHOWN) + 38  # cells wrap only in rows over 60 pixels
    table(shown, f"advice-{title}", title=title, column_config=_WIDE_TEXT, row_height=64, height=height)


def _tidy(rows: pd.DataFrame, program: str, *, proven: bool) -> pd.DataFrame:
    """The file is named only where some line is not the main program's."""
    rows = rows[rows["proven"] == proven]
    return rows.drop(columns=["proven", *(["file"] if (rows["file"] == program).all() else [])])


def _improvement(run: Run, program: str, found: face.Improvement) -> None:
    before, after = found.cycles_before, found.cycles_after
    sentence = f"The result takes as long as the original: {count(before, 'cycle')}."
    if after != before:
        change = f"{abs(1 - after / max(before, 1)):.1%} {'fewer' if after < before else 'more'}"
        sentence = f"The improved program takes {count(after, 'cycle')} in place of {before:,}: {change}."
    facts = " ".join(text for level, text in found.findings if level == "info")
    answer(sentence, facts, terms=["improve", "final memories", "cycle class"])
    for level, text in found.findings:
        if level != "info":
            notice(level, text)
    left, right = st.columns(2)
    with left:
        figure = figures.before_after_figure(found.classes_before, found.classes_after)
        chart(figure, figures.HOW_TO_READ_BEFORE_AFTER, key="calyx_before_after", sources=["measured"])
    with right:
        if found.cycles_without:
            figure = figures.ablation_figure(found.cycles_without, after)
            chart(figure, figures.HOW_TO_READ_ABLATION, key="calyx_ablation", sources=["measured"])
    with st.container(horizontal=True, vertical_alignment="center"):
        _download(run, program, face.IMPROVED, "Improved program", "primary")
        _download(run, program, face.DIFF, "Diff")
        if not face.fpga(run):
            caption(face.NOT_MEASURED)
    _details(run, program, found.data_only_cycles)


def _details(run: Run, program: str, data_only_cycles: int | None) -> None:
    changes = cached(face.changes, run)
    changes = changes.assign(
        rule=changes["rule"].replace(face.RULES), description=_quoted(changes["description"])
    )
    parts = ["Changes", "Diff", "Candidates", *(["For this data only"] if data_only_cycles else [])]
    # Older links spell it `detail`, which the timeline has too.
    part = url.choice(
        "Detail", parts, "show", default=st.query_params.get("detail"), style="buttons", hide_label=True
    )
    if part == "Changes":
        table(_tidy(changes, program, proven=True), "changes", column_config=_WIDE_TEXT)
        st.caption("Each holds for every input. Lines are those of the original program.")
    elif part == "Diff":
        fpga.show_diff(cached(face.text, run, face.DIFF))
    elif part == "Candidates":
        table(cached(face.trials, run), "candidates", terms=["slack", "proven"], headings=_OF_TRIALS)
    else:
        gain = f"these changes give {data_only_cycles:,} cycles"
        notice("warning", f"Not applied: {gain}, but may be wrong for other data.")
        table(_tidy(changes, program, proven=False), "data-only-changes", column_config=_WIDE_TEXT)
        _download(run, program, face.DATA_ONLY, "Program for this data only")


def _download(run: Run, program: str, name: str, label: str, kind: _Emphasis = "secondary") -> None:
    if (text := cached(face.text, run, name)) is not None:
        saved_as = file_name(PurePath(program).stem, f"-{name}")
        st.download_button(label, text, saved_as, on_click="ignore", type=kind, icon=":material/download:")
