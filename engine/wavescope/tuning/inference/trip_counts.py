"""How often each `for` loop of a Triton kernel turns in one launch, read from its source."""

import ast
import inspect
import textwrap
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from types import SimpleNamespace
from typing import Any

_RANGES = ("range", "static_range")
_TRITON = SimpleNamespace(
    cdiv=lambda a, b: -(-a // b), minimum=min, maximum=max, constexpr=lambda value: value
)
_UNKNOWN = object()


def trip_counts(function: Callable[..., Any], arguments: Mapping[str, Any]) -> dict[str, int]:
    """By the loop's line. A loop whose bounds come from memory or from the block's index is left out.

    A loop inside another has a second entry, for its turns in all.
    """
    known = {name: value for name, value in arguments.items() if isinstance(value, int | float | str | None)}
    found: dict[str, int] = {}
    _walk(_body(function), known | {"tl": _TRITON, "triton": _TRITON, "min": min, "max": max}, 1, found)
    return found


@cache
def _body(function: Callable[..., Any]) -> Sequence[ast.stmt]:
    definition = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    assert isinstance(definition, ast.FunctionDef)
    return definition.body


def _walk(statements: Sequence[ast.stmt], known: dict[str, Any], outer: int, found: dict[str, int]) -> None:
    for statement in statements:
        match statement:
            case ast.If(test=test, body=body, orelse=orelse) if (
                taken := _value(test, known)
            ) is not _UNKNOWN:
                _walk(body if taken else orelse, known, outer, found)
            case ast.For(iter=ast.Call(func=called, args=bounds)) if ast.unparse(called).endswith(_RANGES):
                values = [_value(bound, known) for bound in bounds[:3]]
                trip_count = max(len(range(*values)), 1) if all(isinstance(v, int) for v in values) else None
                _forget(statement, known)
                if trip_count:
                    found[f"{statement.lineno}"] = trip_count
                    found[f"{statement.lineno} in all"] = trip_count * outer
                _walk(statement.body, known, outer * (trip_count or 1), found)
            case (
                ast.Assign(targets=[target], value=ast.expr() as value)
                | ast.AnnAssign(target=target, value=ast.expr() as value)
            ):
                _assign(target, value, known)
            case _:
                _forget(statement, known)


def _assign(target: ast.expr, value: ast.expr, known: dict[str, Any]) -> None:
    names = target.elts if isinstance(target, ast.Tuple) else [target]
    parts = value.elts if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple) else [value]
    results = [_value(part, known) for part in parts]
    _forget(target, known)
    if len(names) == len(results):
        pairs = zip(names, results, strict=True)
        known |= {
            name.id: result for name, result in pairs if isinstance(name, ast.Name) and result is not _UNKNOWN
        }


def _forget(node: ast.AST, known: dict[str, Any]) -> None:
    for name in ast.walk(node):
        if isinstance(name, ast.Name) and isinstance(name.ctx, ast.Store):
            known.pop(name.id, None)


def _value(expression: ast.expr, known: dict[str, Any]) -> Any:
    """The kernel's own code, which this process runs in any case. Tensors are not in `known`."""
    try:
        return eval(compile(ast.Expression(expression), "<kernel>", "eval"), {"__builtins__": {}}, known)
    except (NameError, AttributeError, TypeError, ArithmeticError):
        return _UNKNOWN
