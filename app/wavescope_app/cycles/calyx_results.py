"""What a run from Calyx source found: its checks, its advice, and before against after."""

from pathlib import PurePath
from typing import Literal

import pandas as pd
import streamlit as st

from wavescope.calyx.file_names import DATA_ONLY, DIFF, IMPROVED
from wavescope.calyx.run import face as queries
from wavescope.calyx.run.report import NOT_MEASURED, findings, improvement_findings
from wavescope.calyx.run.requests import improve_request
from wavescope.errors import WavescopeError
from wavescope.jobs.rerun import same_request
from wavescope.store.runs import Run
from wavescope_app.common import url
from wavescope_app.common.data import all_runs, cached, store, trusted
from wavescope_app.common.display import caption, chart, file_name, metrics, table
from wavescope_app.common.jobs import start
from wavescope_app.common.text import notice, plain
from wavescope_app.cycles.calyx_forms import UNTRUSTED
from wavescope_app.cycles.figures import calyx as figures

_LINES_SHOWN = 1500
_ADVICE_SHOWN = 8
_WIDE_TEXT = {
    **{name: st.column_config.TextColumn(width=640) for name in ("what to change", "description")},
    "line": st.column_config.NumberColumn(width="small"),
}


def checks(run: Run) -> None:
    for level, text in findings(run.summary["checks"]) if "checks" in run.summary else ():
        if level == "info":
            st.caption(f":material/check_circle: {plain(text)}")
        else:
            notice(level, text)


def advice(run: Run) -> None:
    if "checks" not in run.summary:
        notice("info", "Advice appears when the run has finished.")
    elif run.task == "improve":
        _improvement(run)
    else:
        _advice(run)


def _advice(run: Run) -> None:
    rows = cached(queries.advice, run)
    with st.container(horizontal=True, vertical_alignment="center"):
        finished = run.summary["checks"]["finished"] or run.summary["checks"]["miscompiled"]
        apply = st.button(
            "Apply", type="primary", icon=":material/auto_fix_high:", disabled=not (finished and trusted())
        )
        for child in [
            r for r in all_runs() if r.parent_id == run.id and r.task == "improve" and r.status == "done"
        ][:1]:
            label = f"Applied: {plain(child.headline)}"
            st.page_link("cycles/page.py", label=label, query_params={"run": child.id, "view": "Advice"})
        st.caption(
            "Rewrites the program, simulates each candidate, and keeps the fastest with the same memories."
            if trusted()
            else plain(UNTRUSTED)
        )
    if apply:
        try:
            start(improve_request(same_request(store(), run)))
        except WavescopeError as error:
            notice("error", str(error))
    if rows.empty:
        notice("info", "This profile shows none of the known ways to lose cycles.")
    for title, part in (
        ("Holds for every input", rows[rows["proven"]]),
        ("Only this data supports it", rows[~rows["proven"]]),
    ):
        if len(part):
            _advice_table(title, _tidy(run, part))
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


def _tidy(run: Run, rows: pd.DataFrame) -> pd.DataFrame:
    """The file is named only where some line is not the main program's."""
    main_only = (rows["file"] == run.params.get("program")).all()
    return rows.drop(columns=["proven", *(["file"] if main_only else [])])


def _improvement(run: Run) -> None:
    summary = run.summary
    before, after = summary["cycles_before"], summary["cycles_after"]
    with st.container(horizontal=True, vertical_alignment="center", gap="large"):
        metrics(
            {
                "Before": f"{before:,} cycles",
                "After": f"{after:,} cycles",
                "Saved": f"{1 - after / max(before, 1):.1%}",
            }
        )
        _download(run, IMPROVED, "Improved program", "-improved.futil", primary=True)
        _download(run, DIFF, "Diff", "-improved.diff")
    for level, text in improvement_findings(summary):
        if text == NOT_MEASURED:
            st.caption(text)
        else:
            notice(level, text)
    left, right = st.columns(2)
    with left:
        figure = figures.before_after_figure(summary["before"]["classes"], summary["classes"])
        chart(figure, figures.HOW_TO_READ_BEFORE_AFTER, key="calyx_before_after", sources=["measured"])
    with right:
        if summary["rules"]:
            figure = figures.worth_figure(summary["rules"], after)
            chart(figure, figures.HOW_TO_READ_WORTH, key="calyx_worth", sources=["measured"])
    _details(run)


def _details(run: Run) -> None:
    changes = cached(queries.changes, run)
    parts = ["Changes", "Diff", "Candidates", *(["For this data only"] if run.summary["data_only"] else [])]
    part = url.choice("Detail", parts, "detail", style="buttons", hide_label=True)
    if part == "Changes":
        table(_tidy(run, changes[changes["proven"]]), "changes", column_config=_WIDE_TEXT)
        st.caption("Each holds for every input. Lines are those of the original program.")
    elif part == "Diff":
        lines = (cached(queries.text, run, DIFF) or "").splitlines()
        more = [f"... and {len(lines) - _LINES_SHOWN:,} more lines in the download"] * (
            len(lines) > _LINES_SHOWN
        )
        st.code("\n".join([*lines[:_LINES_SHOWN], *more]) or "No change.", language="diff", height=520)
    elif part == "Candidates":
        table(cached(queries.trials, run), "candidates")
    else:
        cycles = run.summary["data_only"]["cycles"]
        notice(
            "warning",
            f"Not applied: these changes give {cycles:,} cycles, but may be wrong for other data.",
        )
        table(_tidy(run, changes[~changes["proven"]]), "data-only-changes", column_config=_WIDE_TEXT)
        _download(run, DATA_ONLY, "Program for this data only", "-data-only.futil")


def _download(run: Run, name: str, label: str, suffix: str, *, primary: bool = False) -> None:
    if (text := cached(queries.text, run, name)) is not None:
        saved_as = file_name(PurePath(str(run.params["program"])).stem, suffix)
        kind: Literal["primary", "secondary"] = "primary" if primary else "secondary"
        st.download_button(label, text, saved_as, on_click="ignore", type=kind, icon=":material/download:")
