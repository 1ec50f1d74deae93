"""Subgraphs as immutable expressions, compared by content."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property
from typing import Any


def fingerprint(*parts: object) -> str:
    return hashlib.blake2b(repr(parts).encode(), digest_size=10).hexdigest()


class Node:
    """An operator and its operands. A node with a `shape` is a constant: it depends on weights alone.

    `digest` names the exact expression. `structure` names the work done at each call, and so ignores
    the order in which weights were folded: graphs of one structure are one variant.
    """

    __slots__ = ("args", "digest", "leaves", "op", "params", "shape", "structure")

    def __init__(
        self, op: str, *args: Node | None, shape: tuple[int, ...] | None = None, **params: Any
    ) -> None:
        self.op = op
        self.args = args
        self.shape = shape
        self.params = dict(sorted(params.items()))
        self.digest: str = fingerprint(op, [arg and arg.digest for arg in args], shape, self.params)
        own = {params["index"]} if op == "weight" else set()
        self.leaves: frozenset[int] = frozenset(own.union(*(a.leaves for a in args if a and a.constant)))
        self.structure: str = (
            fingerprint(op == "weight", shape, sorted(self.leaves))
            if self.constant
            else fingerprint(op, [arg and arg.structure for arg in args], self.params)
        )

    @property
    def constant(self) -> bool:
        return self.shape is not None

    @property
    def dims(self) -> tuple[int, ...]:
        assert self.shape is not None
        return self.shape

    def arg(self, index: int) -> Node:
        """An operand that is not optional."""
        operand = self.args[index]
        assert operand is not None
        return operand

    def copy_with(self, *args: Node | None, **params: Any) -> Node:
        """A copy with these parameters changed, and with these operands if any are given."""
        return Node(self.op, *(args or self.args), shape=self.shape, **(self.params | params))

    def __getitem__(self, name: str) -> Any:
        return self.params[name]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Node) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __repr__(self) -> str:
        return f"{self.op}({', '.join(map(repr, self.args))}; {self.params})"


def walk(root: Node, constants: bool = False) -> list[Node]:
    """Every node once, operands first."""
    order: dict[Node, None] = {}

    def visit(node: Node | None) -> None:
        if node and node not in order and (constants or not node.constant):
            for arg in node.args:
                visit(arg)
            order[node] = None

    visit(root)
    return list(order)


class Graph:
    """A subgraph with one result."""

    def __init__(self, root: Node) -> None:
        self.root = root

    @cached_property
    def nodes(self) -> list[Node]:
        return walk(self.root)

    @cached_property
    def users(self) -> dict[Node, list[Node]]:
        users = defaultdict(list)
        for node in self.nodes:
            for arg in filter(None, node.args):
                users[arg].append(node)
        return users

    def find(self, *ops: str) -> list[Node]:
        return [node for node in self.nodes if node.op in ops]

    def single_use(self, node: Node) -> bool:
        """Whether the node's value is used just once."""
        return len(self.users[node]) == 1

    def replace(self, changes: Mapping[Node, Node]) -> Graph:
        """The graph with some nodes swapped. No replacement may depend on another changed node."""
        rebuilt = dict(changes)
        for node in self.nodes:
            if node not in rebuilt and any(arg in rebuilt for arg in node.args):
                rebuilt[node] = node.copy_with(*(arg and rebuilt.get(arg, arg) for arg in node.args))
        return Graph(rebuilt.get(self.root, self.root))


def label(node: Node) -> str:
    """A name that survives most rewrites: the operator, and the first weight that it reads."""
    while node.op in ("activation", "columns", "scale"):
        node = node.arg(0)
    weight = next((arg for arg in node.args if arg and arg.constant), None)
    return f"{node.op} w{min(weight.leaves)}" if weight else node.op
