"""Where a run's tables hold, and a warning when they are used elsewhere."""

import re
from pathlib import Path
from typing import Any

from wavescope.environment import core_count, cpu_name, version_of
from wavescope.store.runs import Run
from wavescope.tuning.run.live_requests import MAX_SOURCE_BYTES
from wavescope.tuning.shapes.gpus import installed_gpus, same_gpu
from wavescope.tuning.trials import UNNAMED_GPU, Setup
from wavescope.tuning.tunables.catalog import KERNELS
from wavescope.tuning.tunables.kernel_code import built_in_sources, function_digests, hash_of


def stamp(setup: Setup, run: Run) -> dict[str, Any]:
    return {
        "run": run.id,
        "kernel": setup.mapping.name,
        "kernel_hash": setup.kernel_hash,
        "kernel_code": {name: digest for file in _code(run).values() for name, digest in file.items()},
        "arguments": run.environment.get("kernel_arguments", {}),
        "device": setup.device,
        "backend": run.environment.get("backend", ""),
        "sm_count": setup.sm_count,
        "versions": dict(setup.versions),
        "source": setup.source,
        "credit": setup.credit,
    }


def mismatches(setup: Setup, run: Run) -> list[str]:
    """Each way in which this machine's device, libraries or kernel source differs from the run's."""
    return [*_device_warnings(setup, run), *_version_warnings(setup), *_kernel_warnings(setup, run)]


def _version_warnings(setup: Setup) -> list[str]:
    """One for each stamped library that is installed here at another version."""
    here = {name: version_of(name) for name in ("torch", "triton", "llvmlite") if name in setup.versions}
    return [
        f"The timings were taken with {name} {setup.versions[name]}, and {version} is installed here."
        for name, version in here.items()
        if version and version.partition("+")[0] != str(setup.versions[name]).partition("+")[0]
    ]


def _device_warnings(setup: Setup, run: Run) -> list[str]:
    """A machine with no GPU is where tables are looked at, and not where they run, so it gets none."""
    backend = run.environment.get("backend")
    if backend == "interpreter":
        return ["The timings are of Triton's interpreter, and say nothing of a GPU."]
    if backend == "cpu":
        same = re.sub(r" \([^()]*\)$", "", setup.device) == cpu_name() and setup.sm_count <= core_count()
        there = f"{setup.device} with {setup.sm_count} threads"
        here = f"{cpu_name()} with {core_count()} cores"
    else:
        gpus = installed_gpus() if setup.device != UNNAMED_GPU else []
        same = not gpus or any(same_gpu(setup.device, name) for name in gpus)
        there, here = setup.device, ", ".join(gpus)
    return [] if same else [f"The timings were taken on {there}, and this machine has {here}."]


def _kernel_warnings(setup: Setup, run: Run) -> list[str]:
    if setup.kernel_hash and run.params.get("kernel") in KERNELS:
        now = hash_of(built_in_sources("cpu" if run.environment.get("backend") == "cpu" else "gpu"))
        changed = [] if now == setup.kernel_hash else [f"The built-in {setup.mapping.name} kernel"]
    else:
        folder = Path(str(run.params.get("folder", "")))
        edits = {file: _edited(folder / file, digests) for file, digests in _code(run).items()}
        changed = [f"{', '.join(names)} in {file}" for file, names in edits.items() if names]
    return [f"{what} has changed since the timings were taken. Tune it again." for what in changed]


def _edited(path: Path, digests: dict[str, str]) -> list[str]:
    """Nothing is known of a file that has moved, or that is being edited and does not parse."""
    try:
        if path.suffix != ".py" or not path.is_file() or path.stat().st_size > MAX_SOURCE_BYTES:
            return []
        now = function_digests(path.read_bytes())
    except (OSError, SyntaxError, ValueError):
        return []
    return [name for name, digest in digests.items() if now.get(name) != digest]


def _code(run: Run) -> dict[str, dict[str, str]]:
    code = run.environment.get("kernel_code")
    files = code.items() if isinstance(code, dict) else ()
    return {file: digests for file, digests in files if isinstance(digests, dict)}
