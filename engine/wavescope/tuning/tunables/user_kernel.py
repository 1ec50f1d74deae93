"""Load a `KernelSpec` from a user's Python source. This executes it."""

import importlib.util
import sys
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wavescope.errors import LimitError, WavescopeError
from wavescope.kernels.gpu.autotuner import autotuner_of
from wavescope.tuning.errors import TuningError
from wavescope.tuning.shapes.mapping import Config, KernelMapping, key
from wavescope.tuning.shapes.space import Space
from wavescope.tuning.tunables.pinning import PinnedRun
from wavescope.tuning.tunables.spec import KernelSpec
from wavescope.tuning.tunables.tunable import Tunable

MAX_CONFIGS = 2000


@dataclass(frozen=True, slots=True)
class UserFile:
    """The source travels with the run, so a Ray worker or a later rerun needs no copy of the file."""

    name: str
    source: bytes
    variable: str
    folder: str = ""
    """Where the file was, so that it can import its neighbours."""


def load_spec(file: UserFile, scratch: Path) -> KernelSpec:
    path = scratch / file.name  # Triton reads a kernel's source back from its file
    path.write_bytes(file.source)
    if file.folder:
        sys.path.insert(0, file.folder)
    found = importlib.util.spec_from_file_location("wavescope_user_kernel", path)
    assert found and found.loader
    module = sys.modules[found.name] = importlib.util.module_from_spec(found)
    try:
        found.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        where = f"{file.name}, line {frames[-1].lineno}" if frames else file.name
        detail = str(error) or (frames[-1].line if frames else "")  # a bare assert has no message
        raise TuningError(f"{where}: {type(error).__name__}: {detail}") from error
    spec = getattr(module, file.variable, None)
    if not isinstance(spec, KernelSpec):
        others = [name for name, value in vars(module).items() if isinstance(value, KernelSpec)]
        hint = f"It has {', '.join(others)}." if others else "Define one with wavescope.KernelSpec(...)."
        raise TuningError(f"{file.name} has no KernelSpec named {file.variable!r}. {hint}")
    return spec


def tunable_of(spec: KernelSpec, file: UserFile) -> Tunable:
    try:
        configs, run = _configs_and_run(spec)
        mapping = _mapping(spec, spec.name or Path(file.name).stem, configs)
        specializations = {
            name: values if isinstance(values, list) else [values] for name, values in spec.variants.items()
        }
        space = Space(dict(spec.sizes), specializations)
    except WavescopeError as error:
        raise type(error)(f"{file.name}:{file.variable}: {error}") from error
    return Tunable(
        mapping=mapping,
        space=space,
        configs=configs,
        sources={file.name: file.source} | _neighbours(file.folder),
        inputs=spec.inputs,
        run=run,
        reference=spec.reference,
        vendor=spec.vendor,
        tolerance=spec.tolerance,
        autotuner=autotuner_of(spec.configs),
    )


def _neighbours(folder: str) -> dict[str, bytes]:
    """The source of the modules imported from beside the file, where the kernel itself may live."""
    if not folder:
        return {}
    sources = {}
    for name, module in sorted(sys.modules.items()):
        home = Path(folder, name.partition(".")[0])
        if not (home.is_dir() or home.with_suffix(".py").is_file()):
            continue
        path = Path(getattr(module, "__file__", None) or "")
        if path.suffix == ".py" and (path.with_suffix("") == home or path.is_relative_to(home)):
            sources[str(path.relative_to(folder))] = path.read_bytes()
    return sources


def _configs_and_run(spec: KernelSpec) -> tuple[list[Config], Callable[..., Any]]:
    autotuner = autotuner_of(spec.configs)
    given = autotuner.configs if autotuner else spec.configs
    if not isinstance(given, list | tuple) or not given:
        raise TuningError("configs must list dicts or triton.Configs, or be a kernel with @triton.autotune.")
    if len(given) > MAX_CONFIGS:
        raise LimitError(f"There are {len(given):,} configs; the limit is {MAX_CONFIGS:,}.")
    originals = {key(_as_dict(config)): config for config in given}
    configs: list[Config] = [_as_dict(config) for config in originals.values()]
    if autotuner:
        return configs, PinnedRun(autotuner, originals, spec.run)
    if any(getattr(config, "pre_hook", None) for config in given):
        raise TuningError(
            "Only @triton.autotune calls a config's pre_hook: pass the autotuned kernel as configs."
        )
    return configs, spec.run


def _as_dict(config: Any) -> dict[str, Any]:
    if hasattr(config, "all_kwargs"):
        config = {
            name: value for name, value in config.all_kwargs().items() if (name, value) != ("num_ctas", 1)
        }
    if not isinstance(config, Mapping) or not all(
        isinstance(v, int | float | str | None) for v in config.values()
    ):
        raise TuningError(f"A config maps names to numbers or strings; {config!r} does not.")
    return dict(config)


def _mapping(spec: KernelSpec, name: str, configs: list[Config]) -> KernelMapping:
    if not isinstance(spec.sizes, Mapping) or not spec.sizes:
        raise TuningError("sizes must map each dimension's name to its sizes, as in {'M': (1, 4096)}.")
    firsts = {
        name: values[0] if isinstance(values, list) and values else values
        for name, values in spec.variants.items()
    }
    defaults = {name: repr(value) for name, value in firsts.items()}
    # What the spec leaves out is worked out later, from launches.
    grid, loops = ("1" if formula is None else str(formula) for formula in (spec.grid, spec.loops))
    mapping = KernelMapping(name, tuple(spec.sizes), grid, loops, str(spec.elements), shape_defaults=defaults)
    for config in configs:
        if missing := sorted(mapping.macro_keys - config.keys()):
            raise TuningError(
                f"grid or loops reads {', '.join(missing)}, which is neither in sizes nor in {key(config)}."
            )
    return mapping
