"""A module's own forward, whatever has been put in its place."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from torch import nn

from wavescope.variants.patch import Patch

_BYPASS = ContextVar("bypass", default=False)
bypassed = _BYPASS.get


@contextmanager
def originals() -> Iterator[None]:
    """In this thread, accelerated modules run as they did before, and nothing is counted."""
    token = _BYPASS.set(True)
    try:
        yield
    finally:
        _BYPASS.reset(token)


class Original(nn.Module):
    """Calls `module`'s own forward, and its parts' own. The module's hooks stay outside."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module
        self.training = module.training
        patch = Patch(module)

        @functools.wraps(module.forward, updated=())
        def forward(*args: Any, **kwargs: Any) -> Any:
            with originals():
                return patch.unpatched()(*args, **kwargs)

        self.forward = forward
