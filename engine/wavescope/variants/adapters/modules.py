"""Where a module keeps its parts and its hooks, and whether a dict has been written to."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn.modules import module as _module

dict_version: Callable[[dict[Any, Any]], int] = torch._C._dynamo.guards.dict_version
"""A number that changes whenever the dict does."""

GLOBAL_HOOKS: dict[str, dict[Any, Any]] = {
    "global forward pre-hook": _module._global_forward_pre_hooks,
    "global forward hook": _module._global_forward_hooks,
}
BOOKKEEPING = frozenset(vars(nn.Module())) - {"training"}
"""The attributes that every module has."""


def hooks(module: nn.Module) -> tuple[dict[Any, Any], ...]:
    return module._forward_pre_hooks, module._forward_hooks


def registries(module: nn.Module) -> tuple[dict[str, Any], ...]:
    return module._parameters, module._buffers, module._modules
