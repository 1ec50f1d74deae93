"""Text generation as a workload to record, and as one to time."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

NEW_TOKENS = 33  # the first, and 32 steps
_RECORDED_TOKENS = 8  # later steps are like these, and eager steps are slow

Prompt = Mapping[str, Any]
"""The arguments of `generate`."""


def greedy(new_tokens: int) -> dict[str, Any]:
    """Exactly that many, so that every system does the same work."""
    return {"do_sample": False, "num_beams": 1, "min_new_tokens": new_tokens, "max_new_tokens": new_tokens}


def workload(model: Any, prompts: Sequence[Prompt]) -> None:
    for prompt in prompts:
        model.generate(**{**prompt, **greedy(min(_RECORDED_TOKENS, prompt["max_new_tokens"]))})


def token_times_us(model: Any, prompt: Prompt) -> tuple[float, float]:
    """From the call to the first token's scores, and from one token's to the next's on average."""
    times = []

    def clock(_: Tensor, scores: Tensor) -> Tensor:
        if scores.is_cuda:
            torch.cuda.synchronize(scores.device)
        times.append(time.perf_counter())
        return scores

    start = time.perf_counter()
    model.generate(**prompt, logits_processor=[clock])
    return 1e6 * (times[0] - start), 1e6 * (times[-1] - times[0]) / (len(times) - 1)
