"""A source run's summary in sentences, for the terminal and the page alike."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal

from wavescope.calyx.run import fpga_report

Finding = tuple[Literal["info", "warning", "error"], str]
NOT_MEASURED = (
    "Only cycles are measured. Area and clock rate are not, and rewrites can cost both; --fpga measures them."
)
_ROWS_SHOWN = 8


def findings(checks: Mapping[str, Any]) -> Iterator[Finding]:
    """What the checks on a run's builds found, the gravest first."""
    plain = f"{checks['plain_cycles']:,} cycles"
    verified = checks["finished"] and checks["reference_cycles"] is not None
    if checks["miscompiled"]:
        yield "error", _miscompiled(checks)
    if not checks["finished"]:
        remedy = "If it needs longer, raise --max-cycles."
        yield "warning", f"Stopped at the limit of {plain}, unfinished. {remedy}"
    elif not verified:
        yield "warning", "With optimisations off the design does not finish, so its results are unchecked."
    if not checks["memories_compared"]:
        yield "warning", "The design has no @external memory, so no result was compared between builds."
    if unknown := checks["unknown_words"]:
        causes = "as after a read past a memory's end"
        yield "warning", f"{unknown:,} words of the result are unknown, {causes}, and were not compared."
    if checks["out_of_bounds"]:
        yield "warning", "The design addresses a memory beyond its end."
    if checks["probes_neutral"]:
        agreed = " A build with no optimisations agrees on them." * (verified and not checks["miscompiled"])
        same = f", and leaves the same memories.{agreed}" if checks["memories_compared"] else "."
        yield "info", f"With and without probes it takes {plain}{same}"
    else:
        memories = "" if checks["probed_memories_equal"] else ", and the memories differ"
        changed = f"{checks['probed_cycles']:,} cycles with them, {plain} without{memories}"
        yield "warning", f"Probes changed the design: {changed}. The profile is of the probed build."


def _miscompiled(checks: Mapping[str, Any]) -> str:
    wrong = f"gets {', '.join(checks['wrong_memories'])} wrong" if checks["finished"] else "never finishes"
    passes = checks["faulty_passes"]
    cause = f"The pass at fault is {passes[0]}" if len(passes) == 1 else "No single pass is at fault"
    remedy = " ".join(f"-d {name}" for name in passes)
    found = f"Miscompiled: with optimisations on, the design {wrong}. {cause}; `{remedy}` mends it."
    if race := checks.get("race"):
        return f"{found} Or the program is at fault: the arms of the `par` on {race} share a cell."
    return found


def place(entry: Mapping[str, Any]) -> str:
    return f"{entry['file']}:{entry['line']}" if entry["line"] else "compiler"


def describe(summary: Mapping[str, Any]) -> list[str]:
    found = findings(summary["checks"])
    lines = [text if level == "info" else f"{level.title()}: {text}" for level, text in found]
    lines += _improvement(summary) if "cycles_before" in summary else _advice(summary["advice"])
    return lines + list(fpga_report.describe(summary) if "fpga" in summary else ())


def _advice(advice: list[Mapping[str, Any]]) -> Iterator[str]:
    if advice:
        yield "\nAdvice, with the cycles at stake (`wavescope improve` applies it):"
    for entry in advice[:_ROWS_SHOWN]:
        mark = "" if entry["proven"] else " [this data only]"
        yield f"{entry['cycles']:>9,}  {place(entry)}: {entry['message']}{mark}"
    yield from _rest(advice)


def _rest(rows: list[Mapping[str, Any]]) -> Iterator[str]:
    if len(rows) > _ROWS_SHOWN:
        yield f"           and {len(rows) - _ROWS_SHOWN} more, in --json and on the dashboard."


def improvement_findings(summary: Mapping[str, Any]) -> Iterator[Finding]:
    if names := ", ".join(summary["memories"]):  # a result that does not is never stored
        yield "info", f"The improved program leaves the same final memories as the original: {names}."
    if summary["before"]["checks"]["miscompiled"]:
        passes = ", ".join(summary["before"]["checks"]["faulty_passes"])
        yield "warning", f"The original is miscompiled (by {passes}). The result is not."
    if summary["flags"]:
        yield "warning", f"Compile the result with `{summary['flags']}`, as its first line says."
    for component, reason in summary["left_alone"].items():
        yield "info", f"{component} was left alone: {reason}."


def _improvement(summary: Mapping[str, Any]) -> Iterator[str]:
    if summary["rules"]:
        yield "\nRewrites, each valid for every input, with the cycles measured without it:"
    for rule in summary["rules"]:
        without = "needed" if rule["cycles_without"] is None else f"{rule['cycles_without']:,}"
        yield f"{without:>9}  {rule['title']} ({rule['changes']})"
    if offered := summary["data_only"]:
        yield f"\nFor this data only, and not applied: {offered['cycles']:,} cycles."
        shown = offered["changes"][:_ROWS_SHOWN]
        yield from (f"           {place(change)}: {change['description']}" for change in shown)
        yield from _rest(offered["changes"])
    if notes := [text for _, text in improvement_findings(summary)] + [NOT_MEASURED] * (
        "fpga" not in summary
    ):
        yield from ("", *notes)
