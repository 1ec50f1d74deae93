"""Refuse bad input at once, so that its error does not wait behind other jobs."""

import pkgutil

from wavescope.engines import engine_of
from wavescope.files.temporary import temporary_folder
from wavescope.store.runs import RunRequest

QUICK_BYTES = 8 << 20  # a check leaves to the job what would take reading more than this


def check_request(request: RunRequest) -> None:
    """Raise what the task would on reading its input. The caller must be allowed to run it."""
    if not (check := engine_of(request.kind).checks.get(request.task)):
        return
    with temporary_folder() as folder:
        # As a job sees them: readers go by a file's name, and the store's copies have none.
        inputs = {name: folder / name for name in request.inputs}
        for name, link in inputs.items():
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(request.inputs[name].absolute())
        pkgutil.resolve_name(check)(request.params, inputs)
