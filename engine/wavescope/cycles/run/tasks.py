"""Profile a trace as a run, and store what was found."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from wavescope.cycles.errors import TraceError
from wavescope.cycles.profile import Profile
from wavescope.cycles.profiler import check_trace, profile_trace
from wavescope.cycles.rtl.options import TraceOptions
from wavescope.cycles.rtl.results import Findings, Violation
from wavescope.cycles.tables.arrow import table_of_rows
from wavescope.cycles.tables.tabulate import tabulate
from wavescope.jobs.checking import QUICK_BYTES
from wavescope.jobs.job import Job, Outcome
from wavescope.store.session import Rows

_VIOLATIONS_SHOWN = 100  # in the summary; their table has more


def profile(job: Job) -> Outcome:
    paths = _trace_first(job.inputs())
    found = profile_trace(
        paths[0],
        **asdict(TraceOptions.of(job.params)),
        extras=paths[1:],
        progress=lambda done, total: job.progress(done, total, "Reading the trace"),
    )
    return replace(outcome_of(found), tables=_store_spans(job, found))


def check(params: Mapping[str, Any], inputs: Mapping[str, Path]) -> None:
    trace, *extras = _trace_first(inputs)
    # Only a plain VCD's declarations can be read without the rest of it.
    if trace.stat().st_size <= QUICK_BYTES or trace.suffix.lower() == ".vcd":
        check_trace(trace, extras, TraceOptions.of(params))


def _trace_first(inputs: Mapping[str, Path]) -> list[Path]:
    if not inputs:
        raise TraceError("This run was exported without its trace, so it cannot be profiled again.")
    return list(inputs.values())


def store_profile(job: Job, profile: Profile) -> Outcome:
    """Replace the run's `cycle_*` tables."""
    job.replace(**_store_spans(job, profile))
    return outcome_of(profile)


def _store_spans(job: Job, profile: Profile) -> Mapping[str, Rows]:
    """Store them if they are too many for one batch. Returns the rest, with which the profile is whole."""
    job.progress(0, 1, "Storing the profile")
    for note in profile.notes:
        print(note)
    tables, tracks = tabulate(profile)
    if tracks.fit_one_batch:
        return {"cycle_spans": next(tracks.batches()), **tables}
    job.replace(**dict.fromkeys(["cycle_spans", *tables], table_of_rows([])))
    stored = 0
    for batch in tracks.batches():
        job.append(cycle_spans=batch)
        stored += len(batch)
        job.progress(stored, tracks.rows, "Storing the profile")
    return tables


def outcome_of(profile: Profile) -> Outcome:
    summary: dict[str, object] = {
        "cycles": profile.cycles,
        "mode": profile.mode,
        "clock": profile.clock.path or None,
        "clocks": list(profile.clock.choices),
        "timescale": profile.timescale,
        "notes": list(profile.notes),
        "bottleneck": profile.bottleneck,
        "buses": _buses(profile.findings),
    }
    unit = ("cycle" if profile.clock.path else "time step") + "s" * (profile.cycles != 1)
    if profile.design is None:
        changing = sum(signal.changes > 0 for signal in profile.signals)
        headline = f"{profile.cycles:,} {unit}, {changing:,} of {len(profile.signals):,} signals active"
        found = profile.findings
        if found.bottleneck or found.waits:
            verdict = "hangs" if found.waits else f"held back by {found.bottleneck}"
            headline = f"{profile.cycles:,} {unit}, {verdict}"
        summary |= {"signals": len(profile.signals), "active_signals": changing, "answer": found.answer}
        summary |= {"reset": found.reset, "reset_cycles": found.reset_cycles}
        summary |= {name: [*map(asdict, getattr(found, name))] for name in ("phases", "waits")}
        return Outcome(headline, summary | {"violations": [*map(asdict, _earliest(found.violations))]})
    share = profile.control_cycles / profile.cycles
    finished = profile.executions[-1].finished
    summary |= {
        "control_cycles": profile.control_cycles,
        "control_share": share,
        "classes": {name: spans.total for name, spans in profile.classes.items()},
        "executions": len(profile.executions),
        "finished": finished,
    }
    length = f"{profile.cycles:,} {unit}{'' if finished else ', unfinished'}"
    return Outcome(f"{length}, {share:.1%} lost to control", summary)


def _earliest(violations: list[Violation]) -> list[Violation]:
    return sorted(violations, key=lambda violation: violation.cycle)[:_VIOLATIONS_SHOWN]


def _buses(findings: Findings) -> list[dict[str, Any]]:
    buses: dict[str, dict[str, Any]] = {bus.name: asdict(bus) | {"channels": []} for bus in findings.buses}
    for channel in map(asdict, findings.handshakes):
        del channel["protocol"]
        buses[channel.pop("bus")]["channels"].append(channel)
    for latency in map(asdict, findings.latencies):
        bus, kind = buses[latency.pop("bus")], latency.pop("kind")
        if kind != "call":  # half of an AXI bus has both keys too
            none = dict.fromkeys(latency) | {"count": 0, "most_outstanding": 0, "unanswered": 0}
            bus |= {key: bus.get(key, none) for key in ("read_latency", "write_latency")}
        bus[f"{kind}_latency"] = latency
    return list(buses.values())
