"""The views of a trace that is not Calyx's: its bottleneck, its buses and its state machines."""

import pandas as pd
import streamlit as st

from wavescope.cycles.run import face
from wavescope.store.runs import Run
from wavescope_app.common import url
from wavescope_app.common.data import cached
from wavescope_app.common.display import answer, caption, chart, metrics, table
from wavescope_app.cycles import answers
from wavescope_app.cycles.figures import buses as figures
from wavescope_app.cycles.figures import diagrams, shares
from wavescope_app.cycles.views import explained_table

_MARGIN_CYCLES = 10  # around what a click shows on the timeline
_USES = {
    "Transferring": "transfer_cycles",
    "Stalled": "stall_cycles",
    "Starved": "starved_cycles",
    "Idle": "idle_cycles",
}
_CLICK = "Click a row to see it on the timeline."


def bottleneck_view(run: Run, profile: face.StoredProfile) -> None:
    buses, stages = cached(face.table, run, "buses"), cached(face.table, run, "stages")
    answer(*answers.split(profile.answer), terms=["bottleneck", "bus", "instance", "stalled", "blocked"])
    if arrows := len(buses.dropna(subset=["source", "sink"])):
        st.graphviz_chart(diagrams.flow_graph(buses, stages, profile.bottleneck))
        cut = f" Only {diagrams.MAX_ARROWS} of {arrows:,} buses are drawn." * (arrows > diagrams.MAX_ARROWS)
        caption(diagrams.HOW_TO_READ_FLOW + cut, ["measured"])
    if "waits" in profile.tables:
        _linked_table(cached(face.table, run, "waits"), "waits", "Who waits on whom, and since which cycle")
    if "phases" in profile.tables and len(phases := cached(face.table, run, "phases")) > 1:
        _linked_table(phases.fillna({"bottleneck": "none"}), "phases", "The bottleneck as it moves")
    if "violations" in profile.tables:
        _linked_table(cached(face.table, run, "violations"), "violations", "Broken rules")
    if len(stages):
        chart(
            shares.shares_figure("stages", stages),
            shares.HOW_TO_READ["stages"],
            key="stages",
            sources=["measured"],
        )
    explained_table(buses.drop(columns=["reset", "cycles", "transfer_cycles"]), "buses", title="Buses")


def buses_view(run: Run) -> None:
    buses, fifos = cached(face.table, run, "buses"), cached(face.fifos, run)
    protocols = dict(buses[["name", "protocol"]].to_numpy(object))
    timed = set(cached(face.table, run, "latencies").query("kind != 'call' and count > 0")["bus"])
    names = sorted(protocols, key=lambda name: name not in timed)
    top, (left, right) = st.container(), st.columns([4, 1])
    with right:
        name = url.choice("Bus", names, "bus", show=lambda name: f"{name} ({protocols[name]})")
        [bus] = buses[buses["name"] == name].to_dict("records")
        used = {label: f"{bus[column] / max(bus['cycles'], 1):.1%}" for label, column in _USES.items()}
        counts = {"Transfers": f"{bus['transfers']:,}", **used, "Broken rules": f"{bus['violations']:,}"}
        metrics(counts, ["transfer", "stalled", "starved", "broken rule"])
    with top:
        answer(*answers.of_bus(bus), terms=["bus", "stalled", "clock cycle", "reset"])
    with left:
        _bus_charts(run, name)
    for key, title in (("latencies", "Latency, in cycles"), ("handshakes", "Channels")):
        if len(rows := _of_bus(run, key, name)):
            explained_table(rows, key, title=title)
    for key, title in (("transactions", "The slowest transactions"), ("violations", "Broken rules")):
        if len(rows := _of_bus(run, key, name)):
            _linked_table(rows.dropna(axis=1, how="all"), f"bus_{key}", title)
    if len(fifos):
        _fifo_charts(run, fifos, [end for end in (bus["sink"], bus["source"]) if isinstance(end, str)])


def _of_bus(run: Run, name: str, bus: str) -> pd.DataFrame:
    rows = cached(face.table, run, name)
    return rows[rows["bus"] == bus].drop(columns="bus")


def _bus_charts(run: Run, name: str) -> None:
    series, bars = (cached(face.distribution, run, kind, name) for kind in ("series", "histograms"))

    def named(rows: pd.DataFrame, ending: str) -> pd.DataFrame:
        return rows[rows["measure"].str.endswith(ending)]

    unit = "bytes" if len(named(series, "bytes")) else "transfers"
    against_time = [
        (unit, f"bandwidth ({unit} a cycle)", figures.HOW_TO_READ_BANDWIDTH),
        ("stalled", "stalled (share of cycles)", "Cycles in which an offer on any channel is not taken."),
        ("outstanding", "outstanding (requests)", figures.HOW_TO_READ_OUTSTANDING),
    ]
    counted = [
        (
            "latency",
            "latency (cycles)",
            "transactions",
            "From when a request is accepted to the end of its answer.",
        ),
        (
            "burst length",
            "burst length (transfers)",
            "bursts",
            "A burst is the transfers up to one that is marked as the last, or else those in a row.",
        ),
    ]
    charts = [
        (figures.series_figure(rows, y), how)
        for key, y, how in against_time
        if len(rows := named(series, key))
    ]
    charts += [
        (figures.histogram_figure(rows, x, y), how)
        for key, x, y, how in counted
        if len(rows := named(bars, key))
    ]
    columns = st.columns(2)
    for place, (figure, how) in enumerate(charts):
        with columns[place % 2]:
            chart(figure, how, key=f"bus_{place}", sources=["measured"])


def _fifo_charts(run: Run, fifos: pd.DataFrame, near: list[str]) -> None:
    table(fifos, "fifos", title="How full each FIFO is", terms=["FIFO"])
    names = fifos["fifo"].tolist()
    name = url.choice("FIFO", names, "fifo", default=next((n for n in near if n in names), None), width=600)
    series, bars = (
        cached(face.distribution, run, kind, name).query("measure == 'occupancy'")
        for kind in ("series", "histograms")
    )
    left, right = st.columns(2)
    with left:
        figure = figures.series_figure(series, "occupancy (items)")
        chart(figure, figures.HOW_TO_READ_OCCUPANCY, key="occupancy", sources=["measured"])
    with right:
        figure = figures.histogram_figure(bars, "occupancy (items)", "cycles")
        how = "One that is often full is in front of a slower stage; one that is never full could be smaller."
        chart(figure, how, key="occupancies", sources=["measured"])


def states_view(run: Run) -> None:
    states, transitions = cached(face.table, run, "states"), cached(face.table, run, "transitions")
    top, (left, right) = st.container(), st.columns([3, 1])
    with right:
        register = url.choice("State register", list(dict.fromkeys(states["register"])), "register")
    states, transitions = (
        rows[rows["register"] == register].drop(columns="register") for rows in (states, transitions)
    )
    with top:
        answer(*answers.of_register(register, states), terms=["state machine"])
    with left:
        st.graphviz_chart(diagrams.transition_graph(states, transitions))
        cut = f" Only the {diagrams.MAX_ARROWS} commonest are drawn." * (
            len(transitions) > diagrams.MAX_ARROWS
        )
        caption(diagrams.HOW_TO_READ_STATES + cut, ["measured"])
    left, right = st.columns(2)
    with left:
        table(states, "states", title="States")
    with right:
        table(transitions, "transitions", title="Transitions")


def _linked_table(rows: pd.DataFrame, name: str, title: str) -> None:
    """Its rows have a `cycle`, or a `start_cycle` and an `end_cycle`."""
    key = f"linked_{name}"

    def show() -> None:
        for place, _ in st.session_state[key]["selection"]["cells"]:
            row = rows.iloc[place]
            start = int(row["start_cycle" if "start_cycle" in row else "cycle"])
            end = int(row.get("end_cycle", start + 1))
            window = {"from": max(start - _MARGIN_CYCLES, 0), "to": end + _MARGIN_CYCLES, "cycle": start}
            url.update(view="Timeline", **window)

    table(rows, name, title=title, key=key, on_select=show, selection_mode="single-cell")
    st.caption(_CLICK)
