"""A module's own forward, whatever has been put in its place."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from torch import nn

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


class Patch:
    """Stands in for a module's forward, as an attribute of that one module. It keeps the signature."""

    def __init__(self, module: nn.Module) -> None:
        functools.update_wrapper(self, module.forward, updated=())  # type: ignore[arg-type]
        self.module = module
        self.covered = vars(module).get("forward")

    def unpatched(self) -> Callable[..., Any]:
        return self.covered or type(self.module).forward.__get__(self.module)  # type: ignore[no-any-return]

    def install(self) -> None:
        vars(self.module)["forward"] = self

    def remove(self) -> None:
        """A wrapper that someone has put over this one is left in place."""
        if vars(self.module).get("forward") is not self:
            return
        if self.covered is None:
            del vars(self.module)["forward"]
        else:
            vars(self.module)["forward"] = self.covered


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
