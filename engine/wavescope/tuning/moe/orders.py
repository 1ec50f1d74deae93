"""What a job tells the worker that runs vLLM's kernel."""

from collections.abc import Sequence
from dataclasses import dataclass

from wavescope.tuning.live.orders import Target
from wavescope.tuning.moe.layer import Layer

CHECKED_VERSION = "0.36"
"""The release of vLLM that the tests run against."""


@dataclass(frozen=True, slots=True, kw_only=True)
class MoeTarget(Target):
    layer: Layer
    counts: Sequence[int]
    """The token counts of the file's entries, timed or not."""
    seed: int
