"""Symbolic sizes and conditions as data, and as functions of plain numbers. sympy is slow at the latter."""

import functools
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

import sympy

from wavescope.variants.adapters.symbolic_shapes import SIZE_FUNCTIONS

Binding = dict[Any, int]
"""The size that each symbol stands for."""

_SYMPY = (
    "Add",
    "Mul",
    "Pow",
    "And",
    "Or",
    "Not",
    "Abs",
    "floor",
    "ceiling",
    "Eq",
    "Ne",
    "Lt",
    "Le",
    "Gt",
    "Ge",
)
_CLASSES: dict[str, Any] = {name: getattr(sympy, name) for name in _SYMPY} | SIZE_FUNCTIONS
_NAMES = {kind: name for name, kind in _CLASSES.items()}
_ON_INTEGERS: dict[str, Callable[..., Any]] = {
    "Add": lambda *terms: sum(terms),
    "Mul": lambda *factors: math.prod(factors),
    "And": lambda *parts: all(parts),
    "Or": lambda *parts: any(parts),
    "Not": operator.not_,
    "Max": max,
    "Min": min,
    **dict.fromkeys(("FloorDiv", "CleanDiv"), operator.floordiv),
    **dict.fromkeys(("Mod", "PythonMod"), operator.mod),
    **{name: getattr(operator, name.lower()) for name in ("Eq", "Ne", "Lt", "Le", "Gt", "Ge")},
}


@functools.lru_cache(maxsize=1 << 14)
def compiled(expression: Any) -> Callable[[Binding], Any]:
    """The function raises KeyError where a symbol is not bound."""
    if expression.is_Symbol:
        return operator.itemgetter(expression)
    if expression.is_Integer:
        number = int(expression)
        return lambda _: number
    function = _ON_INTEGERS.get(_NAMES.get(type(expression), ""))
    if expression.is_Pow and expression.exp.is_Integer and expression.exp > 0:
        function = operator.pow
    if function is None or not all(x.is_integer or not isinstance(x, sympy.Expr) for x in expression.args):
        return functools.partial(_by_sympy, expression)
    parts = list(map(compiled, expression.args))
    if len(parts) == 2:
        first, second = parts
        return lambda binding: function(first(binding), second(binding))
    return lambda binding: function(*[part(binding) for part in parts])


def _by_sympy(expression: Any, binding: Binding) -> Any:
    found = expression.xreplace(
        {symbol: sympy.Integer(binding[symbol]) for symbol in expression.free_symbols}
    )
    return int(found) if getattr(found, "is_Integer", False) else found


def to_json(expression: Any) -> Any:
    """A number, a symbol's name, or a list of a function's name and its operands. KeyError for any other."""
    if isinstance(expression, int) or expression.is_Integer:
        return int(expression)
    if expression.is_Symbol:
        return str(expression.name)
    if expression in (sympy.true, sympy.false):
        return ["Eq", 1, int(bool(expression))]
    if expression.is_Rational:
        return ["Mul", expression.p, ["Pow", expression.q, -1]]
    if expression.is_Float:
        return float(expression)
    return [_NAMES[type(expression)], *map(to_json, expression.args)]


def from_json(saved: Any, symbols: Mapping[str, Any]) -> Any:
    """A name that `symbols` lacks is a size that depends on the data."""
    if isinstance(saved, str):
        return symbols[saved] if saved in symbols else sympy.Symbol(saved, integer=True)
    if isinstance(saved, list):
        return _CLASSES[saved[0]](*(from_json(operand, symbols) for operand in saved[1:]))
    return sympy.Integer(saved) if isinstance(saved, int) else sympy.Float(float(saved))
