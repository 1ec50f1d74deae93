"""Profile a program from source, and check both the probes and the compiler while doing so."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from wavescope.calyx.errors import SimulationError, SourceError
from wavescope.calyx.file_names import input_name
from wavescope.calyx.language.design import Design
from wavescope.calyx.profiling.front_end import front_end_sidecars
from wavescope.calyx.profiling.probes import Site, add_probes, private_groups
from wavescope.calyx.profiling.sidecars import write_json, write_sidecars
from wavescope.calyx.profiling.starters import starters
from wavescope.calyx.toolchain import compiler as calyx
from wavescope.calyx.toolchain.harness import Harness, cycle_limit
from wavescope.calyx.toolchain.install import Compiler
from wavescope.calyx.toolchain.passes import PASS_CHOICES, Passes
from wavescope.calyx.toolchain.simulation import TRACE_NAME, Result
from wavescope.cycles.profile import Profile
from wavescope.cycles.profiler import profile_trace

Report = Callable[[str], None]  # told what is about to be done
_KEEP_PROBES = Passes(disable=("dead-assign-removal",))


@dataclass(frozen=True)
class Build:
    """A design as the user compiles it, beside the same design with no optimisations."""

    design: Design
    passes: Passes
    harness: Harness
    plain: Result
    reference: Result | None  # None if that build fails or never finishes
    remedy: Passes | None = None  # if the plain build is wrong, what to switch off

    @property
    def expected(self) -> Result:
        return self.reference or self.plain

    @property
    def miscompiled(self) -> bool:
        return self.remedy is not None

    @property
    def safe_passes(self) -> Passes:
        return self.passes | (self.remedy or Passes())


@dataclass(frozen=True)
class ProfiledBuild:
    build: Build
    probed: Result
    profile: Profile
    sites: list[Site]
    dynamic_groups: Counter[tuple[str, str]]  # by component and enable: 0 if promoted, 2 if split

    @property
    def probes_are_neutral(self) -> bool:
        return _same(self.probed, self.build.plain)


def check_build(design: Design, passes: Passes, harness: Harness, report: Report = lambda _: None) -> Build:
    calyx.check_passes(harness.compiler, passes)
    report("Simulating the plain build")
    harness, plain = harness.first_run(design, passes)
    report("Simulating with optimisations off")
    reference = None
    with suppress(SourceError, SimulationError):
        reference = harness.reference(design, passes, plain)
    if reference is None or not reference.finished:
        return Build(design, passes, harness, plain, None)
    # A build that is cut short is wrong only if the slower reference finished within the same limit.
    if plain.agrees_with(reference) or not (plain.finished or reference.cycles < plain.cycles):
        return Build(design, passes, harness, plain, reference)
    report("Looking for the pass that changes the result")
    return Build(design, passes, harness, plain, reference, _remedy(design, passes, harness, reference))


def _remedy(design: Design, passes: Passes, harness: Harness, reference: Result) -> Passes:
    for name in calyx.optimisations(harness.compiler):
        remedy = Passes(disable=(name,))
        with suppress(SourceError, SimulationError):
            if harness.limited(cycle_limit(reference)).run(design, passes | remedy).agrees_with(reference):
                return remedy
    return calyx.unoptimised(harness.compiler, passes)


def profile_build(build: Build, folder: Path, report: Report = lambda _: None) -> ProfiledBuild:
    """Leaves in `folder` what Petal's flow would: the trace and its side-cars."""
    report("Simulating with probes")
    folder.mkdir(parents=True, exist_ok=True)
    private, sites = private_groups(build.design, inlining="inline" not in build.passes.disable)
    plain = build.plain
    harness = build.harness.limited(cycle_limit(plain)) if plain.finished else build.harness
    for design, compiler, passes in _probed_builds(build, private, sites):
        probed = replace(harness, compiler=compiler).run(design, passes, folder / TRACE_NAME)
        if _same(probed, plain):
            break
    dynamic_groups = write_sidecars(folder, design, sites, compiler, passes)
    write_json(folder, {"starters": starters(private, sites), **front_end_sidecars(private, sites)})
    report("Reading the trace")
    profile = profile_trace(folder, extras=_source_files(build.design, folder / "sources"))
    profile = replace(profile, notes=[*build.design.notes, *profile.notes])
    return ProfiledBuild(build, probed, profile, sites, dynamic_groups)


def _source_files(design: Design, folder: Path) -> list[Path]:
    """Write out the files that define components, the main one last. The profile knows a file by its name."""
    sources = design.sources
    imported = {sources.locate(component.line)[0] for component in design.bottom_up()} - {sources.main}
    folder.mkdir(exist_ok=True)
    paths = []
    for name in (*sorted(imported), sources.main):
        paths.append(folder / f"{input_name(name).replace('/', '-').removesuffix('.futil')}.futil")
        paths[-1].write_text(sources.text(name), encoding="utf-8")
    return paths


def _probed_builds(
    build: Build, private: Design, sites: list[Site]
) -> Iterator[tuple[Design, Compiler, Passes]]:
    """Ways to probe, the most faithful first."""
    compiler = build.harness.compiler
    passes = build.passes
    if compiler.newer and not any(site.home for site in sites):  # it spares `@protected`, unless inlined
        yield add_probes(private, sites), compiler, passes
    else:
        # Probes would not survive the removal of dead assignments, and dead assignments that stay can
        # change the schedule. So the compiler runs up to that pass first, and the probes go in after it.
        with suppress(SourceError):
            own = {component.name for component in private.bottom_up()}
            lowered = calyx.lowered(compiler, private, passes, "dead-assign-removal").components
            rest = calyx.resumed(compiler, "dead-assign-removal"), replace(passes, enable=()) | _KEEP_PROBES
            probed = add_probes(private.with_components(*(c for c in lowered if c.name in own)), sites)
            calyx.to_verilog(rest[0], probed, rest[1])
            yield probed, *rest
    yield add_probes(private, sites), compiler, passes | _KEEP_PROBES


def _same(probed: Result, plain: Result) -> bool:
    return (probed.cycles, probed.finished) == (plain.cycles, plain.finished) and not probed.differing(plain)


def helpful_passes(build: Build) -> dict[Passes, int]:
    """Pass choices under which the program is right and faster, with the cycles that it then takes."""
    if not build.plain.finished:
        return {}
    harness = build.harness.limited(build.plain.cycles)
    seen = {calyx.to_verilog(harness.compiler, build.design, build.passes)}
    found = {}
    for choice in PASS_CHOICES:
        with suppress(SourceError, SimulationError):
            verilog = calyx.to_verilog(harness.compiler, build.design, build.passes | choice)
            if verilog not in seen:
                seen.add(verilog)
                if (result := harness.run(build.design, build.passes | choice)).agrees_with(build.expected):
                    found[choice] = result.cycles
    return found
