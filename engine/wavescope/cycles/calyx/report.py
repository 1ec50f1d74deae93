"""A source run's summary in sentences, for the terminal and the page alike."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, Literal

Level = Literal["info", "warning", "error"]
NOT_MEASURED = "Only cycles are measured. Area and clock rate are not, and rewrites can cost both."
_ADVICE_SHOWN = 8


def findings(checks: Mapping[str, Any]) -> Iterator[tuple[Level, str]]:
    """What the checks on a run's builds found, the gravest first."""
    if checks["miscompiled"]:
        wrong = f"changes {', '.join(checks['wrong_memories'])}" if checks["finished"] else "never finishes"
        passes = checks["faulty_passes"]
        cause = f"The pass at fault is {passes[0]}" if len(passes) == 1 else "No single pass is at fault"
        remedy = " ".join(f"-d {name}" for name in passes)
        yield (
            "error",
            f"This build is miscompiled: unlike one with no optimisations, it {wrong}. {cause}; `{remedy}` mends it.",
        )
    if not checks["finished"]:
        yield (
            "warning",
            (
                f"The design had not finished after {checks['plain_cycles']:,} cycles, and is profiled up to there. "
                "If it needs longer, raise --max-cycles."
            ),
        )
    elif checks["reference_cycles"] is None:
        yield (
            "warning",
            "With optimisations off the design does not run to its end, so its results are unchecked.",
        )
    if checks["out_of_bounds"]:
        yield "warning", "The design addresses a memory beyond its end."
    if not checks["probes_neutral"]:
        yield (
            "warning",
            (
                f"Probes changed the design: {checks['probed_cycles']:,} cycles with them, {checks['plain_cycles']:,} "
                f"without{', and the memories differ' * (not checks['probed_memories_equal'])}. The profile is of the probed build."
            ),
        )
    else:
        verified = checks["finished"] and checks["reference_cycles"] is not None and not checks["miscompiled"]
        yield (
            "info",
            (
                f"Probes changed nothing: {checks['plain_cycles']:,} cycles and the same memories with and without."
                + " A build with no optimisations leaves the same memories." * verified
            ),
        )


def place(entry: Mapping[str, Any]) -> str:
    return f"{entry['file']}:{entry['line']}" if entry["line"] else "compiler"


def describe(summary: Mapping[str, Any]) -> list[str]:
    lines = [
        text if level == "info" else f"{level.title()}: {text}" for level, text in findings(summary["checks"])
    ]
    return lines + list(_improvement(summary) if "cycles_before" in summary else _advice(summary["advice"]))


def _advice(advice: list[Mapping[str, Any]]) -> Iterator[str]:
    if advice:
        yield "\nAdvice, with the cycles at stake (`wavescope improve` applies it):"
    for entry in advice[:_ADVICE_SHOWN]:
        yield f"{entry['cycles']:>9,}  {place(entry)}: {entry['message']}{'' if entry['proven'] else ' [this data only]'}"
    if len(advice) > _ADVICE_SHOWN:
        yield f"           and {len(advice) - _ADVICE_SHOWN} more, in --json and on the dashboard."


def improvement_findings(summary: Mapping[str, Any]) -> Iterator[tuple[Level, str]]:
    if summary["before"]["checks"]["miscompiled"]:
        passes = ", ".join(summary["before"]["checks"]["faulty_passes"])
        yield (
            "warning",
            f"The original is miscompiled (by {passes}). The result is checked against a build with no optimisations.",
        )
    if summary["flags"]:
        yield "warning", f"Compile the result with `{summary['flags']}`, as its first line says."
    for component, reason in summary["left_alone"].items():
        yield "info", f"{component} was left alone: {reason}."
    yield "info", NOT_MEASURED


def _improvement(summary: Mapping[str, Any]) -> Iterator[str]:
    if summary["rules"]:
        yield "\nRewrites, each valid for every input, with the cycles measured without it:"
    for rule in summary["rules"]:
        without = "needed" if rule["cycles_without"] is None else f"{rule['cycles_without']:,}"
        yield f"{without:>9}  {rule['title']} ({rule['changes']})"
    if bold := summary["data_only"]:
        yield f"\nFor this data only, and not applied: {bold['cycles']:,} cycles."
        yield from (f"           {place(change)}: {change['description']}" for change in bold["changes"])
    yield ""
    yield from (text for _, text in improvement_findings(summary))
