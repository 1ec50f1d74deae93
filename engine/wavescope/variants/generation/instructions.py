"""A program as one list of instructions. Nothing is precomputed for a shape, since a step's is always new."""

import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import fx
from torch.fx.node import map_aggregate

from wavescope.variants.adapters.aten import name
from wavescope.variants.adapters.symbolic_shapes import expression
from wavescope.variants.capture import effects
from wavescope.variants.capture.effects import Stage
from wavescope.variants.capture.nodes import aten, value
from wavescope.variants.capture.program import Program, for_any_layout
from wavescope.variants.capture.sizes import evaluate
from wavescope.variants.runtime.operators.attention import fill

BINDING, RUNNERS, FIRST_INPUT = range(3)
"""The slots that a call fills."""
Values = list[Any] | dict[int, Any]


class Slot(int):
    """An argument that is read from the list of values."""


@dataclass(eq=False)
class Instruction:
    function: Callable[..., Any]
    args: Sequence[Any]
    kwargs: dict[str, Any]
    result: int
    pure: bool = True  # if not, it runs at every call, and in its turn among those like it
    ahead: bool = False  # whether it depends on sizes alone
    site: int | None = None

    def __post_init__(self) -> None:
        leaves: list[Any] = []
        map_aggregate((self.args, self.kwargs), leaves.append)
        self.operands = [leaf for leaf in leaves if type(leaf) is Slot]
        self._args = list(map(_reader, self.args))
        self._kwargs = {key: _reader(given) for key, given in self.kwargs.items()}

    def __call__(self, values: Values) -> None:
        kwargs = {key: read(values) for key, read in self._kwargs.items()}
        values[self.result] = self.function(*[read(values) for read in self._args], **kwargs)


def _reader(argument: Any) -> Callable[[Values], Any]:
    if type(argument) is Slot:
        return operator.itemgetter(argument)
    if isinstance(argument, list | tuple):
        readers = list(map(_reader, argument))
        return lambda values: [read(values) for read in readers]
    return lambda _: argument


class Listing:
    """With `filled`, what only fills the cache of cross-attention is left out."""

    def __init__(self, program: Program, first_rooms: int, filled: bool) -> None:
        self.values: list[Any] = [None] * (FIRST_INPUT + len(program.inputs))
        self.constants: set[int] = set()
        self.sizes: dict[int, Any] = {}  # the expression of each slot that holds a size
        self.rooms: dict[int, tuple[int, int]] = {}  # each room's input, and its place there
        self._program, self._first_rooms, self._filled = program, FIRST_INPUT + first_rooms, filled
        self._slots: dict[fx.Node, Slot] = {}
        self._written: list[Instruction] = []
        self._volatile = effects.volatile(program.call_graph)
        symbols = set(program.sizes.places)
        for node in program.graph.nodes:
            if program.stages[node] is Stage.SHAPE and effects.is_size(node, symbols):
                self._add(node, partial(evaluate, expression(value(node))), [Slot(BINDING)])
                self.sizes[self._slots[node]] = expression(value(node))
            elif program.stages[node] is Stage.SHAPE:
                self._call(node, for_any_layout(node, False), ahead=True)
        tensors, precomputed, _ = program.call_graph.find_nodes(op="placeholder")
        for node in program.call_graph.nodes:
            if node.target is operator.getitem and node.args[0] is tensors:
                self._slots[node] = Slot(FIRST_INPUT + node.args[1])
            elif node.target is operator.getitem and node.args[0] is precomputed:
                self._slots[node] = self._slot(program.precomputed[node.args[1]])
            elif node.op == "output":
                self._add(node, list, [fx.map_arg(node.args[0], self._slot)], pure=False)
            elif node.op != "placeholder":
                self._at_each_call(node)
        self.instructions = _alive(self._written)
        self.result = self.instructions[-1].result
        last_readers = {slot: reader for reader in self.instructions for slot in reader.operands}
        self._spent: dict[Instruction, list[int]] = {reader: [] for reader in self.instructions}
        for slot, reader in last_readers.items():
            self._spent[reader].append(slot)

    def run(self, given: Sequence[Any]) -> list[Any]:
        """`given` are the binding, the runners and the inputs."""
        values = [*given, *self.values[len(given) :]]
        for instruction, spent in self._spent.items():
            instruction(values)
            for slot in spent:
                values[slot] = None
        return values[self.result]  # type: ignore[no-any-return]

    def _at_each_call(self, node: fx.Node) -> None:
        args: Any = node.args
        if node.target == "__call__":
            site = args[0].args[1]
            self._add(node, partial(_run_site, site), [Slot(RUNNERS), *map(self._slot, args[1:])], site=site)
        elif node.op == "call_method":
            self._add(node, operator.methodcaller(str(node.target)), [self._slot(args[0])])
        elif node.target is fill and self._filled:
            self._slots[node] = self._slot(args[0])
        elif node.target is aten.select.int and self._first_rooms <= self._slot(args[0]) < self._inputs_end:
            self._add(node, operator.getitem, [self._slot(args[0]), args[2]])
            self.rooms[self._slots[node]] = self._slot(args[0]), args[2]
        elif not (args and getattr(args[0], "op", None) == "placeholder"):  # a runner is fetched by its site
            self._call(node, node.target)

    @property
    def _inputs_end(self) -> int:
        return FIRST_INPUT + len(self._program.inputs)

    def _call(self, node: fx.Node, function: Any, ahead: bool = False) -> None:
        args, kwargs = fx.map_arg((node.args, node.kwargs), self._slot)
        pure = effects.pure(node) and "assert" not in name(node) and node not in self._volatile
        self._add(node, function, args, dict(kwargs), pure=pure, ahead=ahead)

    def _add(self, node: fx.Node, function: Any, args: Any, kwargs: Any = None, **flags: Any) -> None:
        self._slots[node] = Slot(len(self.values))
        self.values.append(None)
        self._written.append(Instruction(function, args, kwargs or {}, self._slots[node], **flags))

    def _slot(self, node: fx.Node) -> Slot:
        if node not in self._slots:
            self._slots[node] = Slot(len(self.values))
            self.constants.add(len(self.values))
            self.values.append(self._program.constants[node])
        return self._slots[node]


def _run_site(site: int, runners: Sequence[Callable[..., Any]], *inputs: Any) -> Any:
    return runners[site](*inputs)


def _alive(instructions: Iterable[Instruction]) -> list[Instruction]:
    needed: set[int] = set()
    kept = []
    for instruction in reversed(list(instructions)):
        if instruction.result in needed or not instruction.pure:
            needed.update(instruction.operands)
            kept.append(instruction)
    return kept[::-1]
