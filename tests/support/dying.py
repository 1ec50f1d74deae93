"""A real task that gets `kill -9` at a chosen moment. Run as a script, this file is its process."""

import os
import pickle
import pkgutil
import signal
import subprocess
import sys

from wavescope.engines import engine_of
from wavescope.jobs.control import current_run
from wavescope.jobs.execution import execute_here
from wavescope.store.store import Store


def killed_run(store, request, after_table=None):
    """It dies after its first batch of that table; or else with all stored, just before it would end."""
    order = pickle.dumps((store.path, request, after_table))
    assert subprocess.run([sys.executable, "-P", __file__], input=order).returncode == -signal.SIGKILL
    return current_run(store, "latest")


def _die():
    os.kill(os.getpid(), signal.SIGKILL)


def _main(database, request, after_table):
    def task(job):
        def append(append=job.append, **tables):
            append(**tables)
            if after_table in tables:
                _die()

        job.append = append
        job.replace(**pkgutil.resolve_name(engine_of(request.kind).tasks[request.task])(job).tables)
        assert not after_table
        _die()

    execute_here(Store(database), request, task)


if __name__ == "__main__":
    _main(*pickle.load(sys.stdin.buffer))
