"""Profile a trace as a run, and store what was found."""

from wavescope.cycles.errors import TraceError
from wavescope.cycles.profile import Profile
from wavescope.cycles.profiler import profile_trace
from wavescope.cycles.tables.tabulate import tabulate
from wavescope.jobs.job import Job, Outcome


def profile(job: Job) -> Outcome:
    paths = list(job.inputs().values())
    if not paths:
        raise TraceError("This run was exported without its trace, so it cannot be profiled again.")
    found = profile_trace(
        paths[0],
        clock=str(job.params.get("clock") or ""),
        extras=paths[1:],
        progress=lambda done, total: job.progress(done, total, "Reading the trace"),
    )
    return store_profile(job, found)


def store_profile(job: Job, profile: Profile) -> Outcome:
    """Replace the run's `cycle_*` tables. The frames go last, so that no reader sees half a profile."""
    job.progress(0, 1, "Storing the profile")
    tables, tracks = tabulate(profile)
    stored = 0
    for place, batch in enumerate(tracks.batches()):
        if place:
            job.append(cycle_spans=batch)
        else:
            job.replace(cycle_spans=batch, **{name: table.slice(0, 0) for name, table in tables.items()})
        stored += len(batch)
        job.progress(stored, max(tracks.rows, 1), "Storing the profile")
    job.append(**tables)
    for note in profile.notes:
        print(note)
    return outcome_of(profile)


def outcome_of(profile: Profile) -> Outcome:
    summary: dict[str, object] = {
        "cycles": profile.cycles,
        "mode": profile.mode,
        "clock": profile.clock.path or None,
        "clocks": list(profile.clock.choices),
        "timescale": profile.timescale,
        "notes": list(profile.notes),
    }
    unit = ("cycle" if profile.clock.path else "time step") + "s" * (profile.cycles != 1)
    if profile.design is None:
        changing = sum(signal.changes > 0 for signal in profile.signals)
        headline = f"{profile.cycles:,} {unit}, {changing:,} of {len(profile.signals):,} signals active"
        return Outcome(headline, summary | {"signals": len(profile.signals), "active_signals": changing})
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
