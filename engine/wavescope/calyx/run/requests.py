"""The runs that start from Calyx source, as the command line and the dashboard both ask for them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from wavescope.calyx.errors import DataError, SourceError
from wavescope.calyx.file_names import input_name
from wavescope.calyx.language.design import read_sources
from wavescope.calyx.limits import DEFAULT_MAX_CYCLES, MAX_CYCLES, SIMULATOR_CHOICES
from wavescope.calyx.toolchain.passes import Passes
from wavescope.errors import LimitError
from wavescope.resources import DATA
from wavescope.store.runs import RunRequest

SAMPLE_PROGRAMS = DATA / "calyx"


def sample_programs() -> dict[str, Path]:
    return {path.stem: path for path in sorted(SAMPLE_PROGRAMS.glob("*.futil"))}


def profile_request(
    program: Path,
    data: Path | None,
    *,
    name: str | None = None,
    simulator: str = "auto",
    max_cycles: int = DEFAULT_MAX_CYCLES,
    disable: Sequence[str] = (),
    enable: Sequence[str] = (),
    options: Sequence[str] = (),
    flat: bool = False,
) -> RunRequest:
    """With no `data`, it is looked for beside the program. `sample:NAME` names a sample program.

    With `flat`, as for uploads, an imported file lies beside the program, whatever folder its path names.
    """
    simulator = simulator.lower()
    if simulator not in SIMULATOR_CHOICES:
        raise SourceError(f"There is no simulator {simulator!r}. Choose from {', '.join(SIMULATOR_CHOICES)}.")
    _check_limit(max_cycles)
    command = ["profile", str(program), *(["--data", str(data)] if data else [])]
    program = resolve_program(program)
    sources = read_sources(program, flat=flat)
    inputs = {
        input_name(path): program.parent / (Path(path).name if flat else path) for path in sources.texts
    }
    data = data or next(
        (p for p in (program.with_suffix(".data"), Path(f"{program}.data")) if p.is_file()), None
    )
    if data is not None:
        if not data.is_file() or data.name in inputs:
            raise DataError(f"{data} is not a data file. Give the JSON file of the program's memories.")
        inputs[data.name] = data
    given = Passes(tuple(disable), tuple(enable), tuple(options))
    passes = Passes.from_directive(sources.texts[sources.main]) | given
    params = {
        "program": program.name,
        "data": data and data.name,
        "simulator": simulator,
        "max_cycles": max_cycles,
    }
    command += _flags(simulator, max_cycles, given)
    return RunRequest(
        "cycles", "source", name or program.stem, params | asdict(passes), 0, inputs, command, "calyx"
    )


def improve_request(
    profile: RunRequest, *, output: Path | None = None, seed: int = 0, ray: str | None = None
) -> RunRequest:
    """Improve the program of a `profile_request`, under the same settings."""
    target = output or f"{Path(profile.params['program']).stem}-improved.futil"
    command = ["improve", *profile.command[1:], "-o", str(target)]
    command += [*(["--seed", str(seed)] if seed else []), *(["--ray", ray] if ray else [])]
    params = {**profile.params, "ray": ray}
    return replace(
        profile, task="improve", name=f"{profile.name} improved", params=params, seed=seed, command=command
    )


def edited_request(
    earlier: RunRequest, program: Path, data: Path | None, passes: Passes, max_cycles: int
) -> RunRequest:
    """Profile again with another main file, data or passes. Imported files are those of `earlier`."""
    params, inputs = earlier.params, dict(earlier.inputs)
    _check_limit(max_cycles)
    inputs[input_name(params["program"])] = program
    data_name = params["data"]
    if data is not None:
        data_name = data_name or f"{Path(params['program']).stem}.data"
        inputs[data_name] = data
    command = ["profile", params["program"], *(["--data", data_name] if data_name else [])]
    settings = {key: params[key] for key in ("program", "simulator")} | {
        "data": data_name,
        "max_cycles": max_cycles,
    }
    command += _flags(params["simulator"], max_cycles, passes)
    return replace(earlier, task="source", params=settings | asdict(passes), inputs=inputs, command=command)


def resolve_program(program: Path) -> Path:
    name = str(program).removeprefix("sample:")
    if name == str(program):
        return program
    samples = sample_programs()
    if (stem := name.removesuffix(".futil")) not in samples:
        raise SourceError(f"There is no sample program {name!r}. Choose from {', '.join(samples)}.")
    return samples[stem]


def passes_of(params: Mapping[str, Any]) -> Passes:
    return Passes(*(tuple(map(str, params.get(key) or ())) for key in ("disable", "enable", "options")))


def _check_limit(max_cycles: int) -> None:
    if not 0 < max_cycles <= MAX_CYCLES:
        raise LimitError(f"The cycle limit must be between 1 and {MAX_CYCLES:,}, not {max_cycles:,}.")


def _flags(simulator: str, max_cycles: int, passes: Passes) -> list[str]:
    chosen = {
        "--simulator": [simulator] * (simulator != "auto"),
        "--max-cycles": [str(max_cycles)] * (max_cycles != DEFAULT_MAX_CYCLES),
        "--disable-pass": passes.disable,
        "--enable-pass": passes.enable,
        "--pass-option": passes.options,
    }
    return [word for flag, values in chosen.items() for value in values for word in (flag, value)]
