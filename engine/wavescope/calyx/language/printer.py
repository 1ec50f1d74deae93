"""Syntax values to Calyx text, remembering which source line each printed line came from."""

from collections.abc import Iterator
from contextlib import contextmanager

from wavescope.calyx.language import syntax as s
from wavescope.calyx.language.library import as_written


def format_program(program: s.Program) -> str:
    """Readable Calyx, with the source's comments."""
    return _Printer(program, portable=False).text


def format_for_compiler(program: s.Program) -> tuple[str, list[int]]:
    """Text that Calyx 0.7.1 accepts too, and the source line behind each of its lines.

    Set attributes and trailers are left out: they hold positions, and change no hardware.
    """
    printer = _Printer(program, portable=True)
    return printer.text, printer.origins


def format_guard(guard: s.Guard) -> str:
    match guard:
        case s.Port(cell, name):
            return f"{cell}.{name}" if cell else name
        case s.Hole(group, name):
            return f"{group}[{name}]"
        case s.Constant(width, value, radix):
            return f"{width}'{radix}{value:{radix}}"
        case s.Interval(start, end):
            return f"%{start}" if end == start + 1 else f"%[{start}:{end}]"
        case s.Operation("!", (operand,)):
            inner = format_guard(operand)
            return f"!({inner})" if isinstance(operand, s.Operation | s.Interval) else f"!{inner}"
    nested = [isinstance(part, s.Operation) and part.operator in ("&", "|") for part in guard.operands]
    texts = [f"({t})" if n else t for t, n in zip(map(format_guard, guard.operands), nested, strict=True)]
    return f" {guard.operator} ".join(texts)


def _static(node: s.Timed) -> str:
    if not node.static:
        return ""
    return "static " if node.latency is None or isinstance(node, s.Repeat) else f"static<{node.latency}> "


def _timing(node: s.Signature | s.Group) -> str:
    return ("comb " if node.comb else "") + ("" if node.latency is None else f"static<{node.latency}> ")


def _with(node: s.If | s.While | s.Invoke) -> str:
    return f" with {node.comb_group}" if node.comb_group else ""


def _set(values: tuple[int, ...]) -> str:
    return "{" + ", ".join(map(str, values)) + "}"


class _Printer:
    def __init__(self, program: s.Program, *, portable: bool) -> None:
        self._portable = portable
        self._comments = {} if portable else dict(program.comments)
        self._lines: list[str] = []
        self._depth = 0
        self.origins: list[int] = []
        for entry in program.imports:
            self._emit(f'import "{entry.path}";', entry.line)
        for definition in as_written(program).definitions:
            self._emit("")
            self._definition(definition)
        for trailer in () if portable else program.trailers:
            self._emit("\n" + trailer)
        self.text = "\n".join(self._lines) + "\n"

    def _emit(self, text: str, line: int = 0) -> None:
        for piece in (*self._comments.pop(line, ()), text):
            self._lines.append("  " * self._depth + piece)
            self.origins += [line] * (piece.count("\n") + 1)

    @contextmanager
    def _braces(self, head: str, line: int = 0) -> Iterator[None]:
        self._emit(head + " {", line)
        self._depth += 1
        yield
        self._depth -= 1
        self._emit("}")

    def _kept(self, node: s.Node) -> s.Attributes:
        return tuple(a for a in node.attributes if not (self._portable and isinstance(a[1], tuple)))

    def _at(self, node: s.Node) -> str:
        return "".join(
            f"@{name}{_set(value) if isinstance(value, tuple) else '' if value == 1 else f'({value})'} "
            for name, value in self._kept(node)
        )

    def _name(self, node: s.Signature | s.Group) -> str:
        entries = [f'"{key}"={_set(v) if isinstance(v, tuple) else v}' for key, v in self._kept(node)]
        return node.name + (f"<{', '.join(entries)}>" if entries else "")

    def _ports(self, node: s.Signature) -> str:
        sides = [
            ", ".join(f"{self._at(p)}{p.name}: {p.width}" for p in ps) for ps in (node.inputs, node.outputs)
        ]
        return f"({sides[0]}) -> ({sides[1]})"

    def _definition(self, node: s.Component | s.Extern | s.Primitive) -> None:
        if isinstance(node, s.Component):
            self._component(node)
        elif isinstance(node, s.Extern):
            with self._braces(f'extern "{node.path}"', node.line):
                for primitive in node.primitives:
                    self._definition(primitive)
        else:
            parameters = f"[{', '.join(node.parameters)}]" if node.parameters else ""
            body = ";" if node.verilog is None else f" {{\n  {node.verilog}\n}}"
            head = f"{_timing(node)}primitive {self._name(node)}{parameters}{self._ports(node)}"
            self._emit(head + body, node.line)

    def _component(self, node: s.Component) -> None:
        with self._braces(f"{_timing(node)}component {self._name(node)}{self._ports(node)}", node.line):
            with self._braces("cells"):
                for cell in node.cells:
                    call = f"{cell.prototype}({', '.join(map(str, cell.arguments))})"
                    self._emit(f"{self._at(cell)}{'ref ' * cell.reference}{cell.name} = {call};", cell.line)
            with self._braces("wires"):
                for group in node.groups:
                    with self._braces(f"{_timing(group)}group {self._name(group)}", group.line):
                        self._assignments(group.assignments)
                self._assignments(node.continuous)
            if not node.comb or not isinstance(node.control, s.Empty):
                self._body("control", 0, node.control)

    def _assignments(self, assignments: tuple[s.Assignment, ...]) -> None:
        for a in assignments:
            guard = "" if a.guard is None else f"{format_guard(a.guard)} ? "
            self._emit(f"{self._at(a)}{format_guard(a.target)} = {guard}{format_guard(a.value)};", a.line)

    def _body(self, head: str, line: int, body: s.Control) -> None:
        with self._braces(head, line):
            if body != s.Empty():
                self._statement(body)

    def _statement(self, node: s.Control) -> None:
        head = self._at(node) + (_static(node) if isinstance(node, s.Timed) else "")
        match node:
            case s.Empty():
                self._emit(head + ";", node.line)
            case s.Enable():
                self._emit(f"{head}{node.group};", node.line)
            case s.Invoke():
                self._emit(f"{head}invoke {_call(node)}{_with(node)};", node.line)
            case s.Block():
                with self._braces(head + node.kind, node.line):
                    for child in node.body:
                        self._statement(child)
            case s.While():
                self._body(f"{head}while {format_guard(node.port)}{_with(node)}", node.line, node.body)
            case s.Repeat():
                self._body(f"{head}repeat {node.count}", node.line, node.body)
            case s.If():
                self._body(f"{head}if {format_guard(node.port)}{_with(node)}", node.line, node.then)
                if node.otherwise != s.Empty():
                    del self._lines[-1], self.origins[-1]
                    self._body("} else", 0, node.otherwise)


def _call(node: s.Invoke) -> str:
    references = ", ".join(f"{formal} = {actual}" for formal, actual in node.references)
    sides = [
        ", ".join(f"{name} = {format_guard(a)}" for name, a in side) for side in (node.inputs, node.outputs)
    ]
    return f"{node.cell}{f'[{references}]' if references else ''}({sides[0]})({sides[1]})"
