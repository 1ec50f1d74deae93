"""Configs in use today, scored against a model's picks."""

import json
from typing import Any

import pandas as pd

from wavescope.tuning.errors import TuningError
from wavescope.tuning.model.model import Model
from wavescope.tuning.model.scoring import geometric_mean
from wavescope.tuning.shapes.labels import config_label, describe
from wavescope.tuning.shapes.mapping import GROUPED_GEMM, Config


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
    shapes = [model.typical_shape() | json.loads(text) for text in baselines["shape"]]
    configs = [as_timed(model, json.loads(text)) for text in baselines["config"]]
    picked, ours = model.winners(model.batch(shapes), vendor=False)
    theirs = model.predict(shapes, configs).diagonal()
    return pd.DataFrame(
        {
            "baseline": baselines["name"].to_numpy(),
            "shape": [describe({dim: shape[dim] for dim in model.mapping.dims}) for shape in shapes],
            "baseline_config": [config_label(config) for config in configs],
            "baseline_config_timed": [config in model.configs for config in configs],
            "baseline_predicted_us": theirs,
            "pick": [config_label(model.configs[index]) for index in picked],
            "pick_predicted_us": ours,
            "speed_up": theirs / ours,
        }
    )


def summarise(scores: pd.DataFrame) -> list[dict[str, Any]]:
    return [
        {
            "name": name,
            "predicted_speed_up": geometric_mean(rows["speed_up"].to_numpy()),
            "shapes": len(rows),
            "configs_timed": int(rows["baseline_config_timed"].sum()),
        }
        for name, rows in scores.groupby("baseline", sort=False)
    ]
