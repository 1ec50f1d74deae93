"""A method that stands in for a module's own."""

import copy
import functools
from collections.abc import Callable
from typing import Any

from torch import nn

WRAPPERS = ("wavescope.variants.serving", "wavescope.variants.generation")
"""Where the modules are defined that `accelerate` puts around the user's, to capture them."""


class Patch:
    """Stands in for a module's method, as an attribute of that one module. It keeps the signature.

    A deep copy or a pickle of the module gets the plain method.
    """

    method = "forward"

    def __init__(self, module: nn.Module) -> None:
        functools.update_wrapper(self, getattr(module, self.method), updated=())  # type: ignore[arg-type]
        self.module = module
        self.covered = vars(module).get(self.method)

    def unpatched(self) -> Callable[..., Any]:
        return self.covered or getattr(type(self.module), self.method).__get__(self.module)  # type: ignore[no-any-return]

    def install(self) -> None:
        vars(self.module)[self.method] = self

    def remove(self) -> None:
        """A wrapper that someone has put over this one is left in place."""
        if vars(self.module).get(self.method) is not self:
            return
        if self.covered is None:
            del vars(self.module)[self.method]
        else:
            vars(self.module)[self.method] = self.covered

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        rebuild, operands = self.__reduce__()
        return rebuild(*copy.deepcopy(operands, memo))

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        if self.covered is not None:
            return copy.copy, (self.covered,)
        # The module's copy has no attributes yet, so this finds its class's method.
        return getattr, (self.module, self.method)
