"""`hf:NAME`: a model's layers, found from its config.json alone."""

import json
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from wavescope.errors import LimitError
from wavescope.processes import run_child
from wavescope.tuning.errors import TuningError
from wavescope.tuning.shapes.labels import dtype_name

PREFIX = "hf:"
CONFIG = "config.json"
MAX_CONFIG_BYTES = 10_000_000
TIMEOUT_S = 300
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_PROGRAM = "wavescope.tuning.workloads.meta_model"


@dataclass(frozen=True, slots=True)
class Layer:
    kernel: str
    name: str
    shape: Mapping[str, Any]
    """On one GPU, for one token."""
    token_dim: str
    """The size that is multiplied by the token count; none for a layer such as a pooler."""
    count: int = 1
    measured_us: float | None = None
    """Of one call, in a trace."""


@dataclass(frozen=True, slots=True)
class Layers:
    """The shapes of a model or of a trace, for whichever kernel they are asked of."""

    layers: Sequence[Layer]
    notes: Sequence[str] = ()
    device: str | None = None
    """Where a trace was measured; empty if it does not say."""
    sm_count: int = 0

    @property
    def take_tokens(self) -> bool:
        return any(layer.token_dim for layer in self.layers)


def is_model(source: str) -> bool:
    return source[: len(PREFIX)].lower() == PREFIX


def config_file(source: str, *, local: bool = True) -> Path:
    """Of `hf:NAME`, `hf:FOLDER` or `hf:config.json`. From the hub, this is the only file fetched."""
    name = (source[len(PREFIX) :] if is_model(source) else source).strip()
    if local and name and (path := Path(name).expanduser()).exists():
        if not (path := path / CONFIG if path.is_dir() else path).is_file():
            raise TuningError(f"There is no file {path}.")
        return path
    if not _HUB_NAME.fullmatch(name) or name.endswith(".json"):
        what = "a folder or config.json that exists, nor " * local
        raise TuningError(f"{name!r} is not {what}a model's name, such as hf:Qwen/Qwen2.5-7B.")
    _require_transformers()
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(name, CONFIG))
    except Exception as error:  # the hub's client has many kinds of failure, and no common base for them
        reason = (str(error).strip().splitlines() or [type(error).__name__])[0]
        raise TuningError(
            f"Cannot fetch the {CONFIG} of {name!r} from Hugging Face: {reason} "
            "A gated model needs `hf auth login`. With no network, give hf:FOLDER."
        ) from error


def read_layers(config: Path, tp: int = 1, dtype: str | None = None) -> Layers:
    """In a process of its own, which keeps PyTorch out of the dashboard and bounds the wait."""
    _require_transformers()
    if config.stat().st_size > MAX_CONFIG_BYTES:
        raise LimitError(f"{config.name} is larger than the limit on a config, {MAX_CONFIG_BYTES:,} bytes.")
    command = [sys.executable, "-P", "-m", _PROGRAM, str(config), str(tp)]
    try:
        done = run_child(command, timeout_s=TIMEOUT_S, show_errors=True)
        done.check_returncode()
    except subprocess.TimeoutExpired as error:
        raise LimitError(f"Building the model took more than the limit of {TIMEOUT_S} s.") from error
    except subprocess.CalledProcessError as error:
        raise TuningError(f"Building the model ended with status {error.returncode}.") from error
    found = json.loads(done.stdout.splitlines()[-1])
    if "error" in found:
        raise TuningError(found["error"])
    given = {"dtype": dtype_name(dtype)} if dtype else {}
    return Layers(
        [Layer(**each | {"shape": each["shape"] | given}) for each in found["layers"]], found["notes"]
    )


def _require_transformers() -> None:
    if not find_spec("transformers"):
        raise TuningError(
            "hf: models need Transformers: run `pip install '.[transformers]'` in the checkout."
        )
