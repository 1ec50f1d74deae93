"""Find the trace, and the files that go with it, among what the user gave."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from wavescope.cycles.errors import TraceError
from wavescope.cycles.petal.sidecars import SIDECAR_READERS, SOURCE_SUFFIXES
from wavescope.files.archives import unzip

_TRACE_SUFFIXES = (".vcd", ".fst", ".ghw", ".vcd.gz", ".fst.gz", ".ghw.gz")
_BUILD_PRODUCTS = ("metadata-calyx.futil", "json-dat.py")
_SEARCH_DEPTH = 4  # room for a zip's own folders above Petal's, without walking a whole home folder
_ZIP = b"PK\x03\x04"


@dataclass(frozen=True, slots=True)
class Inputs:
    """`trace` may still be a zip. Of two companions with one role, the later one counts."""

    trace: Path
    companions: tuple[Path, ...]


def is_trace(path: Path) -> bool:
    return path.name.lower().endswith(_TRACE_SUFFIXES) and not path.name.startswith(".")


def is_area_report(path: Path) -> bool:
    return path.suffix.lower() in (".json", ".rpt") and "util" in path.stem.lower().replace("futil", "")


def is_companion(path: Path) -> bool:
    name = path.name.lower()
    known = name in SIDECAR_READERS or name.endswith(SOURCE_SUFFIXES) or is_area_report(path)
    return known and name not in _BUILD_PRODUCTS and not name.startswith(".")


def find_inputs(path: Path, extras: Sequence[Path] = ()) -> Inputs:
    """A folder brings the files beside its trace. A trace named by itself comes alone."""
    for given in (path, *extras):
        if not given.exists():
            raise TraceError(f"{given} does not exist.")
    for extra in extras:
        if extra.suffix.lower() not in (".json", ".rpt", *SOURCE_SUFFIXES) or not extra.is_file():
            raise TraceError(
                f"{extra.name} is not a side-car (.json), a source file ({', '.join(SOURCE_SUFFIXES)}) "
                "or a utilisation report (.json, .rpt). Profile one trace at a time."
            )
    if not path.is_dir():
        return Inputs(path, tuple(extras))
    trace = _trace_in(path, path.name)
    return Inputs(trace, (*_beside(trace), *extras))


def unpacked(inputs: Inputs, scratch: Path) -> Inputs:
    if not first_bytes(inputs.trace).startswith(_ZIP):
        return inputs
    unzip(inputs.trace, scratch)
    trace = _trace_in(scratch, inputs.trace.name)
    return Inputs(trace, (*_beside(trace), *inputs.companions))


def first_bytes(path: Path) -> bytes:
    """Enough to tell the format by."""
    try:
        with path.open("rb") as file:
            return file.read(16)
    except OSError as error:
        raise TraceError(f"Cannot read {path}: {error.strerror}.") from error


def _beside(trace: Path) -> list[Path]:
    files = sorted(path for path in trace.parent.iterdir() if path.is_file() and is_companion(path))
    programs = [path for path in files if path.suffix.lower() == ".futil"]
    # Among several programs, only Petal's own name says which one was simulated.
    others = [path for path in programs if len(programs) > 1 and path.name != "calyx.futil"]
    return [path for path in files if path not in others]


def _trace_in(folder: Path, name: str) -> Path:
    for depth in range(1, _SEARCH_DEPTH + 1):
        traces = sorted(p for p in folder.glob("/".join("*" * depth)) if is_trace(p) and p.is_file())
        traces = [path for path in traces if path.name.lower().startswith("instrumented.")] or traces
        # One trace in two forms, such as `a.vcd` and `a.vcd.gz`, is no choice.
        if len({(path.parent, path.name.lower().removesuffix(".gz")[:-4]) for path in traces}) == 1:
            return traces[0]
        if traces:
            listed = ", ".join(str(path.relative_to(folder)) for path in traces[:4])
            raise TraceError(f"{name} holds {len(traces)} traces ({listed}). Name one, or its folder.")
    raise TraceError(f"{name} holds no trace: no file ends in {', '.join(_TRACE_SUFFIXES)}.")
