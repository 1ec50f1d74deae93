"""Calyx text to syntax values."""

import threading
from collections import defaultdict
from dataclasses import replace
from functools import cache
from typing import Any, Literal

from lark import Lark, Token, Transformer, UnexpectedInput, UnexpectedToken, v_args

from wavescope.calyx.errors import SourceError
from wavescope.calyx.language import syntax as s
from wavescope.calyx.language.fsm import Machine, State, with_machines
from wavescope.errors import LimitError

MAX_NESTING = 120  # rewrites recurse several calls a level, within Python's limit of 1,000
_RADIX = {"b": 2, "o": 8, "d": 10, "x": 16}
_KEYWORDS = ("COMB", "REF", "INVOKE", "REPEAT", "_GROUP", "_STATIC", "_FSM", "_DEFAULT")
_TOKEN_WORDS = {
    "NAME": "a name",
    "INT": "a number",
    "FLOAT": "a number",
    "LITERAL": "a number with its width, like 32'd5",
    "STRING": "a quoted string",
    "AT_NAME": "an @attribute",
    "COMPARE": "a comparison",
    "VERILOG": "a Verilog body",
    "TRAILER": "metadata",
    "_OR": "'|'",
    "_AND": "'&'",
    "$END": "the end of the file",
    **{name: repr(name.strip("_").lower()) for name in _KEYWORDS},
}
_scan = threading.local()  # one parser serves every thread, and its callbacks take no context


def parse(text: str, name: str = "program", line_offset: int = 0) -> s.Program:
    """Read a whole file. `name` is what errors call it; `line_offset` is added to every line and `pos`."""
    _scan.comments = []
    _scan.line_offset = line_offset
    try:
        program: s.Program = _parser().parse(text)  # type: ignore[assignment]  # built by _Builder
    except UnexpectedInput as error:
        raise SourceError(_explain(error, text, name)) from None
    for component in program.components:
        if _depth(component) > MAX_NESTING:
            raise LimitError(
                f"{name}: component {component.name} nests deeper than {MAX_NESTING} levels. "
                "Move the inner part into a component of its own."
            )
    comments = _attach(_scan.comments, text.split("\n"))
    return replace(program, comments={line + line_offset: texts for line, texts in comments.items()})


def quote_line(text: str, line: int) -> str:
    lines = text.split("\n")
    return f"{line:>5} | {lines[line - 1].rstrip()[:200]}" if 0 < line <= len(lines) else ""


@cache
def _parser() -> Lark:
    return Lark.open(
        "grammar.lark",
        rel_to=__file__,
        start="program",
        parser="lalr",
        transformer=_Builder(),
        lexer_callbacks={"COMMENT": lambda token: _scan.comments.append(token)},
    )


def _explain(error: UnexpectedInput, text: str, name: str) -> str:
    if isinstance(error, UnexpectedToken):
        found = _TOKEN_WORDS["$END"] if error.token.type == "$END" else repr(str(error.token)[:30])
        wanted = error.accepts or error.expected
    else:
        found = repr(text[error.pos_in_stream or 0])
        wanted = getattr(error, "allowed", None) or set()
    words = sorted({_TOKEN_WORDS.get(t) or repr(_parser().get_terminal(t).pattern.value) for t in wanted})
    line = max(error.line, 1)
    return f"{name}, line {line}: found {found}, expected {' or '.join(words)}.\n{quote_line(text, line)}"


def _depth(component: s.Component) -> int:
    level: list[Any] = [component.control, *(a.guard for a in component.assignments if a.guard)]
    depth = 0
    while level:
        depth += 1
        level = [c for n in level for c in (n.operands if isinstance(n, s.Operation) else s.children(n))]
    return depth


def _attach(comments: list[Token], lines: list[str]) -> dict[int, tuple[str, ...]]:
    """Key each comment by the line that it describes: its own if that has code, else the next that has."""
    owned = defaultdict(list)
    following: dict[int, int] = {}
    for comment in reversed(comments):
        line = comment.line or 1
        if not lines[line - 1][: (comment.column or 1) - 1].strip():
            target = (comment.end_line or line) + 1
            while target <= len(lines) and not lines[target - 1].strip():
                target += 1
            following[line] = following.get(target, target)
        owned[following.get(line, line)].append(str(comment).rstrip())
    return {line: tuple(reversed(texts)) for line, texts in owned.items()}


def _place(name: Token, selector: tuple[bool, str] | None) -> s.Port | s.Hole:
    if selector is None:
        return s.Port("", str(name))
    return (s.Hole if selector[0] else s.Port)(str(name), selector[1])


def _at(token: Token, attributes: s.Attributes = (), static: Any = None) -> dict[str, Any]:
    timing = {"static": True, "latency": static[0]} if static else {}
    return {"line": token.line + _scan.line_offset, "attributes": attributes, **timing}


def _attribute(name: str, value: Any) -> tuple[str, int | tuple[int, ...]]:
    offset = _scan.line_offset if name == "pos" else 0  # each file numbers its positions from 0
    return name, tuple(n + offset for n in value) if isinstance(value, tuple) else int(value) + offset


def _number(token: Token) -> int | str:
    return int(token) if token.type == "INT" else str(token)


@v_args(inline=True)
class _Builder(Transformer[Token, s.Program]):
    """One method for each rule of the grammar, called with the rule's children."""

    def _collect(self, *items: Any) -> tuple[Any, ...]:
        return items

    ports = attributes = angle_attributes = cells = wires = references = bindings = _collect
    assignments = transitions = _collect

    def program(self, *items: Any) -> s.Program:
        return s.Program(
            tuple(item for item in items if isinstance(item, s.Import)),
            tuple(item for item in items if not isinstance(item, s.Import | Token)),
            tuple(str(item) for item in items if isinstance(item, Token)),
        )

    def import_(self, path: Token) -> s.Import:
        return s.Import(path[1:-1], **_at(path))

    def component(self, timing: dict[str, Any], name: Token, *parts: Any) -> s.Component:
        attributes, inputs, outputs, cells, wires, control = parts
        component = s.Component(
            name=str(name),
            inputs=inputs,
            outputs=outputs,
            cells=cells,
            groups=tuple(wire for wire in wires if isinstance(wire, s.Group)),
            continuous=tuple(wire for wire in wires if isinstance(wire, s.Assignment)),
            control=control or s.Empty(),
            **timing,
            **_at(name, attributes),
        )
        machines = [wire for wire in wires if isinstance(wire, Machine)]
        return with_machines(component, machines) if machines else component

    def extern(self, path: Token, *primitives: s.Primitive) -> s.Extern:
        return s.Extern(path[1:-1], primitives, **_at(path))

    def inline_primitive(self, primitive: s.Primitive, body: Token) -> s.Primitive:
        return replace(primitive, verilog=body[1:-1].strip())

    def primitive(self, timing: dict[str, Any], name: Token, *parts: Any) -> s.Primitive:
        attributes, parameters, inputs, outputs = parts
        details = timing | _at(name, attributes)
        return s.Primitive(name=str(name), parameters=parameters, inputs=inputs, outputs=outputs, **details)

    def timing(self, *words: Token) -> dict[str, Any]:
        return dict(("comb", True) if word.type == "COMB" else ("latency", int(word)) for word in words)

    def parameters(self, *names: Token) -> tuple[str, ...]:
        return tuple(map(str, names))

    def port_definition(self, attributes: s.Attributes, name: Token, width: Token) -> s.PortDefinition:
        return s.PortDefinition(str(name), _number(width), **_at(name, attributes))

    def attribute(self, name: Token, value: Any = 1) -> tuple[str, int | tuple[int, ...]]:
        return _attribute(name[1:].strip(), value)

    def angle_attribute(self, name: Token, value: Any) -> tuple[str, int | tuple[int, ...]]:
        return _attribute(name[1:-1], value)

    def numbers(self, *values: Token) -> tuple[int, ...]:
        return tuple(map(int, values))

    def cell(self, attributes: s.Attributes, ref: Token | None, name: Token, *call: Token) -> s.Cell:
        arguments = tuple(map(_number, call[1:]))
        return s.Cell(str(name), str(call[0]), arguments, ref is not None, **_at(name, attributes))

    def group(self, timing: dict[str, Any], name: Token, attributes: s.Attributes, *body: Any) -> s.Group:
        return s.Group(str(name), body, **timing, **_at(name, attributes))

    def machine(self, name: Token, attributes: s.Attributes, *states: State) -> Machine:
        return Machine(str(name), states, **_at(name, attributes))

    def state(self, number: Token, assignments: Any, transitions: Any) -> State:
        return State(int(number), assignments, transitions, **_at(number))

    def transition(self, guard: s.Guard, following: Token) -> tuple[s.Guard, int]:
        return guard, int(following)

    def otherwise(self, following: Token) -> tuple[None, int]:
        return None, int(following)

    def jump(self, following: Token) -> tuple[tuple[None, int]]:
        return (self.otherwise(following),)

    def assignment(self, attributes: s.Attributes, name: Token, *parts: Any) -> s.Assignment:
        selector, guard, value = parts
        guard = s.conjunction(guard)  # generators write `1'd1 ?`, which says nothing
        return s.Assignment(_place(name, selector), value, guard, **_at(name, attributes))

    def port_selector(self, name: Token) -> tuple[bool, str]:
        return False, str(name)

    def hole_selector(self, name: Token) -> tuple[bool, str]:
        return True, str(name)

    def atom(self, name: Token, selector: tuple[bool, str] | None) -> s.Atom:
        return _place(name, selector)

    def constant(self, literal: Token) -> s.Constant:
        width, digits = literal.split("'")
        return s.Constant(int(width), int(digits[1:], _RADIX[digits[0]]), digits[0])

    def guard(self, *operands: s.Guard) -> s.Operation:
        return s.Operation("|", operands)

    def conjunction(self, *operands: s.Guard) -> s.Operation:
        return s.Operation("&", operands)

    def negation(self, operand: s.Guard) -> s.Operation:
        return s.Operation("!", (operand,))

    def comparison(self, left: s.Atom, operator: Token, right: s.Atom) -> s.Operation:
        return s.Operation(str(operator), (left, right))

    def interval(self, start: Token, end: Token | None = None) -> s.Interval:
        return s.Interval(int(start), int(start) + 1 if end is None else int(end))

    def braces(self, *body: s.Control) -> s.Control:
        if len(body) > 1:
            return s.Block("seq", body, line=body[0].line)
        return body[0] if body else s.Empty()

    def empty(self, attributes: s.Attributes) -> s.Empty:
        return s.Empty(attributes=attributes)

    def enable(self, attributes: s.Attributes, name: Token) -> s.Enable:
        return s.Enable(str(name), **_at(name, attributes))

    def invoke(self, attributes: s.Attributes, static: Any, word: Token, cell: Token, *rest: Any) -> s.Invoke:
        return s.Invoke(str(cell), *rest, **_at(word, attributes, static))

    def block(self, attributes: s.Attributes, static: Any, word: Token, *body: s.Control) -> s.Block:
        kind: Literal["seq", "par"] = "seq" if word == "seq" else "par"
        return s.Block(kind, body, **_at(word, attributes, static))

    def while_(self, attributes: s.Attributes, word: Token, *parts: Any) -> s.While:
        return s.While(*parts, **_at(word, attributes))

    def repeat(self, attributes: s.Attributes, static: Any, word: Token, count: Token, body: Any) -> s.Repeat:
        return s.Repeat(int(count), body, **_at(word, attributes, static))

    def if_(self, attributes: s.Attributes, static: Any, word: Token, *parts: Any) -> s.If:
        port, comb_group, then, otherwise = parts
        return s.If(port, comb_group, then, otherwise or s.Empty(), **_at(word, attributes, static))

    def static(self, latency: Token | None) -> tuple[int | None]:
        return (None if latency is None else int(latency),)

    def with_group(self, name: Token) -> str:
        return str(name)

    def port(self, first: Token, second: Token | None) -> s.Port:
        return s.Port("", str(first)) if second is None else s.Port(str(first), str(second))

    def reference(self, formal: Token, actual: Token) -> tuple[str, str]:
        return str(formal), str(actual)

    def binding(self, formal: Token, actual: s.Atom) -> tuple[str, s.Atom]:
        return str(formal), actual
