"""The process of one job: `python -m wavescope.jobs.worker DATABASE RUN_ID`. See `control._worker`."""

import os
import sys
import traceback
from pathlib import Path

from wavescope.errors import WavescopeError
from wavescope.jobs.liveness import JobFiles

# Measurements are worth more than a prompt error: wait for a notebook to let go of the database.
_BUSY_TIMEOUT_S = 3600
_LOCK_WAIT_S = 10  # others take the lock for an instant, to see whether the job is alive


def main(database: str, run_id: str) -> None:
    files = JobFiles(Path(f"{database}.files"), run_id)
    with files.lock().acquire(timeout=_LOCK_WAIT_S):
        files.begin(os.getpid())
        print("ready", flush=True)
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        # Imported late, so that the caller is not kept waiting for DuckDB.
        from wavescope.jobs.execution import execute
        from wavescope.store.store import Store

        sys.stdin.read()
        try:
            execute(Store(database, busy_timeout_s=_BUSY_TIMEOUT_S), run_id)
        except WavescopeError as error:
            print(f"Failed: {error}")
        except Exception:
            traceback.print_exc()
        finally:
            files.clean()


if __name__ == "__main__":
    main(*sys.argv[1:])
