"""Searches to be queued. The command line and the dashboard both build them here."""

import re
from collections.abc import Sequence
from dataclasses import replace

from wavescope.jobs.rerun import same_request
from wavescope.store.runs import Run, RunRequest
from wavescope.store.store import Store
from wavescope.variants.errors import SearchError
from wavescope.variants.naming import check_model, model_file, parse_shapes, shape_text
from wavescope.variants.settings import Settings


def search_request(
    model: str,
    shapes: Sequence[str] = (),
    settings: Settings | None = None,
    *,
    device: str = "cpu",
    threads: int | None = None,
    inductor: bool = False,
    name: str | None = None,
) -> RunRequest:
    model, settings, device = check_model(model), settings or Settings(), device.lower()
    settings.require_named_pins()
    if not re.fullmatch(r"cpu|cuda(:\d+)?", device):
        raise SearchError(f"The device must be cpu, cuda or cuda:N, not {device!r}.")
    texts = ",".join(map(shape_text, parse_shapes(" ".join(shapes))))
    options = {
        "--shapes": texts,
        "--budget": settings.budget_s and f"{settings.budget_s:g}",
        "--max-weight-mb": settings.max_weight_mb and f"{settings.max_weight_mb:g}",
        "--seed": settings.seed,
        "--device": device != "cpu" and device,
        "--threads": threads,
    }
    command = ["search", model, *(str(part) for pair in options.items() if pair[1] for part in pair)]
    command += [part for pin in settings.pin for part in ("--pin", pin)] + ["--inductor"] * inductor
    params: dict[str, object] = {
        "model": model,
        "shapes": texts,
        "device": device,
        "threads": threads,
        "inductor": inductor,
    }
    params |= {
        "budget_s": settings.budget_s,
        "max_weight_mb": settings.max_weight_mb,
        "pin": list(settings.pin),
    }
    request = RunRequest(
        "variants", "search", name or model.removeprefix("hf:"), params, settings.seed, {}, command
    )
    if found := model_file(model):
        path, function = found[0].resolve(), found[1]
        if not path.is_file():
            raise SearchError(f"There is no file {path}.")
        params["model"] = f"{path}:{function}"
        return replace(
            request, name=name or f"{path.name}:{function}", inputs={path.name: path}, executes="python"
        )
    return request


def require_named_model(run: Run) -> None:
    if "model" not in run.params:
        raise SearchError(
            "This run searched a model in another program's memory. Call wavescope.optimize there again."
        )


def again(store: Store, run: Run) -> RunRequest:
    require_named_model(run)
    return same_request(store, run)
