"""Configs in use today, scored against a model's picks."""

import json
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from wavescope.tuning.errors import TuningError
from wavescope.tuning.model.model import Model
from wavescope.tuning.model.scoring import geometric_mean
from wavescope.tuning.shapes.geometry import Floats, Ints, Shapes
from wavescope.tuning.shapes.labels import config_label, describe
from wavescope.tuning.shapes.mapping import GROUPED_GEMM, Config, Shape, key

_WEIGHTS = ("scheme", "block_shape", "per_channel_quant", "backend")


def is_triton_moe(model: Model) -> bool:
    return model.mapping.dims == GROUPED_GEMM.dims and any(map(is_triton_config, model.configs))


def is_triton_config(config: Config) -> bool:
    return {"block_m", "block_n", "block_k", "num_warps", "num_stages"} <= config.keys()


def require_triton_moe(model: Model) -> None:
    if not is_triton_moe(model):
        raise TuningError(
            "vLLM and SGLang files configure a Triton grouped GEMM, and this run times another kernel. "
            "Use `wavescope tune grouped_gemm --device cuda`, or import a table with an experts column."
        )


def as_timed(model: Model, config: Config) -> dict[str, Any]:
    """Without the keys that no timing states: a vLLM file always has a `group_m`, and timings may not."""
    known = {name for timed in model.configs for name in timed}
    return {name: value for name, value in config.items() if name in known}


def score_baselines(model: Model, baselines: pd.DataFrame) -> pd.DataFrame:
    """Predicted latency of each baseline row and of our pick. Sizes that it lacks take typical timed ones."""
    require_triton_moe(model)
    stated = [json.loads(text) for text in baselines["shape"]]
    shapes = [_timed_shape(model, shape) for shape in stated]
    configs = [as_timed(model, json.loads(text)) for text in baselines["config"]]
    batch = model.batch(shapes)
    picked, ours = model.winners(batch, vendor=False)
    theirs = latency_beside_picks(model, batch, configs, picked, ours)
    return pd.DataFrame(
        {
            "baseline": baselines["name"].to_numpy(),
            "projection": [shape.get("projection", "up") for shape in stated],
            "shape": [describe({dim: shape[dim] for dim in model.mapping.dims}) for shape in shapes],
            "baseline_config": [config_label(config) for config in configs],
            "baseline_config_timed": [config in model.configs for config in configs],
            "baseline_predicted_us": theirs,
            "pick": [config_label(model.configs[index]) for index in picked],
            "pick_predicted_us": ours,
            "speed_up": theirs / ours,
            "not_timed": [untimed_weights(*pair) for pair in zip(stated, shapes, strict=True)],
        }
    )


def latency_beside_picks(
    model: Model, batch: Shapes, configs: Sequence[Config], picked: Ints, picked_us: Floats
) -> Floats:
    """Each shape's latency under its own config. Where that is the pick, it is the pick's very number.

    Predictions round differently from batch to batch, and a large weight would make a saving of that.
    """
    position, distinct = pd.factorize(pd.Index([key(config) for config in configs]))
    predicted = model.predict(batch, [json.loads(text) for text in distinct])[np.arange(len(batch)), position]
    same = [config == pick for config, pick in zip(configs, model.configs_at(picked), strict=True)]
    return np.where(same, picked_us, predicted)


def scheme_of(layer: Shape) -> str | None:
    """The servers' word for the inputs' `dtype` with the weights' `dtype_b`. 16-bit layers have none."""
    inputs = re.sub(r"^(float8|fp8).*", "fp8", str(layer.get("dtype", "")))
    weights = re.sub(r"^(float8|fp8).*", "fp8", str(layer.get("dtype_b", inputs)))
    if re.fullmatch(r"\w+_w\d+a\d+", weights):
        return weights
    if weights in ("fp8", "int8", "int4"):
        return f"{weights}_w{weights[-1]}a{16 if inputs.endswith('16') or weights == 'int4' else 8}"
    return "float32" if weights in ("float32", "tf32") else None


def untimed_weights(stated: Shape, timed: Shape) -> str:
    """What a file's name says of its weights and kernel, where the timings say otherwise or nothing."""
    own = {**timed, "scheme": scheme_of(timed)}
    differ = {
        name: stated.get(name) or 0 for name in _WEIGHTS if (stated.get(name) or 0) != (own.get(name) or 0)
    }
    return describe(differ | ({"scheme": "16-bit"} if differ.get("scheme") == 0 else {}))


def caveats(file: str, untimed: str) -> list[str]:
    note = (
        f"{file} is for {untimed}, which was not timed. Its configs are scored on the timings that there are."
    )
    return [note] if untimed else []


def _timed_shape(model: Model, stated: Shape) -> dict[str, Any]:
    """A file's row as a shape of the specialization that is most like its weights."""

    def distance(index: int) -> tuple[bool, int]:
        own = model.specializations[index]
        return scheme_of(own) != stated.get("scheme"), len(untimed_weights(stated, own).split())

    typical = model.typical_shape(min(range(len(model.specializations)), key=distance))
    if stated.get("projection") == "down":  # the typical shape is taken as a first GEMM
        typical |= {"n": typical["k"], "k": max(typical["n"] // 2, 1)}
    return typical | {name: value for name, value in stated.items() if name not in (*_WEIGHTS, "projection")}


def summarise(scores: pd.DataFrame) -> list[dict[str, Any]]:
    return [
        {
            "name": name,
            "predicted_speed_up": geometric_mean(rows["speed_up"].to_numpy()),
            "shapes": len(rows),
            "configs_timed": int(rows["baseline_config_timed"].sum()),
            "not_timed": rows["not_timed"].iloc[0],
        }
        for name, rows in scores.groupby("baseline", sort=False)
    ]
