"""A forward that stands in for a module's own."""

import functools
from collections.abc import Callable
from typing import Any

from torch import nn

WRAPPERS = ("wavescope.variants.serving", "wavescope.variants.generation")
"""Where the modules are defined that `accelerate` puts around the user's, to capture them."""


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
