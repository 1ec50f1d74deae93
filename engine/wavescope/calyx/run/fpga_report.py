"""A run's FPGA figures in sentences, for the terminal and the page alike."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from wavescope.calyx.fpga.devices import RESOURCE_LABELS
from wavescope.calyx.fpga.front import Limits

Summary = Mapping[str, Any]


def microseconds(time_us: float) -> str:
    return f"{time_us:,.0f} µs" if time_us >= 100 else f"{time_us:#.3g} µs".replace(". ", " ")


def caveat(summary: Summary) -> str:
    fpga = summary["fpga"]
    tools = f"Yosys {fpga['yosys']} and nextpnr {fpga['nextpnr']}"
    return (
        f"These are one FPGA's figures: a {fpga['part']}, by {tools}, with the @external memories and a port "
        "to reach them. Another device or tool will give others."
    )


def headline(summary: Summary) -> str:
    """To follow the cycles."""
    after, before = summary.get("fpga"), summary.get("before", {})
    if not after:
        return ""
    if not after["mhz"]:
        return "; not measured on the FPGA"
    if not after["time_us"]:
        return f"; {after['mhz']:.1f} MHz"
    missed = "; limits not met" * (not after.get("within_limits", True))
    was = f"{microseconds(before['time_us'])} → " if before.get("time_us") else ""
    return f"; {was}{microseconds(after['time_us'])} at {after['mhz']:.1f} MHz{missed}"


def answer(summary: Summary) -> str:
    after, before = summary["fpga"], summary.get("before", {})
    if not after["mhz"]:
        return str(after["fault"])
    if not after["time_us"]:
        return f"The design runs at {after['mhz']:.1f} MHz. It did not finish, so its time is not known."
    time, made_of = microseconds(after["time_us"]), f"{after['cycles']:,} cycles at {after['mhz']:.1f} MHz"
    if not before.get("time_us"):
        return f"The {'result' if before else 'design'} takes {time}: {made_of}."
    if not after["design"]:
        return f"No rewrite beat the original, which takes {time}: {made_of}."
    change = after["time_us"] / before["time_us"] - 1
    against = f"{abs(change):.0%} {'more' if change > 0 else 'less'} than the original"
    if abs(change) <= max(map(spread, (before, after))):
        against = "the same as the original within the seeds' spread"
    return (
        f"The result takes {time}, {against}: {made_of}, against {before['cycles']:,} at {before['mhz']:.1f}."
    )


def spread(figures: Summary) -> float:
    """Of the clock rate over seeds, as a share of its median."""
    return float((max(figures["mhz_seeds"]) - min(figures["mhz_seeds"])) / figures["mhz"])


def limits_missed(summary: Summary) -> str | None:
    fpga = summary.get("fpga", {})
    if fpga.get("within_limits", True):
        return None
    limits = Limits(fpga["min_mhz"], fpga["max_luts"])
    if not fpga["mhz"]:
        return f"No design could be placed and routed, so none is known to have {limits}."
    nearest = f"{fpga['mhz']:.1f} MHz and {fpga['luts']:,} LUTs"
    return f"No design that was measured has {limits}. The result is the nearest, with {nearest}."


def warnings(summary: Summary) -> Iterator[str]:
    """Beside `answer`, which itself says why a design has no clock rate."""
    after, before = summary["fpga"], summary.get("before")
    if missed := limits_missed(summary):
        yield missed
    if before and not after["mhz"]:
        yield "No candidate could be measured, so the result is the one with the fewest cycles."
    elif before and before["fault"]:
        yield f"The original has no time to compare with. {before['fault']}"
    if not summary["checks"]["memories_compared"]:
        yield "With no @external memory, synthesis removes all that does not reach an output of the design."


def describe(summary: Summary) -> Iterator[str]:
    fpga = summary["fpga"]
    yield from ("", answer(summary), *(f"Warning: {text}" for text in warnings(summary)))
    rows = [("before", summary["before"]), ("after", fpga)] if "after" in summary else [("", fpga)]
    if len(summary.get("front", ())) > 1:
        rows += [(f"design {each['design']}{'*' * each['kept']}", each) for each in summary["front"]]
    yield from _table([(name, row) for name, row in rows if row["luts"] is not None])
    if len(rows) > 2:
        yield "Those numbered are the front: no other is both faster and smaller. * is the result."
    if path := fpga["critical_path"]:
        yield f"\nCritical path{' of the result' * ('after' in summary)}, with the ns to each cell and in it:"
    for step in path:
        place = step["groups"] or (f"{step['file']}:{step['line']}" if step["line"] else "")
        cell = f"{step['cell']} ({step['type']})" if step["type"] != "port" else step["cell"]
        yield f"{step['leading_ns']:>6.1f}{step['own_ns']:>6.1f}  {cell}{': ' * bool(place)}{place}"
    yield from ("", caveat(summary)) if fpga["luts"] is not None else ()


def _table(rows: Sequence[tuple[str, Summary]]) -> Iterator[str]:
    cells = [["", "time", "cycles", "MHz (range over seeds)", *RESOURCE_LABELS.values()]]
    for name, row in rows:
        seeds = row["mhz_seeds"]
        clock = f"{row['mhz']:.1f} ({min(seeds):.1f} to {max(seeds):.1f})" if seeds else "-"
        time = microseconds(row["time_us"]) if row["time_us"] else "-"
        counts = ["-" if row[key] is None else f"{row[key]:,}" for key in ("cycles", *RESOURCE_LABELS)]
        cells.append([name, time, counts[0], clock, *counts[1:]])
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for line in cells if rows else ():
        yield "  ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])])
