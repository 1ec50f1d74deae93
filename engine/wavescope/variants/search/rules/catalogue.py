"""Every rule, and the moves that they offer on a graph."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from wavescope.variants.graph import Graph, Node, label
from wavescope.variants.search.rules import (
    convolution,
    cross_attention,
    epilogue,
    folding,
    kernels,
    low_rank,
    projections,
    rotation,
)
from wavescope.variants.search.rules.rule import Rule, Target

RULES = (
    projections.MERGE,
    projections.SPLIT,
    low_rank.CHAIN,
    low_rank.ADAPTER,
    cross_attention.RULE,
    kernels.SWAPPED,
    kernels.EXPLICIT_ATTENTION,
    kernels.FUSED_ATTENTION,
    kernels.TRITON_ATTENTION,
    folding.BATCH_NORM,
    folding.NORM,
    folding.SCALE,
    folding.BIAS,
    kernels.CHANNELS_LAST,
    convolution.AS_GEMM,
    convolution.WINOGRAD_2,
    convolution.WINOGRAD_4,
    epilogue.ACTIVATION,
    epilogue.RESIDUAL,
    kernels.VENDOR,
    kernels.ONEDNN,
    kernels.PACKED,
    kernels.TUNED,
    *kernels.TRITON_GEMMS,
    kernels.ROWWISE,
    rotation.RULE,
)


@dataclass(frozen=True, slots=True)
class Move:
    """One rule at one place."""

    rule: Rule
    place: str
    changes: dict[Node, Node]
    replaces: str | None
    """The kernel or the precision that the move takes away, if it chooses one."""

    @property
    def name(self) -> str:
        return f"{self.rule.name} at {self.place}"


def moves(graph: Graph, target: Target, rules: Sequence[Rule] = RULES) -> list[Move]:
    found: dict[str, Move] = {}
    for rule in rules:
        for node, changes in rule.matches(graph, target):
            move = Move(rule, label(node), changes, _replaced_kernel(node, changes))
            # The parts of a split projection read the same weight, and need telling apart.
            while move.name in found:
                move = replace(move, place=move.place + "'")
            found[move.name] = move
    return list(found.values())


def replay(
    graph: Graph, names: Sequence[str], target: Target, rules: Sequence[Rule] = RULES
) -> tuple[Graph, tuple[str, ...]]:
    """The graph after each of the named moves that it offers in turn, and the names of those."""
    made = []
    for name in names:
        its_rule = [rule for rule in rules if rule.name == split_move(name)[0]]
        for move in moves(graph, target, its_rule):
            if move.name == name:
                graph = graph.replace(move.changes)
                made.append(name)
    return graph, tuple(made)


def split_move(name: str) -> tuple[str, str]:
    """The rule and the place in a `Move.name`, which is how plans and runs store a move."""
    return name.partition(" at ")[::2]


def _replaced_kernel(node: Node, changes: dict[Node, Node]) -> str | None:
    after = changes.get(node)
    return str(node.params.get("precision", node["kernel"])) if after and after.args == node.args else None


def reachable(graph: Graph, target: Target) -> list[Graph]:
    """Every variant of the graph, by enumeration: the truth that the tree search is judged against."""
    found = [graph]
    seen = {graph.root.structure}
    for current in found:
        for rewritten in (current.replace(move.changes) for move in moves(current, target)):
            if rewritten.root.structure not in seen:
                seen.add(rewritten.root.structure)
                found.append(rewritten)
    return found
