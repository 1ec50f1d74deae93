"""The timeline with its controls, and the inspector of one cycle. The window lives in the URL."""

from functools import partial

import pandas as pd
import streamlit as st

from wavescope.cycles.run import face
from wavescope.store.runs import Run
from wavescope_app.common import url
from wavescope_app.common.data import all_runs, cached
from wavescope_app.common.display import chart, table
from wavescope_app.common.runs import run_label
from wavescope_app.common.state import address
from wavescope_app.common.text import guarded
from wavescope_app.cycles.figures.timeline import HOW_TO_READ, timeline_figure
from wavescope_app.cycles.pointer import follow_pointer

_ZOOM = 4
_QUICK_BYTES = 10 << 20  # the values of a larger trace are read on request
_INSPECTED_FRAMES = 400  # as text; the table below it has them all
_cycle_input = partial(url.number, width=150)


def timeline_view(run: Run, profile: face.StoredProfile) -> None:
    last = profile.cycles - 1
    with st.container(horizontal=True, vertical_alignment="bottom"):
        search = url.text("Filter", "filter", placeholder="instance, group or signal")
        other = _other_run(run)
        detail = url.toggle("Signals" if profile.mode == "generic" else "Primitives and registers", "detail")
    runs = [run, other] if other else [run]
    longest = max(cached(face.stored_profile, each).cycles for each in runs)
    with st.container(horizontal=True, vertical_alignment="bottom"):
        start, end = window_controls(longest)
        cycle = _cycle_input("Inspect", "cycle", default=min(start, last), low=0, high=last)
    page = max(url.int_param("lanes", 1), 1) - 1
    window = face.Window(start, end, search, detail, page).shared_by(len(runs))
    timelines = {f"{each.name} · {each.id}": cached(face.timeline, each, window) for each in runs}
    if all(each.lanes.empty for each in timelines.values()):
        st.info("No lane matches the filter." if search else "No signal changes from one cycle to the next.")
        return
    marked = cycle if "cycle" in st.query_params else None
    figure = timeline_figure(timelines, marked, "cycle" if profile.clock else "step", fixed=True)
    how = f"Drag across or Ctrl-scroll to zoom, and click to inspect a cycle. {HOW_TO_READ}"
    chart(figure, how, key="timeline", sources=["measured"], config={"displayModeBar": False})
    move = partial(_move, cycles=longest)
    follow_pointer("timeline", start, end, on_window=move, on_cycle=partial(url.set_param, "cycle"))
    if (pages := max(each.pages for each in timelines.values())) > 1:
        url.number(f"Page of lanes, of {pages}", "lanes", default=1, low=1, high=pages, width=220)
    _inspector(run, profile, cycle)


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

    _cycle_input("From", "from", default=0, low=0, high=cycles - 1, on_change=partial(typed, "to"))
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
        st.button(label, icon=f":material/{icon}:", disabled=off, on_click=_move, args=(first, size, cycles))
    return start, end


def _move(start: int, width: int, cycles: int) -> None:
    width = min(max(width, 1), cycles)
    start = min(max(start, 0), cycles - width)
    url.update(**{"from": start, "to": start + width})


def _other_run(run: Run) -> Run | None:
    others = {r.id: r for r in all_runs() if r.kind == run.kind and r.status == "done" and r.id != run.id}
    if not others:
        return None
    labels = {"": "no other run"} | {key: run_label(other) for key, other in others.items()}
    key = url.choice("Beside", list(labels), "beside", show=labels.__getitem__, width=300)
    return others.get(key)


def _inspector(run: Run, profile: face.StoredProfile, cycle: int) -> None:
    frames = cached(face.frames_at, run, cycle)
    classes = frames.loc[frames["view"] == "classes", "label"].tolist()
    st.markdown(f"##### Cycle {cycle:,}")
    st.text(", ".join([*classes, f"from {profile.start_time(cycle)} in the trace"]))
    if profile.mode == "generic":
        guarded(lambda: _values(run, cycle))
    with st.container(border=True, key="outline"):
        st.text(_indented(frames.head(_INSPECTED_FRAMES)) or "Nothing changes.", width="stretch")
    with st.expander(f"Its {len(frames):,} frames, as a table"):
        table(frames[["view", "kind", "instance", "label", "line", "start_cycle", "end_cycle"]], "cycle")


def _values(run: Run, cycle: int) -> None:
    at = cached(face.moment, run, cycle)
    with st.container(horizontal=True, vertical_alignment="bottom"):
        wanted = url.toggle("Signal values", "values", default=at.size_bytes <= _QUICK_BYTES)
        search = url.text("Only signals whose path holds", "signals", width=400).strip() if wanted else ""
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
        children.setdefault(int(parent), []).append((frame, text.get(view, label) + lasting))
    lines = []
    pending = [(0, *child) for child in reversed(children.get(-1, []))]
    while pending:
        depth, frame, line = pending.pop()
        lines.append("  " * depth + line)
        pending += [(depth + 1, *child) for child in reversed(children.pop(frame, []))]
    return "\n".join(lines)
