"""The arithmetic behind the expressions of `constants.py`."""

from collections.abc import Callable
from typing import Any

import torch

KERNELS: dict[str, Callable[..., Any]] = {
    "const.widened": lambda x: x.float(),
    "const.rows": lambda x, start, stop: x[start:stop],
    "const.reshape": lambda x, sizes: x.reshape(sizes),
    "const.concat": lambda *parts: torch.cat(parts),
    "const.zeros": lambda like: like.new_zeros(len(like)),
    "const.times": torch.mul,
    "const.plus": torch.add,
    "const.scaled": lambda x, by: x * by,
    "const.product": torch.matmul,
    "const.rsqrt": lambda x, eps: torch.rsqrt(x + eps),
}
