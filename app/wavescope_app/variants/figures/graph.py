"""A variant's graph, as Graphviz source and as text."""

import json

from wavescope_app.common import theme


def _boxes(graph: str) -> list[tuple[str, list[int]]]:
    try:
        return [(str(box["text"]), list(map(int, box["inputs"]))) for box in json.loads(graph)]
    except (ValueError, TypeError, KeyError):  # a bundle can hold anything
        return [("unreadable graph", [])]


def dot(graph: str, other: str) -> str:
    """Operators that `other` lacks are highlighted."""
    shared = {text for text, _ in _boxes(other)}
    # Square corners: Streamlit's renderer samples each curved outline pixel by pixel, for half a second.
    lines = [
        'node [shape=box, style="filled", fontname="sans-serif", fontsize=10]',
        'node [height=0.25, margin="0.1,0.04", color="none"]',
    ]
    lines += [
        f'bgcolor="transparent"; ranksep=0.22; nodesep=0.15; edge [color="{theme.GREY}", arrowsize=0.5]'
    ]
    for place, (text, inputs) in enumerate(_boxes(graph)):
        fill = "#DDDDDD" if text in shared else theme.SKY
        lines.append(
            f'{place} [label={json.dumps(text, ensure_ascii=False)}, fillcolor="{fill}", fontcolor="black"]'
        )
        lines += [f"{source} -> {place}" for source in inputs]
    return "digraph {\n" + "\n".join(lines) + "\n}"


def listing(graph: str) -> str:
    return "\n".join(
        f"{place}: {', '.join(text.splitlines())}" + (f"  <- {', '.join(map(str, inputs))}" if inputs else "")
        for place, (text, inputs) in enumerate(_boxes(graph))
    )
