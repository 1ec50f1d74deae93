"""A Calyx design on an FPGA: the fields that ask for it, its time against its area, and its critical path."""

from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

import pandas as pd
import streamlit as st

from wavescope.calyx.run import face
from wavescope.store.runs import Run, RunRequest
from wavescope_app.common import forms, url
from wavescope_app.common.clicks import follow_clicks
from wavescope_app.common.data import cached
from wavescope_app.common.display import answer, caption, chart, file_name, metrics, table
from wavescope_app.common.glossary import explain
from wavescope_app.common.text import notice
from wavescope_app.cycles.figures import fpga as figures

_TERMS = ("LUT", "flip-flop", "DSP", "block RAM", "seed")
_LINES_SHOWN = 1500  # of a diff; a browser is slow to highlight more
_OF_A_DESIGN = ["time_us", "cycles", "mhz", "lowest_mhz", "highest_mhz", *face.RESOURCE_LABELS]
_HEADINGS = {"mhz": "MHz", "lowest_mhz": "lowest MHz", "highest_mhz": "highest MHz", **face.RESOURCE_LABELS}


@dataclass(frozen=True, slots=True)
class Goal:
    """What a form's fields ask for."""

    device: str | None
    min_mhz: float | None = None
    max_luts: int | None = None
    without: tuple[str, ...] = ()

    def profile(self, request: RunRequest) -> RunRequest:
        return face.on_fpga(request, self.device)

    def improve(self, request: RunRequest) -> RunRequest:
        limits: dict[str, Any] = {"min_mhz": self.min_mhz, "max_luts": self.max_luts}
        return face.improve_request(self.profile(request), without=self.without, **limits)


def device_field(key: str, run: Run | None = None) -> str | None:
    """It starts at the FPGA of `run`."""
    measured = face.fpga(run) if run else None
    choices = ["", *face.DEVICES]
    device: str = st.selectbox(
        "FPGA",
        choices,
        choices.index(measured.device) if measured and measured.device in choices else 0,
        lambda name: (
            f"{name}, with {face.DEVICES[name].capacity.luts:,} LUTs" if name else "None: cycles only"
        ),
        help=explain("synthesis", "place and route"),
        width=250,
        **forms.kept(f"{key}_fpga"),
    )
    return device or None


def goal_fields(key: str, run: Run | None = None) -> Goal:
    with st.container(horizontal=True, vertical_alignment="bottom"):
        device = device_field(key, run)
        limit: dict[str, Any] = {"value": None, "placeholder": "Any", "disabled": not device, "width": 170}
        only = "For Improve on an FPGA: the result is the fastest program that keeps this limit."
        min_mhz = st.number_input("Lowest MHz", 1.0, step=5.0, help=only, **limit, **forms.kept(f"{key}_mhz"))
        max_luts = st.number_input("Most LUTs", 1, step=100, help=only, **limit, **forms.kept(f"{key}_luts"))
        without = st.multiselect(
            "Rewrites to leave out",
            face.RULES,
            format_func=_rule_title,
            placeholder="None",
            width=300,
            **forms.kept(f"{key}_without"),
        )
    if device and (missing := face.missing_fpga_tools()):
        notice("warning", missing)
    return Goal(device, min_mhz, max_luts, tuple(without)) if device else Goal(None, without=tuple(without))


def _rule_title(rule: str) -> str:
    return face.RULES.get(rule, rule).replace("`", '"')


def time_view(run: Run, found: face.Fpga) -> None:
    designs = cached(face.designs, run)
    answer(found.answer, terms=("seed", "critical path", "front of designs"))
    for text in found.warnings:
        notice("warning", text)
    if found.searched:
        _details(run, _front(run, found, designs), designs)
    elif len(designs) and pd.notna(designs["luts"].iloc[0]):
        _critical_path(run, 0, beside=designs.iloc[0])
        caption(found.caveat)


def _front(run: Run, found: face.Fpga, designs: pd.DataFrame) -> int:
    """Returns the design that is chosen."""
    names = {int(n): figures.design_name(n, kept) for n, kept in designs[["design", "kept"]].to_numpy(object)}
    result = int(designs.loc[designs["kept"], "design"].iloc[0])
    left, right = st.columns([3, 2])
    with right:
        with st.container(horizontal=True):
            number = url.choice("Program", list(names), "design", default=result, show=names.__getitem__)
            resource = url.choice(
                "Area as", list(face.RESOURCE_LABELS), "area", show=face.RESOURCE_LABELS.__getitem__
            )
        design = designs[designs["design"] == number].iloc[0]
        _figures(design)
        made = ", ".join(_rule_title(rule).lower() for rule in design["rules"].split())
        flags = f" Compile it with {design['flags']}." * bool(design["flags"])
        st.text(f"Rewrites: {made or 'none'}.{flags}", width="stretch")
        _downloads(run, number)
    with left:
        if designs["time_us"].notna().any():
            figure = figures.front_figure(designs, resource, number, found.max_luts)
            how = f"{figures.HOW_TO_READ_FRONT} Click one to see its program."
            chart(figure, how, key="front", sources=["measured"], terms=_TERMS)
            follow_clicks(["front"], lambda point: url.update(design=int(point[0])))
    caption(found.caveat)
    return number


def _details(run: Run, number: int, designs: pd.DataFrame) -> None:
    part = url.choice(
        "Detail", ["Diff", "Critical path", "All designs"], "part", style="buttons", hide_label=True
    )
    if part == "Diff":
        show_diff(cached(face.text, run, face.design_files(number)[1]))
    elif part == "Critical path":
        _critical_path(run, number)
    else:
        shown = designs[["design", *_OF_A_DESIGN, "seeds", "on_front", "rules", "flags", "fault"]]
        table(shown.dropna(axis="columns", how="all").rename(columns=_HEADINGS), "designs", terms=_TERMS)


def show_diff(diff: str | None) -> None:
    lines = (diff or "").splitlines()
    if len(lines) > _LINES_SHOWN:
        lines[_LINES_SHOWN:] = [f"... and {len(lines) - _LINES_SHOWN:,} more lines in the download"]
    st.code("\n".join(lines) or "No change.", language="diff", height=520 if lines else "content")


def _figures(design: "pd.Series[Any]") -> None:
    if pd.notna(design["mhz"]):
        time = {"Time": face.microseconds(design["time_us"])} if pd.notna(design["time_us"]) else {}
        seeds = f"{design['lowest_mhz']:.1f} to {design['highest_mhz']:.1f} over {design['seeds']} seeds"
        metrics(
            time | {f"MHz ({seeds if design['seeds'] > 1 else 'one seed'})": f"{design['mhz']:.1f}"}, _TERMS
        )
    elif design["design"]:
        notice("warning", design["fault"])
    if pd.notna(design["luts"]):
        metrics({label: f"{design[name]:,.0f}" for name, label in face.RESOURCE_LABELS.items()}, _TERMS)


def _downloads(run: Run, number: int) -> None:
    stem = PurePath(str(run.params.get("program"))).stem
    with st.container(horizontal=True):
        for label, name in zip(("This program", "Its diff"), face.design_files(number), strict=True):
            if (text := cached(face.text, run, name)) is not None:
                saved_as = file_name(stem, f"-{name}")
                st.download_button(label, text, saved_as, on_click="ignore", icon=":material/download:")


def _critical_path(run: Run, number: int, beside: "pd.Series[Any] | None" = None) -> None:
    steps = cached(face.critical_path, run)
    steps = steps[steps["design"] == number].drop(columns=["design", "step"])
    left, right = (
        st.columns([3, 2]) if beside is not None and len(steps) else (st.container(), st.container())
    )
    if beside is not None:
        with right:
            _figures(beside)
    if steps.empty:
        caption("This design was not placed and routed, so it has no critical path.")
        return
    with left:
        terms = ["critical path", "host port"]
        chart(
            figures.path_figure(steps),
            figures.HOW_TO_READ_PATH,
            key="path",
            sources=["measured"],
            terms=terms,
        )
    table(steps.rename(columns={"leading_ns": "to the cell (ns)", "own_ns": "in it (ns)"}), "critical-path")
