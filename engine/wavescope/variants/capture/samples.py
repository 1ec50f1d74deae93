"""The user's examples, as the captured program reads them."""

import contextlib
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, nn

from wavescope.errors import LimitError
from wavescope.kernels.precision import exact_fp32
from wavescope.variants.capture.calls import Call, Convention, as_call
from wavescope.variants.capture.export import trace
from wavescope.variants.capture.lifting.passes import lift
from wavescope.variants.capture.nodes import describe
from wavescope.variants.capture.program import Program
from wavescope.variants.capture.sizes import Binding, Fit, SizeSpace
from wavescope.variants.capture.structure import flatten, repeats
from wavescope.variants.capture.watching.reads import spy
from wavescope.variants.capture.watching.watch import Watch
from wavescope.variants.errors import CaptureError, SearchError
from wavescope.variants.patch import WRAPPERS
from wavescope.variants.plan import PATTERNS

MAX_EXAMPLES = 16
_BF16_SLACK = 0.3

Run = Callable[[list[Tensor]], list[Any]]
"""The program, with some runners, from a call's tensors to its results."""
Episode = Callable[[Run], list[Tensor]]
"""Replays a recorded generation, tokens and all, in a fresh cache. Gives the logits of its calls, as rows."""


@dataclass(frozen=True)
class Sample:
    label: str
    tensors: list[Tensor]
    binding: Binding
    precomputed: list[Any]
    proven: bool

    @property
    def size(self) -> int:
        return sum(tensor.numel() for tensor in self.tensors)


@dataclass(frozen=True)
class Captured:
    model: nn.Module
    convention: Convention
    program: Program
    examples: list[list[Tensor]]
    watch: Watch
    held_out: list[list[Tensor]] = field(default_factory=list)
    """Recorded calls that are not among the examples."""
    episodes: list[Episode] = field(default_factory=list)
    probes: list[list[Tensor]] = field(default_factory=list)
    """The text of each episode as one call, whose first result is the logits at every position."""
    agreed: set[tuple[Any, ...]] = field(default_factory=set)
    """The doubts that a comparison with the model has settled."""

    @property
    def name(self) -> str:
        """The class of the user's module, which `accelerate` captures inside one of its own."""
        kinds = [type(module) for module in self.model.modules()]
        return next(kind for kind in kinds if not kind.__module__.startswith(WRAPPERS)).__name__

    @property
    def device(self) -> torch.device:
        """Where the model computes: not the CPU, if any input or weight is elsewhere."""
        devices = [tensor.device for tensor in (*self.examples[0], *self.program.sources)]
        return next((device for device in devices if device.type != "cpu"), devices[0])

    def label(self, tensors: Sequence[Tensor]) -> str:
        """A stand-in for a model may have its own words for a call."""
        return getattr(self.model, "label_call", shape_label)(tensors)

    @property
    def slack(self) -> float:
        """How far the graph may be from a bf16 model, which rounds after every operator. Otherwise 0."""
        narrow = any(weight.dtype == torch.bfloat16 for weight in self.program.sources)
        return _BF16_SLACK if narrow and self.device.type == "cpu" else 0.0

    def eager(self, tensors: Sequence[Tensor]) -> list[Any]:
        args, kwargs = self.convention.call(tensors)
        return flatten(self.model(*args, **kwargs))[0]

    def sample(self, tensors: list[Tensor]) -> Sample | None:
        """None if the graph cannot serve these sizes."""
        fit, binding = self.program.sizes.bind(tensors)
        if fit is not Fit.NONE:
            with contextlib.suppress(RuntimeError, IndexError):
                return Sample(
                    self.label(tensors),
                    tensors,
                    binding,
                    self.program.precompute(binding)[0],
                    fit is Fit.PROVEN,
                )
        return None

    def misfit(self, tensors: Sequence[Tensor]) -> tuple[str, str]:
        """Why the graph cannot serve these tensors: a reason that holds no size, and the details."""
        for name, tensor, example in zip(self.convention.names, tensors, self.examples[0], strict=True):
            for what in ("dtype", "device", "ndim"):
                if (now := getattr(tensor, what)) != (then := getattr(example, what)):
                    return f"{name}.{what} differs from the captured call's", f"it is {now}, and was {then}"
            if not tensor.numel():
                return f"{name} is empty", ""
        reason = "the model branches on a size, or fixes one, and was captured at other sizes"
        return reason, shape_label(tensors)

    def doubt(self, tensors: Sequence[Tensor], proven: bool, binding: Binding) -> Hashable | None:
        """How the call differs from what tracing saw, if it does. Calls that differ alike share one check.

        Tracing saw contiguous tensors, none of them twice, and no size of 1.
        """
        sizes = () if proven else self.program.sizes.doubt(binding)
        if sizes is None:
            return object()  # equal to no other
        layouts = tuple(index for index, tensor in enumerate(tensors) if not tensor.is_contiguous())
        twice = repeats(tensors) != (self.convention.repeats or tuple(range(len(tensors))))
        return (sizes, layouts, twice and repeats(tensors)) if sizes or layouts or twice else None

    def vouched_for(self, doubt: Hashable | None) -> bool:
        """Where no model is left to ask: whether these sizes have agreed, in any layout."""
        if not isinstance(doubt, tuple):
            return doubt is None
        sizes, _, twice = doubt
        return not (sizes or twice) or any((sizes, twice) == settled[::2] for settled in self.agreed)

    def settle(self, doubt: Hashable | None) -> None:
        if isinstance(doubt, tuple):
            self.agreed.add(doubt)

    def with_ones(self, sample: Sample) -> list[Sample]:
        """The sample with every free size cut to 1, then with only the batch cut."""
        found = []
        for every in (True, False):
            tensors = list(sample.tensors)
            for index, tensor in enumerate(tensors):
                free = [dim for dim in self.program.sizes.free_dims(index) if every or dim == 0]
                tensors[index] = tensor[
                    tuple(slice(1 if dim in free else None) for dim in range(tensor.dim()))
                ].contiguous()
            found.append(self.sample(tensors))
        return [small for small in found if small]


def shape_label(tensors: Sequence[Tensor]) -> str:
    """Such as "1x128" or "1x128, 1x8": one shape if all inputs share it."""
    shapes = ["x".join(map(str, x.shape)) for x in tensors if x.dim()] or ["scalars"]
    return shapes[0] if len(set(shapes)) == 1 else ", ".join(shapes)


def capture(
    model: nn.Module, examples: Sequence[Any], patterns: int = PATTERNS, held_out: Sequence[Any] = ()
) -> Captured:
    convention, flat = read_examples(model, examples)
    spare = [tensors for call in map(as_call, held_out) if (tensors := convention.tensors(call))]
    with torch.no_grad():
        traced = trace(model, convention, flat, patterns)
        lift(traced)
        describe(traced.graph)
        program = Program(traced)
    tensors = smallest_served(program.sizes, flat)
    try:
        watch = watch_call(model, convention, tensors)[1]
    except Exception as error:  # the user's code
        raise SearchError(
            f"The model itself fails on the example of shape {shape_label(tensors)}: {error}"
        ) from error
    watch.begin(watch.paths_of(program.sources), program.sources, program.read_weights)
    return Captured(model, convention, program, flat, watch, spare)


def smallest_served(sizes: SizeSpace, examples: list[list[Tensor]]) -> list[Tensor]:
    served = [tensors for tensors in examples if sizes.bind(tensors)[0] is not Fit.NONE]
    return min(served, key=lambda tensors: sum(tensor.numel() for tensor in tensors))


def watch_call(model: nn.Module, convention: Convention, tensors: list[Tensor]) -> tuple[Any, Watch]:
    """The model's result, and a watch on all that it read for that."""
    args, kwargs = convention.call(tensors)
    with torch.no_grad(), exact_fp32():
        result, reads = spy(lambda: model(*args, **kwargs))
    return result, Watch(model, convention.objects, reads)


def read_examples(model: nn.Module, examples: Sequence[Any]) -> tuple[Convention, list[list[Tensor]]]:
    if not isinstance(model, nn.Module):
        raise SearchError(f"The model must be a torch.nn.Module, not {type(model).__name__}.")
    if not isinstance(examples, list | tuple) or not examples:
        raise SearchError("Give a list of examples, each a tuple of arguments: [(x_small,), (x_large,)].")
    if len(examples) > MAX_EXAMPLES:
        raise LimitError(
            f"A search takes up to {MAX_EXAMPLES} examples, not {len(examples)}. Four or five are plenty."
        )
    calls: list[Call] = [as_call(example) for example in examples]
    convention = Convention.of(model.forward, calls[0])
    flat = []
    for number, call in enumerate(calls, start=1):
        tensors = convention.tensors(call)
        if tensors is None:
            raise SearchError(
                f"Example {number} differs from the first in more than its tensors: "
                f"{convention.difference(call)[0]}. Pass the same arguments in each."
            )
        detached = {id(tensor): tensor.detach() for tensor in tensors}
        flat.append([detached[id(tensor)] for tensor in tensors])
    if not convention.names:
        raise CaptureError("The examples hold no tensor.")
    if not _minds_repeats(model, convention, flat[0]):
        return convention, flat
    convention = replace(convention, repeats=repeats(flat[0]))
    return convention, [tensors for tensors in flat if repeats(tensors) == convention.repeats]


def _minds_repeats(model: nn.Module, convention: Convention, tensors: list[Tensor]) -> bool:
    """Whether the example passes a tensor twice, and the model's result would differ for a copy of it."""
    if len(set(repeats(tensors))) == len(tensors) or model.training:
        return False
    calls = [convention.call(tensors), convention.call([tensor.clone() for tensor in tensors])]
    try:
        with torch.no_grad():
            same, apart = (flatten(model(*args, **kwargs))[0] for args, kwargs in calls)
        torch.testing.assert_close(apart, same, rtol=1e-4, atol=1e-5, equal_nan=True)
    except Exception:  # the user's code, or the comparison
        return True
    return False
