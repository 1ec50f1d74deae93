"""Combinational logic as expressions that can be evaluated, and proofs that conditions exclude each other."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from math import prod

from wavescope.calyx.analysis.editor import Editor
from wavescope.calyx.language import syntax as s

MAX_CASES = 20_000  # a proof tries each, in Python
MAX_TERMS = 200  # in one expression; a combinational loop would have no end
_MAX_ENUMERATED_BITS = 8  # of a variable that takes all its values in a proof
_MAX_SHIFT_BITS = 1 << 16  # wider than any port, and still a small int
_COMPARISONS = {"neq": operator.ne} | {op: getattr(operator, op) for op in ("eq", "lt", "le", "gt", "ge")}
_UNSIGNED: dict[str, Callable[..., int]] = {f"std_{name}": compare for name, compare in _COMPARISONS.items()}
_SIGNED: dict[str, Callable[..., int]] = {f"std_s{name}": compare for name, compare in _COMPARISONS.items()}
_ARITHMETIC: dict[str, Callable[..., int]] = {
    **dict.fromkeys(("std_add", "std_sadd"), operator.add),
    **dict.fromkeys(("std_sub", "std_ssub"), operator.sub),
    **dict.fromkeys(("std_wire", "std_slice", "std_pad"), operator.pos),
    "std_and": operator.and_,
    "std_or": operator.or_,
    "std_xor": operator.xor,
    "std_not": operator.invert,
    "std_rsh": operator.rshift,
    "std_lsh": lambda value, places: value << min(places, _MAX_SHIFT_BITS),
}


@dataclass(frozen=True, slots=True)
class Term:
    primitive: str
    operands: tuple[Expression, ...]
    operand_width: int
    width: int


Expression = Term | s.Constant | s.Port  # a port here holds state, or is an input of the component


def expression(editor: Editor, atom: s.Atom, active: Sequence[s.Assignment] = ()) -> Expression | None:
    """The value of `atom` while `active` are; None if it passes through logic that is not modelled."""
    budget = iter(range(MAX_TERMS))

    def build(atom: s.Atom) -> Expression | None:
        if constant := editor.constant(atom):
            return constant
        if not isinstance(atom, s.Port) or next(budget, None) is None:
            return None
        if editor.is_stable(atom):
            return atom
        primitive = editor.library_type(atom.cell)
        if primitive not in {*_UNSIGNED, *_SIGNED, *_ARITHMETIC}:
            return None
        operands = []
        for port in editor.definition(atom.cell).inputs:
            wired = (*active, *editor.continuous.get(atom.cell, ()))
            drivers = [a for a in wired if a.target == s.Port(atom.cell, port.name)]
            if len(drivers) != 1 or drivers[0].guard or (operand := build(drivers[0].value)) is None:
                return None
            operands.append(operand)
        widths = [int(argument) for argument in editor.cells[atom.cell].arguments]
        return Term(primitive, tuple(operands), widths[0], widths[-1])

    return build(atom)


def evaluate(value: Expression, state: Mapping[s.Port, int]) -> int:
    if not isinstance(value, Term):
        return value.value if isinstance(value, s.Constant) else state[value]
    operands = [evaluate(operand, state) for operand in value.operands]
    if value.primitive in _ARITHMETIC:
        return _ARITHMETIC[value.primitive](*operands) % (1 << value.width)
    if value.primitive in _SIGNED:  # flipping the sign bit turns signed order into unsigned order
        return int(_SIGNED[value.primitive](*(x ^ (1 << value.operand_width - 1) for x in operands)))
    return int(_UNSIGNED[value.primitive](*operands))


def variables(value: Expression) -> set[s.Port]:
    return {part for part in _parts(value) if isinstance(part, s.Port)}


@lru_cache(maxsize=4096)  # a search asks the same many times
def exclusive(first: Expression, second: Expression) -> bool:
    """True only if no state makes both conditions hold."""
    domains = _domains(Term("std_and", (first, second), 1, 1))
    if domains is None or prod(map(len, domains.values())) > MAX_CASES:
        return False
    states = (dict(zip(domains, values, strict=True)) for values in product(*domains.values()))
    return not any(evaluate(first, state) and evaluate(second, state) for state in states)


def _parts(value: Expression) -> Iterator[Expression]:
    yield value
    for operand in value.operands if isinstance(value, Term) else ():
        yield from _parts(operand)


def _domains(value: Term) -> dict[s.Port, Sequence[int]] | None:
    """For each variable, values that between them reach every outcome.

    A narrow variable takes all its values. Wide ones must meet only comparisons with each other and with
    constants. Then only their order matters, and k of them reach every order within k of those constants.
    """
    terms = [part for part in _parts(value) if isinstance(part, Term)]
    widths = {o: term.operand_width for term in terms for o in term.operands if isinstance(o, s.Port)}
    wide = {port for port, width in widths.items() if width > _MAX_ENUMERATED_BITS}
    marks = set()
    for term in (term for term in terms if wide.intersection(term.operands)):
        if term.primitive in _ARITHMETIC or any(isinstance(o, Term) for o in term.operands):
            return None
        marks |= {o.value for o in term.operands if isinstance(o, s.Constant)}
        marks |= {0, 1 << term.operand_width - 1}
    near = {mark + step for mark in marks for step in range(-len(wide) - 1, len(wide) + 1)}
    return {
        port: sorted({point % (1 << width) for point in near}) if port in wide else range(1 << width)
        for port, width in widths.items()
    }
