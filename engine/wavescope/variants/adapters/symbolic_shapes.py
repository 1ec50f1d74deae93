"""The symbolic sizes that tracing leaves on fake tensors, and what it assumed about them."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import sympy
import torch
from torch._subclasses.fake_tensor import DataDependentOutputException
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.utils._sympy import functions

DATA_DEPENDENT_ERRORS = (GuardOnDataDependentSymNode, DataDependentOutputException)
REMAINDERS = (functions.Mod, functions.PythonMod)
SIZE_FUNCTIONS: dict[str, Any] = {
    name: getattr(functions, name)
    for name in (
        *("FloorDiv", "CleanDiv", "Mod", "PythonMod", "Max", "Min", "IntTrueDiv", "FloatTrueDiv", "ToFloat"),
        *("CeilToInt", "FloorToInt", "TruncToInt", "RoundToInt", "PowByNatural", "FloatPow"),
    )
}
"""PyTorch's own sympy functions."""

# Where PyTorch works out the strides of a result. What it assumes there is no branch of the model's.
_LAYOUT_CODE = [
    Path(torch.__file__).parent / name
    for name in ("_prims_common", "_refs", "_decomp", "_subclasses", "_meta_registrations.py", "_ops.py")
]
_COMPARISONS = {name: getattr(sympy, name.title()) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_UNKNOWN_SIZE = 8192  # stands for a size that depends on the data, as in Inductor


def expression(size: Any) -> Any:
    """A size as an int or a sympy expression. Comparing these adds no guard, unlike comparing SymInts."""
    if isinstance(size, int | sympy.Basic):
        return size
    return int(size.node.expr) if size.node.expr.is_Integer else size.node.expr


def symbols_of(size: Any) -> list[Any]:
    """The symbols that stand for a size: its own, and the one that tracing tied it to."""
    both: Any = (size.node._expr, size.node.expr) if isinstance(size, torch.SymInt) else ()
    return [symbol for symbol in both if symbol.is_Symbol]


def hint(size: Any) -> int:
    """The size's value in the trace. Reading it adds no guard."""
    if isinstance(size, int):
        return size
    if size.node.hint is not None:
        return int(size.node.hint)
    return int(size.node.expr.subs(dict.fromkeys(size.node.expr.free_symbols, _UNKNOWN_SIZE)))


def guards_of(size: Any, symbols: set[Any]) -> dict[Any, bool]:
    """What the trace that made `size` assumed of `symbols`, with whether each guard is the model's own."""
    environment = size.node.shape_env
    found = [(guard.expr, not _is_layout_code(guard.sloc.framework_loc)) for guard in environment.guards]
    found += [(check.expr, True) for check in environment.deferred_runtime_asserts.get(None, ())]
    for symbol in symbols:
        bounds = environment.var_to_range[symbol]
        found += [(symbol >= bounds.lower, False)]  # it follows from the guards above
        found += [(symbol <= bounds.upper, True)] if bounds.upper.is_Integer else []
    guards: dict[Any, bool] = {}
    for guard, is_own in found:
        known = guard if guard.free_symbols <= symbols else environment.replace(guard)
        guards[known] = guards.get(known, False) or is_own
    return guards


def _is_layout_code(frame: Any) -> bool:
    return any(map(Path(getattr(frame, "filename", "")).is_relative_to, _LAYOUT_CODE))


@contextmanager
def questions_asked() -> Iterator[dict[Any, bool]]:
    """Collects the comparisons of sizes that a model's own code makes while it is traced, with their answers.

    A guard does not show them all: tracing answers "is it 1?" with no, and keeps no record.
    """
    asked: dict[Any, bool] = {}

    def noting(plain: Callable[..., Any], relation: Any) -> Callable[..., Any]:
        def compare(size: Any, other: Any) -> Any:
            if isinstance(other, int | float | torch.SymInt) and _is_models(sys._getframe(1)):
                sides = [x if isinstance(x, float) else expression(x) for x in (size, other)]
                hints = [x if isinstance(x, float) else hint(x) for x in (size, other)]
                asked[relation(*sides)] = bool(relation(*hints))
            return plain(size, other)

        return compare

    with ExitStack() as undo:
        for name, relation in _COMPARISONS.items():
            plain = getattr(torch.SymInt, f"__{name}__")
            undo.callback(setattr, torch.SymInt, f"__{name}__", plain)
            setattr(torch.SymInt, f"__{name}__", noting(plain, relation))
        yield asked


def _is_models(frame: Any) -> bool:
    while frame.f_code.co_filename == torch.__file__:
        frame = frame.f_back  # `if size:` compares it with zero there
    module = frame.f_globals.get("__name__", "")
    return not module.startswith(("torch.", "wavescope.variants.capture")) or module.startswith("torch.nn.")


@contextmanager
def quiet_failures() -> Iterator[None]:
    """PyTorch logs a traceback for a failure on fake tensors, and then raises it too."""
    logger = logging.getLogger("torch._subclasses.fake_tensor")

    def keep(record: logging.LogRecord) -> bool:
        return not record.exc_info

    logger.addFilter(keep)
    try:
        yield
    finally:
        logger.removeFilter(keep)
