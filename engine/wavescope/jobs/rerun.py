"""A rerun is a new run, on this machine, with the old one as its parent."""

import pkgutil
import shlex
from dataclasses import replace

from wavescope.engines import engine_of
from wavescope.store.runs import Run, RunRequest
from wavescope.store.store import RunError, Store


def same_request(store: Store, run: Run) -> RunRequest:
    """The request that made `run`, with the store's copies of its inputs."""
    inputs = {f.name: store.content.path(f.sha256) for f in store.files(run.id) if f.role == "input"}
    params = dict(run.params)
    if run.origin != "local" and "ray" in params:
        params["ray"] = None  # another machine's cluster is not ours to call
    try:
        command = shlex.split(run.command)[1:]
    except ValueError:
        command = []
    return RunRequest(run.kind, run.task, run.name, params, run.seed, inputs, command, run.executes, run.id)


def rerun_request(store: Store, run: Run, *, trust: bool = False) -> RunRequest:
    request: RunRequest = pkgutil.resolve_name(engine_of(run.kind).rerun)(store, run)
    if request.executes == "python" and run.origin == "bundle" and not trust:
        raise RunError(
            f"Run {run.id} came from a bundle, and running it again executes Python from that bundle. "
            f"If you trust its source, use `wavescope rerun {run.id} --trust`."
        )
    return replace(request, parent_id=run.id)
