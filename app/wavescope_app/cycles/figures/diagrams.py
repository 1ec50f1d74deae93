"""The graph of instances and a state machine's transitions, in Graphviz's language."""

from itertools import takewhile

import pandas as pd
from plotly.colors import sample_colorscale

from wavescope_app.common import theme

HOW_TO_READ_FLOW = (
    "An arrow is a bus, from the instance that sends or asks. It goes from blue to red with the share of "
    "cycles in which it is stalled, and is thicker where more is transferred. So the bottleneck, the red "
    "box, is where red arrows go in and paler ones come out. A dashed arrow starts a block and waits for it."
)
HOW_TO_READ_STATES = "A state is darker the longer it is held. An arrow says how often that step was taken."
MAX_ARROWS = 120  # a layout of more takes a browser long, and cannot be read
_STALL_SCALE = [
    [0.0, theme.BLUE],
    [0.15, theme.GREY],
    [0.35, theme.ORANGE],
    [0.7, theme.VERMILION],
    [1.0, "#B02A00"],
]
_FONT = 'fontname="Helvetica", fontsize=11'
_HEAD = (
    "digraph { rankdir=LR; bgcolor=transparent; nodesep=0.3; ranksep=0.3; pad=0.1; "
    f'node [{_FONT}, style="filled,rounded", shape=box, color="{theme.GREY}", fontcolor=black]; '
    f'edge [{_FONT}, fontsize=10, fontcolor="{theme.GREY}", color="{theme.GREY}", arrowsize=0.7];'
)


def flow_graph(buses: pd.DataFrame, stages: pd.DataFrame, bottleneck: str | None) -> str:
    """Of the buses with two known ends. Past `MAX_ARROWS`, those at the bottleneck and the most stalled."""
    buses = buses.dropna(subset=["source", "sink"])
    at_bottleneck = (buses["source"] == bottleneck) | (buses["sink"] == bottleneck)
    buses = pd.concat([buses[at_bottleneck], buses[~at_bottleneck]]).head(MAX_ARROWS).sort_values("name")
    instances = list(dict.fromkeys(buses[["source", "sink"]].to_numpy(object).ravel()))
    inside = [instance.split(".") for instance in instances if not instance.startswith("(")]
    shared = [steps[0] for steps in takewhile(lambda steps: len(set(steps)) == 1, zip(*inside, strict=False))]
    busy = dict(stages[["instance", "busy"]].to_numpy(object))
    # What is around the design both feeds and drains it. One box would make a ring of a pipeline.
    around = {each for each in instances if each[0] == "(" or (each.split(".") == shared and inside[1:])}
    boxes: dict[tuple[str, int], int] = {}
    lines = []
    for bus in buses.to_dict("records"):
        ends = [(bus[end], side * (bus[end] in around)) for side, end in enumerate(("source", "sink"))]
        source, sink = (boxes.setdefault(end, len(boxes)) for end in ends)
        stalled, used = (
            bus[column] / max(bus["cycles"], 1) for column in ("stall_cycles", "transfer_cycles")
        )
        is_call = bus["protocol"].endswith(("/done", "block"))
        colour = theme.GREY if is_call else _hex(_STALL_SCALE, stalled)
        label = f"{bus['name'].rpartition('.')[2]}\n{stalled:.0%} {'busy' if is_call else 'stalled'}"
        about = f"{bus['name']} ({bus['protocol']}): {bus['transfers']:,} transfers"
        style = f'color="{colour}", penwidth={1.5 + 4 * used:.1f}, style={"dashed" if is_call else "solid"}'
        lines.append(f"{source} -> {sink} [label={_quoted(label)}, tooltip={_quoted(about)}, {style}]")
    for (instance, _), box in boxes.items():
        label = (
            ".".join(instance.split(".")[len(shared) :] or shared[-1:]) if instance[0] != "(" else instance
        )
        label += f"\n{busy[instance]:.0%} busy" if instance in busy and instance not in around else ""
        fill = f'"{theme.VERMILION}", fontcolor=white' if instance == bottleneck else '"#E8ECF1"'
        lines.append(f"{box} [label={_quoted(label)}, tooltip={_quoted(instance)}, fillcolor={fill}]")
    return "\n".join([_HEAD, *lines, "}"])


def transition_graph(states: pd.DataFrame, transitions: pd.DataFrame) -> str:
    """Of one register. Past `MAX_ARROWS`, the commonest steps."""
    transitions = transitions.nlargest(MAX_ARROWS, "count").sort_index()
    places = {state: place for place, state in enumerate(states["state"])}
    lines = []
    for state, share in zip(
        states["state"], states["total_cycles"] / states["total_cycles"].sum(), strict=True
    ):
        fill = _hex([[0.0, "#F2F6FA"], [1.0, theme.SKY]], share**0.5)
        label = _quoted(f"{state}\n{share:.1%}")
        lines.append(f'{places[state]} [label={label}, tooltip={_quoted(state)}, fillcolor="{fill}"]')
    for state, following, count in transitions[["state", "next_state", "count"]].to_numpy(object):
        width = 1 + 2 * count / transitions["count"].max()
        lines.append(f'{places[state]} -> {places[following]} [label="{count:,}", penwidth={width:.1f}]')
    return "\n".join([_HEAD, *lines, "}"])


def _quoted(text: str) -> str:
    """Graphviz reads backslashes and HTML entities in a label."""
    escaped = text.replace("&", "&amp;").replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'"{escaped}"'


def _hex(scale: list[list[object]], share: float) -> str:
    [colour] = sample_colorscale(scale, min(float(share), 1.0), colortype="tuple")
    return "#" + bytes(round(255 * part) for part in colour).hex()
