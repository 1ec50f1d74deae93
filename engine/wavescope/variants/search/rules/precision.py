"""Rules that round a layer's weights and activations. Only a search with an error bound has them."""

from collections.abc import Iterator

from wavescope.kernels.cpu.codegen import jit
from wavescope.kernels.cpu.elements import NAMES
from wavescope.kernels.cpu.packing import MAX_INTEGER_DEPTH
from wavescope.variants import mix
from wavescope.variants.constants import narrowed
from wavescope.variants.graph import Graph, Node
from wavescope.variants.search.rules.rule import Match, Rule, Target

# With each one's prior gain. int16 multiplies as fast as bf16 on x86, and rounds some ten times finer.
_LADDER = {
    "int16-int16": 0.3,
    "bf16-bf16": 0.3,
    "int8g32-int16": 0.35,
    "int8g64-int16": 0.35,
    "int8-int16": 0.4,
    "int8g32-int8": 0.4,
    "int8g64-int8": 0.45,
    "int8-int8": 0.5,
}


def rounding_rules(tables: bool) -> list[Rule]:
    """With `tables`, embeddings are rounded too. That saves no time, only memory."""
    return [_rule(name, tables) for name in _LADDER]


def _suits(layer: Node, name: str) -> bool:
    """bf16 needs its own instruction. Beside one for int16, it pays only for weights that are bf16."""
    if name != "bf16-bf16":
        return mix.depth(layer) <= MAX_INTEGER_DEPTH
    dots = set(jit.host().vectors.dots)
    return bool(dots & {"vdpbf16ps", "bfdot"}) and ("vpdpbusd" not in dots or bool(narrowed(layer.arg(1))))


def _rule(name: str, tables: bool) -> Rule:
    def matches(graph: Graph, target: Target) -> Iterator[Match]:
        for layer in mix.layers(graph) if target.own_cpu else ():
            fits = _suits(layer, name) and (tables or layer.op != "embedding")
            if fits and (rounded := mix.at_precision(layer, name)) != layer:
                yield layer, {layer: rounded}

    precision = NAMES[name]
    summary = f"Our packed GEMM, on {precision.storage} weights and {precision.activations} activations."
    return Rule(f"round_to_{name}", summary, matches, _LADDER[name])
