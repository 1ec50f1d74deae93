"""Remove what killed commands and jobs have left, beside jobs that are running."""

from contextlib import suppress

from wavescope.errors import WavescopeError
from wavescope.files.temporary import sweep_temporary
from wavescope.jobs.liveness import JobFiles
from wavescope.store.store import Store


def sweep(store: Store) -> None:
    """Never fails, and waits for no job or notebook: what it cannot do now, a later sweep does."""
    sweep_temporary()
    sweep_temporary(store.path.parent)
    with suppress(OSError, WavescopeError), store.sweeping() as alone:
        if alone:
            for files in JobFiles.all_in(store.folder):
                files.remove_if_dead()
            Store(store.path, busy_timeout_s=0).remove_unreferenced()
