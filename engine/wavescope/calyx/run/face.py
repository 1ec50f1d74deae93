"""All that the dashboard knows of runs from Calyx source: how to ask for one, and what it found."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from wavescope.calyx.file_names import DATA_ONLY, DIFF, IMPROVED, design_files, input_name
from wavescope.calyx.fpga import tools
from wavescope.calyx.fpga.devices import DEVICES, RESOURCE_LABELS
from wavescope.calyx.limits import DEFAULT_MAX_CYCLES, MAX_CYCLES, SIMULATOR_CHOICES
from wavescope.calyx.rewrites.driver import RULES
from wavescope.calyx.run import fpga_report
from wavescope.calyx.run.fpga_report import microseconds
from wavescope.calyx.run.memories import final_memories
from wavescope.calyx.run.report import NOT_MEASURED, Finding, findings, improvement_findings
from wavescope.calyx.run.requests import (
    edited_request,
    improve_request,
    on_fpga,
    profile_request,
    sample_programs,
)
from wavescope.calyx.toolchain.passes import OFF_BY_DEFAULT, OPTIMISATIONS, Passes, strip_directive
from wavescope.store.runs import Run
from wavescope.store.store import Store

__all__ = ["DEFAULT_MAX_CYCLES", "MAX_CYCLES", "OFF_BY_DEFAULT", "OPTIMISATIONS", "SIMULATOR_CHOICES"]
__all__ += ["Passes", "edited_request", "improve_request", "profile_request", "sample_programs"]
__all__ += ["NOT_MEASURED", "Improvement", "Results", "Setup", "final_memories", "results", "setup"]
__all__ += ["DATA_ONLY", "DIFF", "IMPROVED", "advice", "changes", "text", "trials"]
__all__ += ["DEVICES", "RESOURCE_LABELS", "RULES", "Fpga", "critical_path", "design_files", "designs", "fpga"]
__all__ += ["microseconds", "missing_fpga_tools", "on_fpga"]

_IN_CALYX = """if(calyx_file <> file, calyx_file || ':' || calyx_line, NULL) AS "in the Calyx" """


@dataclass(frozen=True, slots=True)
class Improvement:
    cycles_before: int
    cycles_after: int
    classes_before: Mapping[str, int]
    classes_after: Mapping[str, int]
    cycles_without: Mapping[str, int | None]  # by the title of the rewrite left out; None if it is needed
    data_only_cycles: int | None
    findings: Sequence[Finding]


@dataclass(frozen=True, slots=True)
class Results:
    program: str
    checks: Sequence[Finding]
    can_improve: bool
    improvement: Improvement | None


@dataclass(frozen=True, slots=True)
class Fpga:
    device: str
    answer: str
    warnings: Sequence[str]
    caveat: str
    searched: bool  # so there are several designs
    max_luts: int | None


@dataclass(frozen=True, slots=True)
class Setup:
    """What a rerun with changes starts from. The source of an `improve` run is its result."""

    source: str
    data: str | None
    passes: Passes
    max_cycles: int


def results(run: Run) -> Results | None:
    """None for a run from a trace, and for one that has not finished."""
    summary = run.summary
    if (checks := summary.get("checks")) is None:
        return None
    improvement = None
    if "cycles_before" in summary:
        improvement = Improvement(
            summary["cycles_before"],
            summary["cycles_after"],
            summary["before"]["classes"],
            summary["classes"],
            {RULES.get(rule["rule"], rule["title"]): rule["cycles_without"] for rule in summary["rules"]},
            (summary["data_only"] or {}).get("cycles"),
            list(improvement_findings(summary)),
        )
    can_improve = checks["finished"] or checks["miscompiled"]
    return Results(str(run.params.get("program")), list(findings(checks)), can_improve, improvement)


def fpga(run: Run) -> Fpga | None:
    """None for a run that was not measured on an FPGA."""
    summary = run.summary
    if "fpga" not in summary:
        return None
    sentences = fpga_report.answer(summary), list(fpga_report.warnings(summary)), fpga_report.caveat(summary)
    return Fpga(summary["fpga"]["device"], *sentences, "front" in summary, summary["fpga"].get("max_luts"))


def missing_fpga_tools() -> str:
    missing = [tool.name for tool in tools.survey() if not tool.found]
    return f"Measuring on an FPGA needs {' and '.join(missing)}. Run `wavescope setup`." * bool(missing)


def designs(store: Store, run_id: str) -> pd.DataFrame:
    return store.query(
        "SELECT * EXCLUDE (run_id) FROM calyx_designs WHERE run_id = ? ORDER BY design", run_id
    )


def critical_path(store: Store, run_id: str) -> pd.DataFrame:
    sql = "SELECT * EXCLUDE (run_id) FROM calyx_critical_path WHERE run_id = ? ORDER BY design, step"
    return store.query(sql, run_id)


def setup(store: Store, run_id: str) -> Setup | None:
    """None if a bundle left the source out."""
    run = store.run(run_id)
    improved = text(store, run_id, IMPROVED) if run.task == "improve" else None
    if (source := improved or text(store, run_id, str(run.params.get("program", "")))) is None:
        return None
    data = text(store, run_id, str(run.params["data"])) if run.params.get("data") else ""
    passes = Passes.from_directive(improved) if improved else Passes.from_params(run.params)
    return Setup(strip_directive(source), data, passes, int(run.params.get("max_cycles", DEFAULT_MAX_CYCLES)))


def advice(store: Store, run_id: str) -> pd.DataFrame:
    sql = f"SELECT cycles, kind, file, line, message, proven, {_IN_CALYX} FROM calyx_advice"
    return _located(store.query(f"{sql} WHERE run_id = ? ORDER BY cycles DESC, line", run_id))


def changes(store: Store, run_id: str) -> pd.DataFrame:
    sql = f"SELECT file, line, rule, description, proven, {_IN_CALYX} FROM calyx_changes"
    return _located(store.query(f"{sql} WHERE run_id = ? ORDER BY file, line, rule", run_id))


def _located(rows: pd.DataFrame) -> pd.DataFrame:
    """The Calyx line is worth a column only where `line` is a front end's."""
    return rows if rows["in the Calyx"].notna().any() else rows.drop(columns="in the Calyx")


def trials(store: Store, run_id: str) -> pd.DataFrame:
    return store.query("SELECT * EXCLUDE (run_id) FROM calyx_trials WHERE run_id = ? ORDER BY trial", run_id)


def text(store: Store, run_id: str, name: str) -> str | None:
    """One of the run's files; None if a bundle left it out."""
    if not any(file.name == input_name(name) for file in store.files(run_id)):
        return None
    return store.file(run_id, input_name(name)).read_text(encoding="utf-8-sig", errors="replace")
