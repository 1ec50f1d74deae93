"""The runs that start from Calyx source, as the command line and the dashboard both ask for them."""

import math
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from wavescope.calyx.errors import DataError, FpgaError, SourceError
from wavescope.calyx.file_names import input_name
from wavescope.calyx.fpga.devices import device_named
from wavescope.calyx.language.design import read_sources
from wavescope.calyx.limits import DEFAULT_MAX_CYCLES, MAX_CYCLES, SIMULATOR_CHOICES
from wavescope.calyx.rewrites.driver import RULES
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
    fpga: str | None = None,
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
    inputs = {input_name(p): program.parent / (Path(p).name if flat else p) for p in sources.texts}
    beside = (program.with_suffix(".data"), Path(f"{program}.data"))
    data = data or next(filter(Path.is_file, beside), None)
    if data is not None:
        if not data.is_file() or data.name in inputs:
            raise DataError(f"{data} is not a data file. Give the JSON file of the program's memories.")
        inputs[data.name] = data
    given = Passes(tuple(disable), tuple(enable), tuple(options))
    passes = Passes.from_directive(sources.texts[sources.main]) | given
    params = _params(program.name, data.name if data else None, simulator, max_cycles, passes)
    command += _flags(simulator, max_cycles, given)
    request = RunRequest("cycles", "source", name or program.stem, params, 0, inputs, command, "calyx")
    return on_fpga(request, fpga)


def on_fpga(profile: RunRequest, fpga: str | None) -> RunRequest:
    """The same profile, measured on this FPGA or on none."""
    command = list(profile.command)
    if profile.params.get("fpga") and "--fpga" in command:
        del command[command.index("--fpga") : command.index("--fpga") + 2]
    params = {key: value for key, value in profile.params.items() if key != "fpga"}
    if fpga is not None:
        params["fpga"] = device_named(fpga).name
        command += ["--fpga", params["fpga"]]
    return replace(profile, params=params, command=command)


def improve_request(
    profile: RunRequest,
    *,
    output: Path | None = None,
    seed: int = 0,
    ray: str | None = None,
    min_mhz: float | None = None,
    max_luts: int | None = None,
    without: Sequence[str] = (),
) -> RunRequest:
    """Improve the program of a `profile_request`, under the same settings."""
    target = output or f"{Path(profile.params['program']).stem}-improved.futil"
    command = ["improve", *profile.command[1:], "-o", str(target)]
    command += [*(["--seed", str(seed)] if seed else []), *(["--ray", ray] if ray else [])]
    limits = _fpga_limits(profile, min_mhz=min_mhz, max_luts=max_luts)
    command += [word for key, value in limits.items() for word in (f"--{key.replace('_', '-')}", f"{value}")]
    left_out = _rules_named(without)
    command += [word for rule in left_out for word in ("--without", rule)]
    params = {**profile.params, "ray": ray, **limits, **({"without": left_out} if left_out else {})}
    name = f"{profile.name} improved"
    return replace(profile, task="improve", name=name, params=params, seed=seed, command=command)


def edited_request(
    earlier: RunRequest, program: Path, data: Path | None, passes: Passes, max_cycles: int
) -> RunRequest:
    """Profile again with another main file, data or passes. Imported files are those of `earlier`."""
    _check_limit(max_cycles)
    main, data_name, simulator = (earlier.params[key] for key in ("program", "data", "simulator"))
    inputs = {**earlier.inputs, input_name(main): program}
    if data is not None:
        data_name = data_name or f"{Path(main).stem}.data"
        inputs[data_name] = data
    command = ["profile", main, *(["--data", data_name] if data_name else [])]
    command += _flags(simulator, max_cycles, passes)
    params = _params(main, data_name, simulator, max_cycles, passes)
    request = replace(earlier, task="source", params=params, inputs=inputs, command=command)
    return on_fpga(request, earlier.params.get("fpga"))


def resolve_program(program: Path) -> Path:
    name = str(program).removeprefix("sample:")
    if name == str(program):
        return program
    samples = sample_programs()
    if (stem := name.removesuffix(".futil")) not in samples:
        raise SourceError(f"There is no sample program {name!r}. Choose from {', '.join(samples)}.")
    return samples[stem]


def _check_limit(max_cycles: int) -> None:
    if not 0 < max_cycles <= MAX_CYCLES:
        raise LimitError(f"The cycle limit must be between 1 and {MAX_CYCLES:,}, not {max_cycles:,}.")


def _fpga_limits(profile: RunRequest, **limits: float | None) -> dict[str, float]:
    given = {key: value for key, value in limits.items() if value is not None}
    for key, value in given.items():
        flag = f"--{key.replace('_', '-')}"
        if not profile.params.get("fpga"):
            raise FpgaError(f"{flag} needs --fpga, since nothing else measures clock rate and area.")
        if not 0 < value < math.inf:
            raise FpgaError(f"{flag} must be a number above 0, not {value:g}.")
    return given


def _rules_named(names: Sequence[str]) -> list[str]:
    """A name may be several, with commas between."""
    words = [names] if isinstance(names, str) else names
    rules = dict.fromkeys(rule for name in words for rule in name.lower().replace(",", " ").split())
    if unknown := [rule for rule in rules if rule not in RULES]:
        raise SourceError(f"There is no rewrite {unknown[0]!r}. --without takes {', '.join(RULES)}.")
    return list(rules)


def _params(program: str, data: str | None, simulator: str, limit: int, passes: Passes) -> dict[str, Any]:
    return {"program": program, "data": data, "simulator": simulator, "max_cycles": limit, **asdict(passes)}


def _flags(simulator: str, max_cycles: int, passes: Passes) -> list[str]:
    chosen = {
        "--simulator": [simulator] * (simulator != "auto"),
        "--max-cycles": [str(max_cycles)] * (max_cycles != DEFAULT_MAX_CYCLES),
        "--disable-pass": passes.disable,
        "--enable-pass": passes.enable,
        "--pass-option": passes.options,
    }
    return [word for flag, values in chosen.items() for value in values for word in (flag, value)]
