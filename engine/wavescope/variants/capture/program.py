"""A captured model as three stages: once for the weights, once for each shape, and at each call."""

import operator
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx

from wavescope.kernels.precision import exact_fp32
from wavescope.variants.adapters.aten import name
from wavescope.variants.capture import effects
from wavescope.variants.capture.effects import Stage
from wavescope.variants.capture.export import Trace
from wavescope.variants.capture.nodes import aten, is_tensor, value
from wavescope.variants.capture.partition import Site, cut
from wavescope.variants.capture.sizes import Binding, evaluate
from wavescope.variants.graph import Graph

Runner = Callable[..., Tensor]
_PRODUCTS = ("mm", "matmul", "linear", "conv", "einsum", "dot", "attention", "lstm", "gru", "rnn")


@dataclass(frozen=True)
class SiteClass:
    """Subgraphs that differ only in the values of their weights."""

    graph: Graph
    sites: list[int]
    input_dims: list[tuple[Any, ...]]
    dtype: torch.dtype
    device: torch.device


class Program:
    """`run(tensors, precomputed, runners)` is the model, given a runner for each site. `traced` is lifted."""

    def __init__(self, traced: Trace) -> None:
        self.sizes = traced.sizes
        self.results = traced.results
        self.patterns = traced.patterns
        self.traced = traced
        self.graph, self.inputs = traced.graph, traced.inputs
        self.stages = effects.stages(traced.graph, set(traced.weights), set(traced.sizes.places))
        self.sites = cut(traced.graph, self.stages)
        self.classes = _classes(self.sites)
        self.precomputed: list[fx.Node] = []
        self.call_graph = self._call_stage()
        self.run: Callable[[Sequence[Tensor], Sequence[Any], Sequence[Runner]], list[Any]]
        self.run = fx.GraphModule(torch.nn.Module(), self.call_graph).forward
        self._own = [node for node in self.precomputed if self.stages[effects.base(node)] is Stage.SHAPE]
        self._steps = {stage: self._steps_of(stage) for stage in (Stage.WEIGHTS, Stage.SHAPE)}
        self._multiplies = {
            stage: any(word in name(node) for node, _ in steps for word in _PRODUCTS)
            for stage, steps in self._steps.items()
        }
        self.read_weights([weight for weight in traced.weights.values() if isinstance(weight, Tensor)])

    def read_weights(self, sources: list[Tensor]) -> None:
        """`sources` stand for the trace's own tensors, in their order."""
        supply, weights = iter(sources), self.traced.weights
        weights |= {node: next(supply) for node, old in weights.items() if isinstance(old, Tensor)}
        constants = {node: x.detach() if isinstance(x, Tensor) else x for node, x in weights.items()}
        self._compute(Stage.WEIGHTS, constants, {})
        self.sources, self.constants = sources, constants

    def weights(self, site: int) -> list[Tensor]:
        return [self.constants[node] for node in self.sites[site].weights]

    def precompute(self, binding: Binding) -> tuple[list[Any], int]:
        """What every call at these sizes needs, such as masks and positions, and the bytes that it takes."""
        values = dict(self.constants)
        self._compute(Stage.SHAPE, values, binding)
        own = map(values.get, self._own)
        size_bytes = sum(x.untyped_storage().nbytes() for x in own if isinstance(x, Tensor))
        return [values[node] for node in self.precomputed], size_bytes

    def _steps_of(self, stage: Stage) -> list[tuple[fx.Node, Any]]:
        """Each node to compute at that stage with its function, or with None if it reads a size."""
        symbols = set(self.sizes.places)
        return [
            (node, None if effects.is_size(node, symbols) else for_any_layout(node, False))
            for node in self.graph.nodes
            if self.stages[node] is stage and node not in self.traced.weights
        ]

    def _compute(self, stage: Stage, values: dict[fx.Node, Any], binding: Binding) -> None:
        # It is computed once, so speed is no reason for TF32. Switching that off takes longer than a mask.
        with torch.no_grad(), exact_fp32() if self._multiplies[stage] else nullcontext():
            for node, function in self._steps[stage]:
                if function is None:
                    values[node] = evaluate(value(node), binding)
                else:
                    args, kwargs = fx.map_arg((node.args, node.kwargs), values.__getitem__)
                    values[node] = function(*args, **kwargs)

    def _call_stage(self) -> fx.Graph:
        graph = fx.Graph()
        tensors, precomputed, runners = (
            graph.placeholder(text) for text in ("tensors", "precomputed", "runners")
        )
        made = {
            node: graph.call_function(operator.getitem, (tensors, i))
            for i, node in enumerate(self.traced.inputs)
        }
        volatile = effects.volatile(self.graph)

        def fetch(node: fx.Node) -> fx.Node:
            if node not in made:
                made[node] = graph.call_function(operator.getitem, (precomputed, len(self.precomputed)))
                self.precomputed.append(node)
            return made[node]

        def fetch_as_traced(node: fx.Node) -> fx.Node:
            # A variant may hand back another memory layout, which these readers would notice.
            restore = node not in volatile and is_tensor(node) and value(node).contiguous
            return graph.call_method("contiguous", (fetch(node),)) if restore else fetch(node)

        def fetch_result(node: fx.Node) -> fx.Node:
            kept = is_tensor(node) and self.stages[effects.base(node)] is not Stage.CALL
            return graph.call_method("clone", (fetch_as_traced(node),)) if kept else fetch_as_traced(node)

        roots = {site.root: (index, site) for index, site in enumerate(self.sites)}
        inside = frozenset[fx.Node]().union(*(site.members for site in self.sites))
        for node in self.graph.nodes:
            if node in roots:
                runner = graph.call_function(operator.getitem, (runners, roots[node][0]))
                made[node] = graph.call_method("__call__", (runner, *map(fetch, roots[node][1].inputs)))
            elif node.op == "output":
                graph.output(fx.map_arg(node.args[0], fetch_result))
            elif node.op == "call_function" and node not in inside and self.stages[node] is Stage.CALL:
                strict = node in volatile or _reads_strides(node)
                args, kwargs = fx.map_arg((node.args, node.kwargs), fetch_as_traced if strict else fetch)
                made[node] = graph.call_function(for_any_layout(node, node in volatile), args, kwargs)
        return graph


def _reads_strides(node: fx.Node) -> bool:
    return "strid" in name(node) or name(node).startswith("view_as_") or not effects.pure(node)


def for_any_layout(node: fx.Node, is_volatile: bool) -> Any:
    """The node's function, with views swapped for reshapes, which take any memory layout."""
    swaps: dict[Any, Any] = {
        aten.view.default: aten.reshape.default,
        aten._unsafe_view.default: aten.reshape.default,
        aten.view_as.default: aten.reshape_as.default,
    }
    return node.target if is_volatile else swaps.get(node.target, node.target)


def _classes(sites: list[Site]) -> list[SiteClass]:
    classes: dict[Any, SiteClass] = {}
    for index, site in enumerate(sites):
        fake = value(site.root)
        key = (site.graph.root, tuple(site.input_dims), fake.dtype, fake.device)
        classes.setdefault(
            key, SiteClass(site.graph, [], site.input_dims, fake.dtype, fake.device)
        ).sites.append(index)
    # Look-ups come last, so that the numbers in `choices` and in pins are the same under all patterns.
    return sorted(classes.values(), key=lambda group: bool(group.graph.find("embedding")))
