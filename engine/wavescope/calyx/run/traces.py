"""Keep a source run's trace as Petal would leave it, so that it can be read again with no toolchain."""

import shutil
import zipfile
from collections.abc import Mapping
from pathlib import Path

from wavescope.calyx.errors import SimulationError
from wavescope.calyx.file_names import TRACE_ZIP
from wavescope.calyx.language.design import Sources
from wavescope.calyx.toolchain.simulation import TRACE_NAME
from wavescope.files.paths import replacing
from wavescope.jobs.job import Job
from wavescope.store.runs import Run
from wavescope.store.store import Store

MAX_KEPT_BYTES = 256 << 20  # before compression; a longer trace would burden the store and every bundle


def keep_trace(job: Job, folder: Path, sources: Sources) -> None:
    """Attach what `profile_build` left in `folder`."""
    if (folder / TRACE_NAME).stat().st_size > MAX_KEPT_BYTES:
        return
    with zipfile.ZipFile(job.scratch / TRACE_ZIP, "w", zipfile.ZIP_DEFLATED) as archive:
        for file in (folder / TRACE_NAME, *sorted(folder.glob("*.json"))):
            archive.write(file, file.name)
        archive.writestr("calyx.futil", sources.texts[sources.main])
    job.attach(TRACE_ZIP, job.scratch / TRACE_ZIP)


def export_petal(store: Store, run: Run, path: Path, options: Mapping[str, str]) -> None:
    """The probed trace with its side-cars and program, zipped."""
    if not any(file.name == TRACE_ZIP and file.role != "input" for file in store.files(run.id)):
        raise SimulationError(
            f"Run {run.id} keeps no simulated trace. A run from Calyx source does, if the trace is under "
            f"{MAX_KEPT_BYTES >> 20} MiB. `--format vcd` writes the activity of any run."
        )
    with replacing(path) as temporary:
        shutil.copyfile(store.file(run.id, TRACE_ZIP), temporary)
