"""Trace a model once, with symbolic sizes."""

import functools
import traceback
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import sympy
import torch
from torch import Tensor, fx, nn
from torch.fx import config as fx_config
from torch.overrides import TorchFunctionMode

from wavescope.variants.adapters.aten import pytree
from wavescope.variants.adapters.symbolic_shapes import (
    DATA_DEPENDENT_ERRORS,
    REMAINDERS,
    expression,
    questions_asked,
    quiet_failures,
)
from wavescope.variants.capture.calls import Convention
from wavescope.variants.capture.lifting.widening import widen
from wavescope.variants.capture.nodes import value
from wavescope.variants.capture.padding import zeroed_padding
from wavescope.variants.capture.simplify import simplify
from wavescope.variants.capture.sizes import Fit, SizeSpace
from wavescope.variants.capture.structure import flatten, was_changed
from wavescope.variants.errors import CaptureError

_PLAIN = (Tensor, torch.SymInt, int, float, bool, str, type(None))
_MAX_TERMS = 40  # in one symbolic size that takes a remainder; PyTorch simplifies others quickly


@dataclass(frozen=True)
class Trace:
    graph: fx.Graph
    inputs: list[fx.Node]
    weights: dict[fx.Node, Any]  # parameters, buffers, constants, and the bodies of control flow
    sizes: SizeSpace
    results: pytree.TreeSpec
    patterns: int


class _SizeExplosionError(Exception):
    """A symbolic size has grown so intricate that tracing would take hours."""


class _SizeWatch(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        for size in result.shape if isinstance(result, Tensor) else ():
            if isinstance(size, torch.SymInt) and _terms(expression(size)) > _MAX_TERMS:
                raise _SizeExplosionError
        return result


@functools.lru_cache(maxsize=256)
def _terms(size: Any) -> int:
    terms = list(sympy.preorder_traversal(size))
    return len(terms) if any(isinstance(term, (sympy.Mod, *REMAINDERS)) for term in terms) else 0


class _Flat(nn.Module):
    """The model as a function from a list of tensors to a list of values."""

    def __init__(
        self, model: nn.Module, convention: Convention, specs: list[pytree.TreeSpec], patterns: int
    ) -> None:
        super().__init__()
        self.model = model
        self.patterns = patterns
        # Closures, since export undoes changes to a module's attributes.
        self.rebuild = convention.call
        self.report = specs.append

    def forward(self, tensors: list[Tensor]) -> list[Any]:
        args, kwargs = self.rebuild(tensors)
        with ExitStack() as helpers:
            for helper in (zeroed_padding(self.model), _SizeWatch()) if self.patterns > 1 else ():
                helpers.enter_context(helper)
            before = flatten((args, kwargs))
            leaves, spec = flatten(self.model(*args, **kwargs))
        if was_changed((args, kwargs), before):
            raise CaptureError(
                "The model changes a dict, list or object among its arguments, which a graph cannot do. "
                "wavescope.accelerate serves the modules inside such a model."
            )
        for leaf in leaves:
            if not isinstance(leaf, _PLAIN):
                raise CaptureError(
                    f"The model's result holds a {type(leaf).__name__}, which a graph cannot return. Return "
                    "tensors, tuples, dicts or dataclasses. For a key-value cache, use wavescope.accelerate."
                )
        self.report(spec)
        return leaves


def trace(
    model: nn.Module, convention: Convention, examples: Sequence[Sequence[Tensor]], patterns: int
) -> Trace:
    failure: Exception | None = None
    for tensors in _candidates(examples):
        try:
            with _no_stack_traces():
                traced = _export_freely(model, convention, tensors, patterns)
        except CaptureError:
            raise
        except Exception as error:  # tracing runs the user's code, which can raise anything
            failure = error
            continue
        if any(traced.sizes.bind(example)[0] is not Fit.NONE for example in examples):
            if patterns > 2:
                widen(traced.graph)
            try:
                simplify(traced.graph)
            except CaptureError:
                simplify(_export_freely(model, convention, tensors, patterns).graph)  # to name the line
                raise
            return traced
    if failure is None:
        raise CaptureError(
            "The captured graph serves none of the examples. Are their tensors empty or sparse?"
        )
    raise CaptureError(_explain(failure)) from failure


@contextmanager
def _no_stack_traces() -> Iterator[None]:
    """Noting each node's source line takes a fifth of a trace's time."""
    before, fx_config.do_not_emit_stack_traces = fx_config.do_not_emit_stack_traces, True
    try:
        yield
    finally:
        fx_config.do_not_emit_stack_traces = before


def _candidates(examples: Sequence[Sequence[Tensor]]) -> Iterator[list[Tensor]]:
    """Inputs to trace with, the most general first: a size of 1 would be traced as a constant."""
    by_size = sorted(examples, key=lambda tensors: sum(tensor.numel() for tensor in tensors))
    middle_first = by_size[len(by_size) // 2 :] + by_size[: len(by_size) // 2]
    chosen = min(middle_first, key=lambda tensors: sum(tensor.shape.count(1) for tensor in tensors))
    tried = []
    for widen_batch, widen_varying in ((True, True), (False, True), (False, False)):
        tensors = []
        for index, tensor in enumerate(chosen):
            peers = [other[index].shape for other in examples if other[index].dim() == tensor.dim()]
            varies = [widen_varying and len(set(sizes)) > 1 for sizes in zip(*peers, strict=True)]
            repeats = [
                2 if size == 1 and (varies[dim] or (widen_batch and dim == 0)) else 1
                for dim, size in enumerate(tensor.shape)
            ]
            tensors.append(tensor.detach().repeat(repeats))
        if (shapes := [tensor.shape for tensor in tensors]) not in tried:
            tried.append(shapes)
            yield tensors


def _export_freely(model: nn.Module, convention: Convention, tensors: list[Tensor], patterns: int) -> Trace:
    """With every size free or, if nested paddings to a window make that hopeless, with the batch alone."""
    try:
        return _export(model, convention, tensors, patterns, None)
    except _SizeExplosionError:
        return _export(model, convention, tensors, patterns, 1)


def _export(
    model: nn.Module, convention: Convention, tensors: list[Tensor], patterns: int, free_dims: int | None
) -> Trace:
    specs: list[pytree.TreeSpec] = []
    free = [
        {dim: torch.export.Dim.AUTO for dim, size in enumerate(tensor.shape[:free_dims]) if size > 1}
        for tensor in tensors
    ]
    with torch.no_grad(), quiet_failures(), questions_asked() as questions:
        program = torch.export.export(
            _Flat(model, convention, specs, patterns), (tensors,), dynamic_shapes=(free,), strict=False
        )
    stored = {**program.state_dict, **program.constants}
    graph = program.graph
    inputs, weights = [], {}
    for node, spec in zip(
        graph.find_nodes(op="placeholder"), program.graph_signature.input_specs, strict=True
    ):
        if spec.target is None:
            inputs.append(node)
        else:
            weights[node] = stored[spec.target]
    for node in graph.find_nodes(op="get_attr"):
        weights[node] = getattr(program.graph_module, node.target)
    sizes = SizeSpace.of([value(node) for node in inputs], questions)
    return Trace(graph, inputs, weights, sizes, specs[-1], patterns)


def _explain(error: Exception) -> str:
    """Name the innermost line that belongs to the model."""
    foreign = (Path(torch.__file__).parent, Path(__file__).parent)
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith("<") and not any(map(Path(frame.filename).is_relative_to, foreign))
    ]
    where = f" at {frames[-1].filename}, line {frames[-1].lineno} (`{frames[-1].line}`)" if frames else ""
    reason = (str(error).strip().splitlines() or [""])[0][:300]
    if isinstance(error, DATA_DEPENDENT_ERRORS):
        reason = "the code branches on the values in a tensor. Use torch.where or torch.cond there"
    return (
        f"The model cannot be captured{where}: {reason.rstrip('.')}. You can also optimise the parts around "
        'that line, or use torch.compile(model, backend="wavescope"), which splits the model there.'
    )
