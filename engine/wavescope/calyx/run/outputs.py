"""A candidate as the program and the diff that a user is given."""

import difflib
from dataclasses import dataclass, replace

from wavescope.calyx.language.design import Design, Sources, load
from wavescope.calyx.language.printer import format_program
from wavescope.calyx.profiling.builds import Build
from wavescope.calyx.search import Candidate
from wavescope.calyx.toolchain.passes import Passes, strip_directive
from wavescope.jobs.job import Job


@dataclass(frozen=True, slots=True)
class Written:
    text: str
    diff: str
    design: Design  # read back from `text`, so its lines are that file's


def written(build: Build, candidate: Candidate, name: str) -> Written:
    sources = build.design.sources
    changed = candidate.rewritten.changes
    original = format_program(build.design.program) if changed else sources.texts[sources.main]
    text = headed(candidate.text if changed else original, candidate.passes)
    lines = (original.splitlines(keepends=True), text.splitlines(keepends=True))
    read_back = Sources(sources.main, {**sources.texts, sources.main: text})
    design = replace(load(read_back, build.harness.compiler.library), notes=build.design.notes)
    return Written(text, "".join(difflib.unified_diff(*lines, sources.main, name)), design)


def headed(source: str, passes: Passes, warning: str = "") -> str:
    return passes.directive() + warning + strip_directive(source).lstrip("\n")


def attach(job: Job, name: str, text: str) -> None:
    (job.scratch / name).write_text(text, encoding="utf-8")
    job.attach(name, job.scratch / name)
