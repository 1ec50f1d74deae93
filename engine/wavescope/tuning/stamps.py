"""Where a run's tables hold, and a warning when they are used elsewhere."""

from typing import Any

from wavescope.environment import version_of
from wavescope.tuning.trials import Setup


def stamp(setup: Setup, run_id: str) -> dict[str, Any]:
    return {
        "run": run_id,
        "kernel": setup.mapping.name,
        "kernel_hash": setup.kernel_hash,
        "device": setup.device,
        "sm_count": setup.sm_count,
        "versions": dict(setup.versions),
        "source": setup.source,
        "credit": setup.credit,
    }


def version_warnings(setup: Setup) -> list[str]:
    """One for each stamped library that is installed here at another version."""
    here = {name: version_of(name) for name in ("torch", "triton", "llvmlite") if name in setup.versions}
    return [
        f"The timings were taken with {name} {setup.versions[name]}, and {version} is installed here."
        for name, version in here.items()
        if version and version.partition("+")[0] != str(setup.versions[name]).partition("+")[0]
    ]
