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
from wavescope.variants.models.specs import check_model, check_shape, model_file, parse_shapes, shape_text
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
    generate: bool = False,
    text: Path | None = None,
) -> RunRequest:
    """With `generate`, the model's `generate` is searched. `text` is what its examples are cut from."""
    model = check_model(model)
    settings = settings or Settings()
    device = device.lower()
    settings.require_named_pins()
    if not re.fullmatch(r"cpu|cuda(:\d+)?", device):
        raise SearchError(f"The device must be cpu, cuda or cuda:N, not {device!r}.")
    sizes = parse_shapes(" ".join(shapes))
    for shape in sizes:
        check_shape(model, shape)
    texts = ",".join(map(shape_text, sizes))
    params: dict[str, Any] = {"model": model, "shapes": texts, "device": device, "threads": threads}
    params |= {"inductor": inductor, "budget_s": settings.budget_s, "max_weight_mb": settings.max_weight_mb}
    params |= {"pin": list(settings.pin), "max_error": settings.max_error, "generate": generate}
    params["text"] = text and text.name
    _check_together(params)
    inputs = {text.name: _existing(text)} if text else {}
    command = _command(params, settings)
    request = RunRequest(
        "variants", "search", name or model.removeprefix("hf:"), params, settings.seed, inputs, command
    )
    if found := model_file(model):
        path, function = _existing(found[0]), found[1]
        params["model"] = f"{path}:{function}"
        return replace(
            request, name=name or f"{path.name}:{function}", inputs={path.name: path}, executes="python"
        )
    return request


def _check_together(params: dict[str, Any]) -> None:
    for flag in ("generate", "text"):
        if params[flag] and not params["model"].startswith("hf:"):
            raise SearchError(f"--{flag} needs a Hugging Face model, such as hf:distilbert/distilgpt2.")
    if params["generate"] and params["inductor"]:
        raise SearchError("--generate is timed against eager PyTorch only. Leave out --inductor.")
    if params["max_error"] and params["device"] != "cpu":
        raise SearchError(
            "--max-error chooses among kernels for the CPU. Leave it out, or set --device to cpu."
        )


def _command(params: dict[str, Any], settings: Settings) -> list[str]:
    options = {
        "--shapes": params["shapes"],
        "--budget": settings.budget_s and f"{settings.budget_s:g}",
        "--max-weight-mb": settings.max_weight_mb and f"{settings.max_weight_mb:g}",
        "--max-error": settings.max_error and f"{settings.max_error:g}",
        "--text": params["text"],
        "--seed": settings.seed,
        "--device": params["device"] != "cpu" and params["device"],
        "--threads": params["threads"],
    }
    pairs = [*options.items(), *(("--pin", pin) for pin in settings.pin)]
    flags = [str(part) for pair in pairs if pair[1] for part in pair]
    switches = [f"--{key}" for key in ("generate", "inductor") if params[key]]
    return ["search", params["model"], *flags, *switches]


def _existing(path: Path) -> Path:
    try:
        if (found := path.expanduser().resolve()).is_file():
            return found
    except (OSError, RuntimeError) as error:  # a name too long, a loop of links, or an unknown ~user
        raise SearchError(f"There is no file {path}: {error}") from error
    raise SearchError(f"There is no file {found}.")


def require_named_model(run: Run) -> None:
    if "model" not in run.params:
        raise SearchError("This run searched a model in another program's memory. Search it there again.")


def again(store: Store, run: Run) -> RunRequest:
    require_named_model(run)
    return same_request(store, run)
