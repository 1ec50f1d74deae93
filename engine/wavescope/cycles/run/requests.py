"""Requests to profile a trace. The CLI and the page both build them here."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from wavescope.cycles.errors import TraceError
from wavescope.cycles.inputs import find_inputs, is_companion, is_trace
from wavescope.cycles.rtl.options import TraceOptions
from wavescope.jobs.rerun import same_request
from wavescope.store.runs import Run, RunRequest
from wavescope.store.store import Store

_FOUND = TraceOptions()


def trace_request(
    path: Path, *, extras: Sequence[Path] = (), options: TraceOptions = _FOUND, name: str | None = None
) -> RunRequest:
    """The trace is the first input; its side-cars, sources and utilisation report follow."""
    _check_buses(options)
    inputs = find_inputs(path, extras)
    command = ["profile", str(path), *(part for extra in extras for part in ("--with", str(extra)))]
    command += [*options.flags(), *(["--name", name] if name else [])]
    files = {file.name: file for file in (inputs.trace, *inputs.companions)}
    return RunRequest("cycles", "trace", name or _name(inputs.trace), options.params(), 0, files, command)


def upload_request(
    files: Sequence[Path], *, options: TraceOptions = _FOUND, name: str | None = None
) -> RunRequest:
    """For files saved in one folder. Among a whole build folder's, those that play no part are left out."""
    extras = [file for file in files if is_companion(file)]
    others = [file for file in files if file not in extras]
    others = [file for file in others if is_trace(file) or file.suffix.lower() == ".zip"] or others
    if len(others) > 1 and is_trace(others[0]):
        raise TraceError(f"{len(others)} of the uploads are traces. Profile one at a time.")
    if len(others) != 1:
        raise TraceError(
            "None of the uploads is a trace. Add a VCD, FST or GHW file, or one zip that has one."
        )
    [trace] = others
    name = name or trace.name.partition(".")[0] or "trace"
    request = trace_request(trace, extras=extras, options=options, name=name)
    local = {str(file): file.name for file in files}
    return replace(request, command=[local.get(part, part) for part in request.command])


def changed_request(store: Store, run: Run, options: TraceOptions) -> RunRequest:
    """The same trace again, with other options."""
    request = same_request(store, run)
    _check_buses(options)
    command = [*TraceOptions.without_flags(request.command), *options.flags()]
    return replace(request, params=options.params(), command=command)


def _check_buses(options: TraceOptions) -> None:
    """What can be checked without the trace, so that a slip is refused before a job is queued."""
    for text in options.buses:
        from wavescope.cycles.rtl.buses.declared import parse_declaration  # slow to load, and seldom needed

        parse_declaration(text)


def _name(trace: Path) -> str:
    stem = trace.name.partition(".")[0]
    return (trace.resolve().parent.name if stem.lower() == "instrumented" else stem) or trace.name
