"""Open the executor that a run asks for."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib.util import find_spec

from wavescope.executor import Executor, ExecutorError, Item, MakeWorker, Result
from wavescope.jobs.executors.local import LocalExecutor
from wavescope.jobs.executors.threads import ThreadExecutor


@contextmanager
def open_executor(
    make_worker: MakeWorker[Item, Result],
    *,
    timeout_s: float,
    ray: str | None = None,
    gpu: bool = False,
    threads: bool = False,
) -> Iterator[Executor[Item, Result]]:
    """A local worker, or one per device of the cluster at `ray`. `timeout_s` is per piece.

    With `threads`, the local worker is a `ThreadExecutor`.
    """
    executor: Executor[Item, Result]
    if ray is None:
        executor = ThreadExecutor(make_worker) if threads else LocalExecutor(make_worker, timeout_s)
    elif find_spec("ray") is None:
        raise ExecutorError("--ray needs the `ray` extra: run `pip install '.[ray]'` in the checkout.")
    else:
        from wavescope.jobs.executors.cluster import RayExecutor

        executor = RayExecutor(make_worker, timeout_s, ray, gpu=gpu)
    with closing(executor):
        yield executor
