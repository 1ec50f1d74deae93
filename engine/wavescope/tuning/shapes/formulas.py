"""Arithmetic stored as text. A formula is checked and walked as a tree; it is never executed."""

import ast
from collections.abc import Callable, Mapping
from functools import lru_cache, reduce
from typing import Any

import numpy as np

from wavescope.errors import LimitError
from wavescope.tuning.errors import TuningError
from wavescope.tuning.shapes.routing import expert_tiles

MAX_FORMULA_CHARS = 400  # also bounds the depth of its tree
MAX_CONSTANT = 2**40  # far inside the whole numbers that a float holds exactly

_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.true_divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
}
_expert_tiles = np.frompyfunc(lru_cache(maxsize=1 << 16)(expert_tiles), 5, 1)
_FUNCTIONS: dict[str, tuple[int, Callable[..., Any]]] = {
    "cdiv": (2, lambda a, b: np.ceil(np.true_divide(a, b))),
    "min": (2, np.minimum),
    "max": (2, np.maximum),
    "expert_tiles": (5, lambda *values: np.asarray(_expert_tiles(*values), dtype=float)),
}
FUNCTION_NAMES = frozenset(_FUNCTIONS)
_GRAMMAR = (
    "numbers, names, + - * / // %, comparisons, 'a if c else b', 'or', cdiv(a, b), min(a, b), max(a, b)"
)


@lru_cache(maxsize=512)
def parse(formula: str) -> ast.expr:
    """The formula's tree, which callers must not change. Anything outside the grammar is refused."""
    if len(formula) > MAX_FORMULA_CHARS:
        raise LimitError(f"A formula may have {MAX_FORMULA_CHARS} characters; this one has {len(formula)}.")
    try:
        tree = ast.parse(formula.strip(), mode="eval").body
    except (SyntaxError, ValueError) as error:
        raise TuningError(f"{formula!r} is not a formula. Use {_GRAMMAR}.") from error
    for node in ast.walk(tree):
        if not _allowed(node):
            raise TuningError(f"{formula!r} holds something that formulas do not support. Use {_GRAMMAR}.")
    return tree


def _allowed(node: ast.AST) -> bool:
    match node:
        case ast.Constant(value=value):
            return isinstance(value, str) or (isinstance(value, int | float) and abs(value) <= MAX_CONSTANT)
        case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]):
            return name in _FUNCTIONS and len(arguments) == _FUNCTIONS[name][0]
        case ast.Compare(ops=[ast.Eq() | ast.NotEq()], left=left):
            return not _is_text(left)
        case ast.Compare(ops=[_]) | ast.BinOp() | ast.IfExp() | ast.BoolOp():
            return not any(map(_is_text, ast.iter_child_nodes(node)))
    return isinstance(node, ast.Name | ast.Load | ast.Or) or type(node) in _OPERATORS


def _is_text(node: ast.AST) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


@lru_cache(maxsize=512)
def names(formula: str) -> frozenset[str]:
    """The variables that the formula reads."""
    return frozenset(n.id for n in ast.walk(parse(formula)) if isinstance(n, ast.Name)) - FUNCTION_NAMES


def evaluate(formula: str, values: Mapping[str, Any]) -> Any:
    """The formula's value. Variables may be NumPy arrays, which broadcast."""
    if missing := sorted(names(formula) - values.keys()):
        raise TuningError(f"{formula!r} needs a value for {', '.join(missing)}.")
    try:
        with np.errstate(all="ignore"):
            return _walk(parse(formula), values)
    except (TypeError, ValueError, KeyError, ArithmeticError) as error:
        raise TuningError(f"{formula!r} cannot be worked out: every name in it must be a number.") from error


def _walk(node: ast.expr, values: Mapping[str, Any]) -> Any:
    match node:
        case ast.Constant(value=value):
            return float(value) if isinstance(value, int) else value
        case ast.Name(id=name):
            return values[name]
        case ast.BinOp(left=left, op=op, right=right):
            return _OPERATORS[type(op)](_walk(left, values), _walk(right, values))
        case ast.Compare(left=left, ops=[test], comparators=[right]):
            return _OPERATORS[type(test)](_walk(left, values), _walk(right, values)) * 1.0
        case ast.BoolOp(values=options):
            return reduce(lambda a, b: np.where(a, a, b), (_walk(option, values) for option in options))
        case ast.IfExp(test=condition, body=body, orelse=orelse):
            return np.where(_walk(condition, values), _walk(body, values), _walk(orelse, values))
        case ast.Call(func=ast.Name(id=name), args=arguments):
            return _FUNCTIONS[name][1](*(_walk(argument, values) for argument in arguments))
    raise AssertionError(node)
