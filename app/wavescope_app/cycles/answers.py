"""The sentence on which each view of a profile opens, and a second with its reasons. No Streamlit."""

import re
from collections.abc import Iterable
from typing import Any

import pandas as pd

from wavescope.cycles.run.face import StoredProfile
from wavescope_app.cycles.figures.names import spoken

Answer = tuple[str, str]
_NAMED = 4  # in one sentence
# Of each table: the column whose largest row is named, and what is said of that row.
_LEADERS = {
    "groups": (
        "total_cycles",
        "The group {name}, in {instance}, is active the longest: {amount}, over {activations:,} activations.",
    ),
    "instances": (
        "total_cycles",
        "Of the instances inside the design, {instance} runs the longest: {amount}.",
    ),
    "controls": (
        "own_cycles",
        "The {statement} in {instance}{on_line} spends the most on control: {amount}.",
    ),
    "arms": (
        "wait_cycles",
        "The arm with {label}, in {instance}, waits the longest for the others: {amount}.",
    ),
    "cells": ("total_cycles", "The primitive {cell} is in use the most: {amount}."),
    "modules": ("changes", "The signals of {module} change the most: {changes:,} times."),
    "signals": ("changes", "The signal {signal} changes the most: in {amount}."),
    "states": (
        "total_cycles",
        "{register} holds one state the longest: {state}, for {total_cycles:,} cycles.",
    ),
    "handshakes": ("stall_cycles", "{channel} is stalled the most: for {stall_cycles:,} cycles."),
    "buses": (
        "stall_cycles",
        "The bus {name} is stalled the most: for {stall_cycles:,} of its {cycles:,} cycles.",
    ),
    "stages": ("busy", "{instance} is the busiest stage: it works for {busy:.0%} of the time with traffic."),
    "latencies": ("max", "The slowest {kind} on {bus} takes {max:,.0f} cycles; the median is {median:,g}."),
    "executions": ("length", "The longest run from go to done takes {amount}, from cycle {start_cycle:,}."),
}
_NONE = {
    "controls": "No control statement spends a cycle of its own.",
    "arms": "No arm of a par waits for another.",
    "handshakes": "No channel is ever stalled.",
    "buses": "No bus is ever stalled.",
    "latencies": "No request is answered after a wait.",
}


def count(number: float, noun: str) -> str:
    return f"{number:,.0f} {noun}{'s' * (round(number) != 1)}"


def share(cycles: float, whole: int) -> str:
    return f"{cycles:,.0f} of {count(whole, 'cycle')} ({cycles / max(whole, 1):.0%})"


def listed(names: Iterable[str]) -> str:
    *first, last = names = list(dict.fromkeys(names))
    if len(names) > _NAMED + 1:
        first, last = first[:_NAMED], f"{len(names) - _NAMED:,} more"
    return f"{', '.join(first)} and {last}" if first else last


def split(text: str) -> Answer:
    """Its first sentence, and the rest."""
    first, *rest = re.split(r"(?<=\.) (?=[A-Z])", text, maxsplit=1)
    return first, "".join(rest)


def whole_run(profile: StoredProfile) -> Answer:
    length = count(profile.cycles, "cycle" if profile.clock else "time step")
    if not profile.classes:
        changing = f"{profile.active_signals:,} of its {profile.signals:,} signals change"
        found = (
            split(profile.answer)[0] if "buses" in profile.tables else profile.answer
        )  # a view has the rest
        return f"The trace lasts {length}, in which {changing}.", found
    takes = "The design takes" if profile.finished else "The design is stopped unfinished after"
    runs = f" over {profile.executions:,} runs" * (profile.executions > 1)
    control = f"{profile.control_share:.1%} of them go to control, not to work"
    padding = profile.classes["padding"] / profile.cycles
    idle = f" Idle padding takes {padding:.1%}." * (padding >= 0.0005)
    return f"{takes} {length}{runs}, and {control}.", heaviest(profile, "calls", "scaled")[0] + idle


def heaviest(profile: StoredProfile, view: str, weight: str) -> Answer:
    """The frames with the most cycles of their own. A group's include its primitives'."""
    stacks, generic = profile.stacks[profile.stacks["view"] == view], profile.mode == "generic"

    def owner(stack: str) -> str:
        path = [label for label in stack.split(";") if "(primitive)" not in label]
        if generic:
            return ".".join(path[:-1] or path)
        inside = [label.partition(" ")[0] for label in path[1:-1] if label.endswith("]") and view == "calls"]
        name = f"the control of the {spoken(path[-1])}" if " ~ L" in path[-1] else spoken(path[-1])
        return name + f" in {'.'.join(inside)}" * bool(inside)

    totals = stacks[weight].groupby(stacks["stack"].map(owner)).sum().nlargest(3)
    if not totals.sum():
        return "", ""
    first, *rest = (f"{name} ({cycles / stacks[weight].sum():.0%})" for name, cycles in totals.items())
    lead = "The largest share of activity is in" if generic else "The largest share of the time goes to"
    return f"{lead} {first}.", f"Next {'come' if rest[1:] else 'comes'} {listed(rest)}." if rest else ""


def in_cycle(profile: StoredProfile, frames: pd.DataFrame) -> str:
    """What goes on in a cycle with these frames, as a clause."""
    calls = frames[(frames["view"] == "calls") & (frames["kind"] != "primitive")]
    if profile.mode == "generic":
        signals = calls[calls["kind"] == "signal"]
        stalled = frames.loc[frames["kind"] == "stall", "name"]
        changes = f"signals change in {listed(signals['instance'])}" if len(signals) else "signals change"
        waits = f", with {count(len(stalled), 'channel')} stalled" * bool(len(stalled))
        return (changes if len(calls) else "no signal changes") + waits
    leaves = calls[~calls["frame"].isin(calls["parent"].dropna())]
    if len(groups := leaves.loc[leaves["kind"] == "group", "label"].unique()):
        return f"{listed(groups)} {'runs' if len(groups) == 1 else 'run'}"
    spent = ", ".join(frames.loc[frames["view"] == "classes", "label"])
    where = f", at {listed(map(spoken, leaves['label']))}" if len(leaves) else ""
    return f"no group runs ({spent}{where})"


def of_table(name: str, rows: pd.DataFrame, cycles: int) -> str:
    if name == "violations":
        first = rows.iloc[0]
        return f"{first['bus']} first breaks a rule in cycle {first['cycle']:,}: {first['rule']}."
    if name == "instances":
        if len(inner := rows[rows["instance"].str.contains(".", regex=False)]) == 0:
            [only, *_] = rows.to_dict("records")
            return (
                f"{only['instance']} is the only instance, and works in {share(only['work_cycles'], cycles)}."
            )
        rows = inner
    if name == "executions":
        rows = rows.assign(length=rows["end_cycle"] - rows["start_cycle"])
    column, sentence = _LEADERS[name]
    if not rows[column].fillna(0).any():
        return _NONE.get(name, "None of these is ever active.")
    row: dict[Any, Any] = rows.loc[[rows[column].idxmax()]].to_dict("records")[0]
    on_line = "" if pd.isna(row.get("line")) else f" on line {row['line']:.0f}"
    return sentence.format(**row, amount=share(row[column], cycles), on_line=on_line)


def of_source(lines: pd.DataFrame, cycles: int) -> Answer:
    """`lines` are one file's."""
    work = lines[lines["control_cycles"].isna() & (lines["cycles"] > 0)].nlargest(1, "cycles")
    control = lines[lines["control_cycles"] > 0].nlargest(1, "control_cycles")
    found = [
        *(
            f"Line {line} runs the longest: {share(n, cycles)}."
            for line, n in work[["line", "cycles"]].values
        ),
        *(
            f"Line {line}, with what is inside it, spends the most on control: {share(n, cycles)}."
            for line, n in control[["line", "control_cycles"]].values
        ),
    ]
    return (found[0], " ".join(found[1:])) if found else ("No line of this file has cycles of its own.", "")


def of_bus(bus: dict[Any, Any]) -> Answer:
    def part(column: str) -> str:
        return f"{bus[f'{column}_cycles'] / max(bus['cycles'], 1):.1%}"

    known = {key: value for key, value in bus.items() if isinstance(value, str)}
    source, sink = known.get("source"), known.get("sink")
    if bus["protocol"].endswith(("/done", "block")):  # a stall is then the wait for it to finish
        sentence = f"{bus['name']} finishes {count(bus['transfers'], 'time')}, and runs in {part('stall')}"
        sentence += " of its cycles"
    else:
        sentence = (
            f"{bus['name']} moves data in {part('transfer')} of its cycles, and is stalled in {part('stall')}"
        )
    broken = f" It breaks its protocol's rules {count(bus['violations'], 'time')}." * bool(bus["violations"])
    ends = (
        f"It goes from {source} to {sink}." if source and sink else "The trace does not show both its ends."
    )
    domain = f"Clock: {known.get('clock', 'none')}. Reset: {known.get('reset', 'none')}."
    return f"{sentence}.{broken}", f"{ends} {domain}"


def of_register(register: str, states: pd.DataFrame) -> Answer:
    longest = states.iloc[states["total_cycles"].argmax()]
    part = longest["total_cycles"] / states["total_cycles"].sum()
    return (
        f"{register} spends the most time in the state {longest['state']}: {part:.0%} of its cycles.",
        f"It has {count(len(states), 'state')}, and enters that one {count(longest['visits'], 'time')}, "
        f"for at most {count(longest['longest_cycles'], 'cycle')}.",
    )
