"""Searches to be queued. The command line and the dashboard both build them here."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from wavescope.jobs.rerun import same_request
from wavescope.store.runs import Run, RunRequest
from wavescope.store.store import Store
from wavescope.variants.errors import SearchError
from wavescope.variants.models.specs import check_model, model_file, parse_shapes, shape_text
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
    model = check_model(model)
    settings = settings or Settings()
    device = device.lower()
    settings.require_named_pins()
    if not re.fullmatch(r"cpu|cuda(:\d+)?", device):
        raise SearchError(f"The device must be cpu, cuda or cuda:N, not {device!r}.")
    texts = ",".join(map(shape_text, parse_shapes(" ".join(shapes))))
    params: dict[str, Any] = {"model": model, "shapes": texts, "device": device, "threads": threads}
    params |= {"inductor": inductor, "budget_s": settings.budget_s, "max_weight_mb": settings.max_weight_mb}
    params["pin"] = list(settings.pin)
    command = _command(params, settings)
    request = RunRequest(
        "variants", "search", name or model.removeprefix("hf:"), params, settings.seed, {}, command
    )
    if found := model_file(model):
        path, function = _existing(found[0]), found[1]
        params["model"] = f"{path}:{function}"
        return replace(
            request, name=name or f"{path.name}:{function}", inputs={path.name: path}, executes="python"
        )
    return request


def _command(params: dict[str, Any], settings: Settings) -> list[str]:
    options = {
        "--shapes": params["shapes"],
        "--budget": settings.budget_s and f"{settings.budget_s:g}",
        "--max-weight-mb": settings.max_weight_mb and f"{settings.max_weight_mb:g}",
        "--seed": settings.seed,
        "--device": params["device"] != "cpu" and params["device"],
        "--threads": params["threads"],
    }
    pairs = [*options.items(), *(("--pin", pin) for pin in settings.pin)]
    flags = [str(part) for pair in pairs if pair[1] for part in pair]
    return ["search", params["model"], *flags, *["--inductor"] * params["inductor"]]


def _existing(path: Path) -> Path:
    try:
        if (found := path.expanduser().resolve()).is_file():
            return found
    except (OSError, RuntimeError) as error:  # a name too long, a loop of links, or an unknown ~user
        raise SearchError(f"There is no file {path}: {error}") from error
    raise SearchError(f"There is no file {found}.")


def require_named_model(run: Run) -> None:
    if "model" not in run.params:
        raise SearchError(
            "This run searched a model in another program's memory. Call wavescope.optimize there again."
        )


def again(store: Store, run: Run) -> RunRequest:
    require_named_model(run)
    return same_request(store, run)
