"""A Calyx program as frozen values. `line` counts from 1, and is 0 for what has no place in the source."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

Attributes = tuple[tuple[str, int | tuple[int, ...]], ...]


def attribute(attributes: Attributes, name: str) -> int | None:
    """The value of a numeric attribute; a bare `@name` is 1."""
    return next((value for key, value in attributes if key == name and isinstance(value, int)), None)


def without(attributes: Attributes, *names: str) -> Attributes:
    return tuple(entry for entry in attributes if entry[0] not in names)


@dataclass(frozen=True, slots=True, kw_only=True)
class Node:
    attributes: Attributes = ()
    line: int = field(default=0, compare=False)


@dataclass(frozen=True, slots=True)
class Port:
    """`cell.name`, or a port of the enclosing component when `cell` is empty."""

    cell: str
    name: str


@dataclass(frozen=True, slots=True)
class Hole:
    """`group[go]` or `group[done]`."""

    group: str
    name: str


@dataclass(frozen=True, slots=True)
class Constant:
    width: int
    value: int
    radix: str = field(default="d", compare=False)


ONE = Constant(1, 1)
Atom = Port | Hole | Constant
Substitution = Callable[[Atom], Atom]


@dataclass(frozen=True, slots=True)
class Operation:
    """A guard built with `!`, `&`, `|` or a comparison."""

    operator: str
    operands: tuple[Guard, ...]


@dataclass(frozen=True, slots=True)
class Interval:
    """The cycles of a static group in which a guard holds; half-open."""

    start: int
    end: int


Guard = Atom | Operation | Interval


@dataclass(frozen=True, slots=True)
class Assignment(Node):
    target: Port | Hole
    value: Atom
    guard: Guard | None = None

    def reads(self) -> Iterator[Atom]:
        yield self.value
        yield from atoms(self.guard)

    def substitute(self, change: Substitution) -> Assignment:
        """Apply `change` to everything that this assignment reads."""
        guard = None if self.guard is None else substitute(self.guard, change)
        return replace(self, value=change(self.value), guard=guard)


def reads(assignments: Iterable[Assignment]) -> list[Atom]:
    return [atom for assignment in assignments for atom in assignment.reads()]


def atoms(guard: Guard | None) -> Iterator[Atom]:
    if isinstance(guard, Operation):
        for operand in guard.operands:
            yield from atoms(operand)
    elif guard is not None and not isinstance(guard, Interval):
        yield guard


def conjunction(*guards: Guard | None) -> Guard | None:
    """The guard that holds when all of `guards` do; None always holds."""
    parts = tuple(guard for guard in guards if guard is not None and guard != ONE)
    return Operation("&", parts) if len(parts) > 1 else next(iter(parts), None)


def substitute(guard: Guard, change: Substitution) -> Guard:
    if isinstance(guard, Operation):
        return Operation(guard.operator, tuple(substitute(operand, change) for operand in guard.operands))
    return guard if isinstance(guard, Interval) else change(guard)


@dataclass(frozen=True, slots=True)
class Cell(Node):
    name: str
    prototype: str
    arguments: tuple[int | str, ...] = ()  # a floating-point literal stays as it was written
    reference: bool = False


@dataclass(frozen=True, slots=True)
class Group(Node):
    name: str
    assignments: tuple[Assignment, ...]
    comb: bool = False
    latency: int | None = None


@dataclass(frozen=True, slots=True)
class Empty(Node):
    pass


@dataclass(frozen=True, slots=True)
class Enable(Node):
    group: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Timed(Node):
    """A statement that may be written `static` or `static<latency>`."""

    static: bool = False
    latency: int | None = None


@dataclass(frozen=True, slots=True)
class Invoke(Timed):
    cell: str
    references: tuple[tuple[str, str], ...] = ()
    inputs: tuple[tuple[str, Atom], ...] = ()
    outputs: tuple[tuple[str, Atom], ...] = ()
    comb_group: str | None = None


@dataclass(frozen=True, slots=True)
class Block(Timed):
    kind: Literal["seq", "par"]
    body: tuple[Control, ...]


@dataclass(frozen=True, slots=True)
class If(Timed):
    port: Port
    comb_group: str | None
    then: Control
    otherwise: Control = Empty()


@dataclass(frozen=True, slots=True)
class While(Node):
    port: Port
    comb_group: str | None
    body: Control


@dataclass(frozen=True, slots=True)
class Repeat(Timed):
    count: int
    body: Control


Control = Empty | Enable | Invoke | Block | If | While | Repeat


def children(node: Control) -> tuple[Control, ...]:
    match node:
        case Block():
            return node.body
        case If():
            return (node.then, node.otherwise)
        case While() | Repeat():
            return (node.body,)
    return ()


def map_children(node: Control, change: Callable[[Control], Control]) -> Control:
    match node:
        case Block():
            return replace(node, body=tuple(map(change, node.body)))
        case If():
            return replace(node, then=change(node.then), otherwise=change(node.otherwise))
        case While() | Repeat():
            return replace(node, body=change(node.body))
    return node


def walk(node: Control) -> Iterator[Control]:
    """Every statement, in source order, parents first."""
    pending = [node]
    while pending:
        current = pending.pop()
        yield current
        pending.extend(reversed(children(current)))


def group_of(node: Control) -> str | None:
    """The group that a statement names itself: the one it enables, or its `with`."""
    if isinstance(node, Enable):
        return node.group
    return node.comb_group if isinstance(node, Invoke | If | While) else None


def keyword(node: Control) -> str:
    return node.kind if isinstance(node, Block) else type(node).__name__.lower()


def is_static(node: Control) -> bool:
    """Whether the statement is written with `static`."""
    return isinstance(node, Timed) and node.static


def steps(node: Control) -> list[Control]:
    """A statement as a flat list of the steps that it runs one after another."""
    if isinstance(node, Block) and not node.static and (node.kind == "seq" or len(node.body) < 2):
        return [step for child in node.body for step in steps(child)]
    return [] if isinstance(node, Empty) else [node]


def block(kind: Literal["seq", "par"], body: list[Control], static: bool = False, line: int = 0) -> Control:
    """The plainest statement that runs `body`: no block around one statement, none inside its own kind."""
    flat: list[Control] = []
    for node in body:
        if isinstance(node, Block) and (node.kind, node.static, node.attributes) == (kind, static, ()):
            flat.extend(node.body)
        elif not isinstance(node, Empty):
            flat.append(node)
    if len(flat) < 2:
        return flat[0] if flat else Empty()
    return Block(kind, tuple(flat), static=static, line=line)


@dataclass(frozen=True, slots=True)
class PortDefinition(Node):
    name: str
    width: int | str  # or the name of a parameter


@dataclass(frozen=True, slots=True, kw_only=True)
class Signature(Node):
    name: str
    inputs: tuple[PortDefinition, ...] = ()
    outputs: tuple[PortDefinition, ...] = ()
    comb: bool = False
    latency: int | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Primitive(Signature):
    parameters: tuple[str, ...] = ()
    verilog: str | None = None  # the body of an inline primitive


@dataclass(frozen=True, slots=True, kw_only=True)
class Component(Signature):
    cells: tuple[Cell, ...] = ()
    groups: tuple[Group, ...] = ()
    continuous: tuple[Assignment, ...] = ()
    control: Control = Empty()

    @property
    def assignments(self) -> list[Assignment]:
        return [*self.continuous, *(a for group in self.groups for a in group.assignments)]


def go_ports(definition: Signature) -> list[str]:
    return _marked(definition, definition.inputs, "go")


def done_ports(definition: Signature) -> list[str]:
    return _marked(definition, definition.outputs, "done")


def _marked(definition: Signature, ports: tuple[PortDefinition, ...], role: str) -> list[str]:
    marked = [port.name for port in ports if attribute(port.attributes, role)]
    implied = isinstance(definition, Component) and not definition.comb
    return marked or ([role] if implied and not attribute(definition.attributes, "nointerface") else [])


@dataclass(frozen=True, slots=True)
class Extern(Node):
    path: str
    primitives: tuple[Primitive, ...]


@dataclass(frozen=True, slots=True)
class Import(Node):
    path: str


@dataclass(frozen=True, slots=True)
class Program:
    imports: tuple[Import, ...] = ()
    definitions: tuple[Component | Extern | Primitive, ...] = ()
    trailers: tuple[str, ...] = ()  # `metadata` and `sourceinfo` blocks, verbatim
    comments: Mapping[int, tuple[str, ...]] = field(default_factory=dict, compare=False)  # by line described
    # Those of `definitions` that come from the library, as the library has them.
    borrowed: Mapping[str, Component] = field(default_factory=dict, compare=False)

    @property
    def components(self) -> list[Component]:
        return [definition for definition in self.definitions if isinstance(definition, Component)]

    @property
    def primitives(self) -> list[Primitive]:
        inline = [definition for definition in self.definitions if isinstance(definition, Primitive)]
        return inline + [p for d in self.definitions if isinstance(d, Extern) for p in d.primitives]
