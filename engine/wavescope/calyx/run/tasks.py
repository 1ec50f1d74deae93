"""The two jobs that start from Calyx source: profile it, and improve it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial
from itertools import count
from typing import Any

import pyarrow as pa

from wavescope.calyx.advice import Advice, advise, observed_latencies
from wavescope.calyx.analysis.editor import Change
from wavescope.calyx.errors import SimulationError
from wavescope.calyx.file_names import DATA_ONLY, DIFF, IMPROVED
from wavescope.calyx.fpga.time_search import least_time
from wavescope.calyx.language.design import Design
from wavescope.calyx.language.memories import Memory, results
from wavescope.calyx.limits import MAX_CYCLES
from wavescope.calyx.profiling.builds import (
    Build,
    ProfiledBuild,
    Report,
    check_build,
    helpful_passes,
    profile_build,
)
from wavescope.calyx.rewrites.driver import RULES
from wavescope.calyx.rewrites.timing_sensitive import first_race, has_fixed_interface, sensitive_components
from wavescope.calyx.run import fpga_report, fpga_results
from wavescope.calyx.run.outputs import attach, headed, written
from wavescope.calyx.run.reading import read_program
from wavescope.calyx.run.report import NOT_MEASURED
from wavescope.calyx.run.traces import keep_trace
from wavescope.calyx.search import Candidate, Improvement, Simulate, Trials, search
from wavescope.calyx.toolchain.harness import Harness, cycle_limit
from wavescope.calyx.toolchain.passes import Passes
from wavescope.calyx.toolchain.simulation import BUILD_SECONDS, SLOWEST_CYCLES_PER_S
from wavescope.calyx.verification import Stimulus, Trial, Verdict, Verifier, stimuli_for
from wavescope.cycles.run.tasks import store_profile
from wavescope.executor import Lost
from wavescope.jobs.executors.choose import open_executor
from wavescope.jobs.job import Job, Outcome

_USUAL_STEPS = {"source": 6, "improve": 40}  # for the progress bar: a search's length is not known ahead
_STEPS_AHEAD = 4  # so that the bar of a longer one never shows full


def profile_source(job: Job) -> Outcome:
    report = _reporter(job)
    meter = fpga_results.meter_for(job, report)
    build, memories = _check(job, report)
    profiled = profile_build(build, job.scratch / "petal", report)
    keep_trace(job, job.scratch / "petal", build.design.sources)
    report("Trying other compiler passes")
    advice = [_located(build.design, entry) for entry in advise(profiled, helpful_passes(build))]
    measured = fpga_results.measure(job, meter, profiled) if meter else {}
    outcome = store_profile(job, profiled.profile)
    job.replace(calyx_advice=pa.Table.from_pylist(advice))
    summary = {**outcome.summary, **_results(profiled, memories), "advice": advice, **measured}
    caveat = (
        "; miscompiled" if build.miscompiled else "" if build.plain.finished else "; stopped at the limit"
    )
    return Outcome(outcome.headline + caveat + fpga_report.headline(summary), summary)


def improve(job: Job) -> Outcome:
    report = _reporter(job)
    meter = fpga_results.meter_for(job, report)
    build, memories = _check(job, report)
    build = _with_cycles_to_beat(build)
    with ThreadPoolExecutor(1) as pool:
        stimuli = pool.submit(stimuli_for, build, job.seed)
        before = profile_build(build, job.scratch / "before", report)
    without = job.params.get("without", ())
    with _simulator(job, build, stimuli.result(), report) as simulate:
        timed = meter and least_time(Trials(build, simulate), meter, fpga_results.limits_of(job), without)
        found = timed.improvement if timed else search(build, simulate, observed_latencies(before), without)
    after = _rebuilt(job, build, found, report)
    measured = fpga_results.store_front(job, meter, timed, before, after) if meter and timed else {}
    outcome = store_profile(job, after.profile)
    keep_trace(job, job.scratch / "after", after.build.design.sources)
    cycles_before, cycles_after = build.plain.cycles, after.build.plain.cycles
    classes_before = {name: spans.total for name, spans in before.profile.classes.items()}
    summary = {
        **outcome.summary,
        **_results(after, memories),
        **measured,
        "cycles_before": cycles_before,
        "cycles_after": cycles_after,
        "before": {"checks": _checks(before), "classes": classes_before, **measured.get("before", {})},
        **_store_search(job, build.design, found),
        "note": fpga_report.caveat(measured) if measured else NOT_MEASURED,
    }
    saved = f"{1 - cycles_after / cycles_before:.1%} fewer" if cycles_after < cycles_before else "none saved"
    return Outcome(
        f"{cycles_before:,} → {cycles_after:,} cycles ({saved}){fpga_report.headline(summary)}", summary
    )


def _with_cycles_to_beat(build: Build) -> Build:
    if not build.expected.finished or not (build.plain.finished or build.miscompiled):
        raise SimulationError(
            f"The design had not finished after {build.plain.cycles:,} cycles, so there is no result to "
            "preserve. Raise --max-cycles, or see where it stays with `wavescope profile`."
        )
    if build.plain.finished:
        return build
    plain = build.harness.limited(cycle_limit(build.expected)).run(build.design, build.safe_passes)
    return replace(build, passes=build.safe_passes, plain=plain)  # the build that hangs has no cycle count


def _reporter(job: Job) -> Report:
    steps = count()
    usual = _USUAL_STEPS[job.run.task] * (2 if job.params.get("fpga") else 1)

    def report(message: str) -> None:
        done = next(steps)
        job.progress(done, max(usual, done + _STEPS_AHEAD), message)

    return report


def _check(job: Job, report: Report) -> tuple[Build, dict[str, Memory]]:
    job.permit("calyx")
    params = job.params
    compiler, design, memories = read_program(params, job.inputs())
    image = {name: memory.words for name, memory in memories.items()}
    harness = Harness(compiler, image, params["simulator"], min(int(params["max_cycles"]), MAX_CYCLES))
    build = check_build(design, Passes.from_params(params), harness, report)
    job.describe(calyx=compiler.version, simulator=build.harness.simulator)
    return build, memories


def _checks(profiled: ProfiledBuild) -> dict[str, Any]:
    build = profiled.build
    return {
        "finished": build.plain.finished,
        "plain_cycles": build.plain.cycles,
        "probed_cycles": profiled.probed.cycles,
        "probed_memories_equal": not profiled.probed.differing(build.plain),
        "probes_neutral": profiled.probes_are_neutral,
        "reference_cycles": build.reference and build.reference.cycles,
        "miscompiled": build.miscompiled,
        "wrong_memories": build.plain.differing(build.expected) if build.miscompiled else [],
        "faulty_passes": list(build.remedy.disable) if build.remedy else [],
        "race": first_race(build.design) if build.miscompiled else None,
        "memories_compared": len(build.plain.words),
        "unknown_words": build.expected.unknown_words,
        "out_of_bounds": build.plain.out_of_bounds or build.expected.out_of_bounds,
    }


def _results(profiled: ProfiledBuild, memories: dict[str, Memory]) -> dict[str, Any]:
    """`memories` are the right ones: those of the unoptimised build, where the two builds differ."""
    build = profiled.build
    found = {"memories": results(memories, (build.expected if build.miscompiled else build.plain).words)}
    if build.miscompiled:
        found["miscompiled_memories"] = results(memories, build.plain.words)
    return {**found, "checks": _checks(profiled)}


def _located(design: Design, entry: Advice | Change) -> dict[str, Any]:
    (file, line), in_calyx = design.sources.origin(entry.line), design.sources.locate(entry.line)
    return asdict(entry) | {"file": file, "line": line, "calyx_file": in_calyx[0], "calyx_line": in_calyx[1]}


@contextmanager
def _simulator(job: Job, build: Build, stimuli: Sequence[Stimulus], report: Report) -> Iterator[Simulate]:
    verifier = partial(Verifier, build.harness.simulator, stimuli)
    timeout_s = BUILD_SECONDS + sum(cycle_limit(each.expected) for each in stimuli) / SLOWEST_CYCLES_PER_S
    with open_executor(verifier, timeout_s=timeout_s, ray=job.params.get("ray"), threads=True) as executor:
        tried = count(1)

        def simulate(trials: Sequence[Trial]) -> Iterator[Verdict]:
            for _, verdict in executor.map(trials):
                report(f"Simulated {next(tried)} candidates")
                yield Verdict(None, verdict.reason) if isinstance(verdict, Lost) else verdict

        yield simulate


def _rebuilt(job: Job, build: Build, found: Improvement, report: Report) -> ProfiledBuild:
    """Write the result out, then read that very text back and check it once more."""
    output = written(build, found.best, IMPROVED)
    design = output.design
    attach(job, IMPROVED, output.text)
    attach(job, DIFF, output.diff)
    if found.data_only:
        warning = "// Checked on one data file only: it may be wrong for other data.\n"
        attach(job, DATA_ONLY, headed(found.data_only.text, found.data_only.passes, warning))
    result = build.harness.limited(cycle_limit(build.expected)).run(design, found.best.passes)
    if not result.agrees_with(build.expected):
        raise SimulationError(
            "No build of this program gives the results of the unoptimised one, not even its own."
        )
    design = replace(design, notes=build.design.notes)
    rebuilt = Build(design, found.best.passes, build.harness, result, build.reference)
    return profile_build(rebuilt, job.scratch / "after", report)


def _store_search(job: Job, design: Design, found: Improvement) -> dict[str, Any]:
    best = found.best
    applied = [_located(design, change) | {"proven": True} for change in best.rewritten.changes]
    unproven = found.data_only.rewritten.changes if found.data_only else ()
    offered = [_located(design, c) | {"proven": False} for c in unproven if c not in best.rewritten.changes]
    rows = [_trial_row(number, candidate, best) for number, candidate in enumerate(found.tried, 1)]
    job.replace(
        calyx_changes=pa.Table.from_pylist(applied + offered), calyx_trials=pa.Table.from_pylist(rows)
    )
    counts = Counter(change.rule for change in best.rewritten.changes)
    rules = [
        {"rule": rule, "title": RULES[rule], "changes": counts[rule], "cycles_without": cycles}
        for rule, cycles in found.cycles_without.items()
    ]
    fixed = {component.name for component in design.bottom_up() if has_fixed_interface(component)}
    own = {component.name for component in best.rewritten.design.program.components} - fixed
    return {
        "flags": str(best.passes),
        "rules": rules,
        "changes": applied,
        "data_only": found.data_only and {"cycles": found.data_only.verdict.cycles, "changes": offered},
        "left_alone": {name: reason for name, reason in sensitive_components(design).items() if name in own},
    }


def _trial_row(number: int, candidate: Candidate, best: Candidate) -> dict[str, Any]:
    config = candidate.config
    return {
        "trial": number,
        "rules": " ".join(rule for rule in RULES if rule in config.rules),
        "slack_cycles": config.slack,
        "flags": str(candidate.passes),
        "proven": not config.trust_data,
        "cycles": candidate.verdict.cycles,
        "fault": candidate.verdict.fault,
        "kept": (candidate.text, candidate.passes) == (best.text, best.passes),
    }
