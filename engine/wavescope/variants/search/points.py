"""The whole model's front: plans that trade error for latency, each of them measured."""

from dataclasses import dataclass

from wavescope.variants.accuracy import Accuracy
from wavescope.variants.plan import Plan
from wavescope.variants.runtime.rounded import Layer

__all__ = ["Layer", "ModelPoint"]


@dataclass(frozen=True)
class ModelPoint:
    plan: Plan
    latency_us: list[float]  # of the whole model at each sample
    accuracy: Accuracy  # on the held-out calls
    weight_bytes: int
    layers: list[Layer]
    chosen: bool = False
    single: bool = False
    """The best plan under the user's bound that keeps the same precisions at every shape."""
