"""The timeline with its controls, and the inspector of one cycle. The window lives in the URL."""

from functools import partial

import pandas as pd
import streamlit as st

from wavescope.cycles.run import face
from wavescope.store.runs import Run
from wavescope_app.common import url
from wavescope_app.common.data import all_runs, cached
from wavescope_app.common.display import answer, caption, chart, metrics, table
from wavescope_app.common.glossary import explain
from wavescope_app.common.runs import run_labels, run_names
from wavescope_app.common.state import address
from wavescope_app.common.text import guarded, plain
from wavescope_app.cycles import answers
from wavescope_app.cycles.figures.names import spoken
from wavescope_app.cycles.figures.timeline import HOW_TO_READ, timeline_figure
from wavescope_app.cycles.pointer import follow_pointer

_ZOOM = 4
_QUICK_BYTES = 10 << 20  # the values of a larger trace are read on request
_INSPECTED_FRAMES = 400  # as text; the table below it has them all
_CHART_PX = 400  # a taller one scrolls, so that its controls stay on a laptop's screen
_CALYX_TERMS = ("clock cycle", "group", "control", "control overhead", "padding", "thread", "cycle class")
_RTL_TERMS = ("clock cycle", "lane", "stalled", "bottleneck", "reset")
_cycle_input = partial(url.number, width=105)


def timeline_view(run: Run, profile: face.StoredProfile) -> None:
    top, middle = st.container(), st.container(gap="xxsmall")
    with st.container(horizontal=True, vertical_alignment="bottom", gap="xsmall"):
        moves, more = st.container(width="content"), st.container()
        with more, st.container(horizontal=True, vertical_alignment="bottom", gap="xsmall"):
            search = url.text("Filter", "filter", placeholder="instance, group or signal")
            runs = [run, *_other_run(run)]
            with st.popover("Lanes"):
                fine = "A lane for each signal" if profile.mode == "generic" else "Primitives and registers"
                detail = url.toggle(
                    fine, "detail", help=None if profile.mode == "generic" else explain("primitive")
                )
        longest = max(cached(face.stored_profile, each).cycles for each in runs)
        with moves, st.container(horizontal=True, vertical_alignment="bottom", gap="xsmall"):
            start, end = window_controls(longest)
            cycle = _cycle_input("Inspect cycle", "cycle", default=start, low=0, high=longest - 1)
    marked = cycle if "cycle" in st.query_params else None
    with top:
        _opening(runs, profile, marked)
    window = face.Window(start, end, search, detail, max(url.int_param("lanes", 1), 1) - 1)
    with middle:
        pages = _lanes(runs, profile, window.shared_by(len(runs)), marked, longest)
    if pages > 1:
        url.number(f"Page of lanes, of {pages}", "lanes", default=1, low=1, high=pages, width=220)
    for column, each in zip(st.columns(len(runs)), runs, strict=True):
        with column:
            _inspector(each, cycle, beside=each != run)


def _opening(runs: list[Run], profile: face.StoredProfile, cycle: int | None) -> None:
    terms = _CALYX_TERMS if profile.classes else _RTL_TERMS
    sentence, detail = answers.whole_run(profile)
    if cycle is not None:
        own, *others = (_going_on(each, cycle) for each in runs)
        detail = f"In the run beside it, {others[0]}." if others else sentence
        sentence = f"In cycle {cycle:,}, {own}."
    # Of one height whatever it says, or a click would move the chart from under the pointer.
    left, right = st.container(key="timeline_opening").columns([7, 2])
    with left:
        answer(sentence, detail, terms=terms)
    with right:
        metrics(_headline(profile), terms)


def _going_on(run: Run, cycle: int) -> str:
    profile = cached(face.stored_profile, run)
    if cycle >= profile.cycles:
        return f"nothing runs: {run.name} has ended, after {answers.count(profile.cycles, 'cycle')}"
    return answers.in_cycle(profile, cached(face.frames_at, run, cycle))


def _headline(profile: face.StoredProfile) -> dict[str, str]:
    figures = {"Cycles" if profile.clock else "Time steps": f"{profile.cycles:,}"}
    if not profile.classes:
        return figures | ({"In reset, left out": f"{profile.reset_cycles:,}"} if profile.reset else {})
    return figures | {"Control overhead": f"{profile.control_share:.1%}"}


def _lanes(
    runs: list[Run], profile: face.StoredProfile, window: face.Window, cycle: int | None, cycles: int
) -> int:
    """Returns the number of pages of lanes."""
    names = run_names(runs)
    timelines = {f"{names[each.id]} · {each.id}": cached(face.timeline, each, window) for each in runs}
    if all(each.lanes.empty for each in timelines.values()):
        st.info(
            "No lane matches the filter."
            if window.search
            else "No signal changes from one cycle to the next."
        )
        return 1
    figure = timeline_figure(timelines, cycle, "cycle" if profile.clock else "step", fixed=True)
    scrolls = figure.layout.height > _CHART_PX
    with st.container(height=_CHART_PX if scrolls else "content", border=False):
        chart(figure, "", key="timeline", config={"displayModeBar": False})
    how = f"Drag across or Ctrl-scroll to zoom, and click to see what ran in a cycle. {HOW_TO_READ}"
    caption("Scroll for more lanes. " * scrolls + how, ["measured"], ["lane", "activation"])
    move, inspect = partial(_move, cycles=cycles), partial(url.set_param, "cycle")
    follow_pointer("timeline", window.start_cycle, window.end_cycle, on_window=move, on_cycle=inspect)
    return max(each.pages for each in timelines.values())


def window_controls(cycles: int) -> tuple[int, int]:
    """Draw them in the current row, and return the half-open window."""
    start = min(max(url.int_param("from", 0), 0), cycles - 1)
    end = min(max(url.int_param("to", cycles), start + 1), cycles)
    width = end - start
    url.update(**{key: at for key, at in (("from", start), ("to", end)) if key in st.query_params})

    def follow(other: str, params: address.Params) -> address.Params:
        """An end that is typed past the other takes it along."""
        first, last = (int(params.get(key, [default])[0]) for key, default in (("from", 0), ("to", cycles)))
        moved = min(first + width, cycles) if other == "to" else max(last - width, 0)
        return params if first < last else params | {other: [str(moved)]}

    def typed(other: str) -> None:
        address.edit(partial(follow, other))

    _cycle_input("From cycle", "from", default=0, low=0, high=cycles - 1, on_change=partial(typed, "to"))
    _cycle_input("Up to", "to", default=cycles, low=1, high=cycles, on_change=partial(typed, "from"))
    middle = (start + end) // 2
    closer = max(width // _ZOOM, 1)
    step = max(width // 2, 1)
    moves = {
        "Earlier": ("chevron_left", start - step, width, start == 0),
        "Later": ("chevron_right", start + step, width, end == cycles),
        "Zoom in": ("zoom_in", middle - closer // 2, closer, width == 1),
        "Zoom out": ("zoom_out", middle - width * _ZOOM // 2, width * _ZOOM, width == cycles),
        "All": ("fit_screen", 0, cycles, width == cycles),
    }
    for label, (icon, first, size, off) in moves.items():
        move = partial(_move, first, size, cycles)
        st.button(label, f"move_{icon}", label, icon=f":material/{icon}:", disabled=off, on_click=move)
    return start, end


def _move(start: int, width: int, cycles: int) -> None:
    width = min(max(width, 1), cycles)
    start = min(max(start, 0), cycles - width)
    url.update(**{"from": start, "to": start + width})


def _other_run(run: Run) -> list[Run]:
    """The one to draw beside it, if any."""
    others = {r.id: r for r in all_runs() if r.kind == run.kind and r.status == "done" and r.id != run.id}
    if not others:
        return []
    labels = {"": "no other run"} | run_labels(others.values())
    hint = "Draw another run's lanes under these, on the same cycles."
    key = url.choice("Beside", list(labels), "beside", show=labels.__getitem__, width=190, help=hint)
    return [others[key]] if key else []


def _inspector(run: Run, cycle: int, *, beside: bool) -> None:
    profile = cached(face.stored_profile, run)
    if cycle >= profile.cycles:
        return
    frames = cached(face.frames_at, run, cycle)
    # Our own test bench has no real time.
    when = f", from {profile.start_time(cycle)} in the trace" * (run.task == "trace")
    st.markdown(f"**{plain(f'All that is active in cycle {cycle:,} of {run.name}{when}')}**")
    if profile.mode == "generic" and not beside:
        guarded(lambda: _values(run, cycle))
    with st.container(border=True, key="outline" + "_beside" * beside):
        st.text(_indented(frames.head(_INSPECTED_FRAMES)) or "Nothing changes.", width="stretch")
    with st.expander("As a table"):
        columns = ["view", "kind", "instance", "label", "line", "start_cycle", "end_cycle"]
        table(frames[columns], "cycle" + "-beside" * beside)


def _values(run: Run, cycle: int) -> None:
    at = cached(face.moment, run, cycle)
    with st.container(horizontal=True, vertical_alignment="bottom"):
        wanted = url.toggle("Signal values", "values", default=at.size_bytes <= _QUICK_BYTES)
        search = url.text("Filter the signals", "signals", width=300).strip() if wanted else ""
    if wanted:
        rows, found = _read_values(at, search)
        table(rows, "values")
        if found > len(rows):
            st.caption(f"The outermost {len(rows):,} of {found:,} signals. Filter them to see others.")


@st.cache_data(max_entries=64, show_spinner="Reading the trace")
def _read_values(at: face.Moment, search: str) -> tuple[pd.DataFrame, int]:
    return face.signal_values(at, search)


def _indented(frames: pd.DataFrame) -> str:
    """Each tree indented, and each other mark after what it belongs to."""
    children: dict[int, list[tuple[int, str]]] = {}
    rows = frames[frames["view"] != "classes"].fillna({"parent": -1})
    columns = ["frame", "parent", "view", "label", "name", "instance", "start_cycle", "end_cycle"]
    for frame, parent, view, label, name, instance, start, end in rows[columns].to_numpy(object):
        text = {
            "registers": f"{instance} writes {label}",
            "resets": f"{name}: in reset",
            "states": f"{name} = {label}",
            "handshakes": f"{name}: {label}",
        }
        lasting = f"   [{start:,} to {end - 1:,}]" if end - start > 1 else ""
        children.setdefault(int(parent), []).append((frame, text.get(view, spoken(label)) + lasting))
    lines = []
    pending = [(0, *child) for child in reversed(children.get(-1, []))]
    while pending:
        depth, frame, line = pending.pop()
        lines.append("  " * depth + line)
        pending += [(depth + 1, *child) for child in reversed(children.pop(frame, []))]
    return "\n".join(lines)
