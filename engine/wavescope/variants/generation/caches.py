"""Room for new tokens in a Transformers `DynamicCache`, so that appending copies nothing.

The keys and values of like layers lie in one buffer, [tensors, batch, heads, capacity, width], and the
cache's own tensors are views of it. A cache that holds anything else, as after beam search has reordered it,
is copied into a new buffer. So rows that a view has shown are never written again, whoever still holds it.
"""

import copy
import math
import operator
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from wavescope.kernels.cpu.launching import on_huge_pages
from wavescope.variants.generation.arguments import Arguments, encoded, ones
from wavescope.variants.runtime.fallback import OtherKind, Unserved

_SPARE_TOKENS = 256  # at least; a long cache grows by half
FIELDS = ("keys", "values")

Rooms = Tensor | list[Tensor]
"""`rooms[i]` is [batch, heads, tokens, width]. The last tokens are the call's own, yet to be written."""


class Group(NamedTuple):
    """Tensors of a cache that always have one shape."""

    cross: bool  # of the encoder's output: filled by the first call, and only read after that
    window: int  # of sliding attention, or 0
    heads: int
    width: int
    members: tuple[tuple[int, str], ...]  # each one's layer, and "keys" or "values"

    def stored(self, past: int) -> int:
        """How many of the tokens so far are kept."""
        return min(past, self.window - 1) if self.window else past


@dataclass(frozen=True)
class Layout:
    groups: tuple[Group, ...]
    windows: tuple[tuple[int, int], ...]  # each sliding layer, and its window
    paired: bool  # whether the cache is an EncoderDecoderCache
    dtype: torch.dtype  # the model's

    @staticmethod
    def of(cache: Any) -> "Layout":
        """From a cache that the model has filled."""
        members: dict[tuple[bool, int, int, int], list[tuple[int, str]]] = {}
        for cross, part in enumerate(parts(cache)):
            for index, layer in enumerate(part.layers):
                for name in FIELDS if layer.get_seq_length() else ():
                    if (tensor := getattr(layer, name)).dim() != 4:
                        raise Unserved("the cache's tensors are not [batch, heads, tokens, width]")
                    shape = (bool(cross), _window(layer), tensor.shape[1], tensor.shape[3])
                    members.setdefault(shape, []).append((index, name))
        if not members:
            raise Unserved("the model writes nothing to its cache")
        groups = tuple(Group(*shape, tuple(found)) for shape, found in members.items())
        return Layout(groups, *describe(cache), tensor.dtype)

    def held_as(self, device: torch.device) -> torch.dtype:
        """Our CPU kernels compute in fp32, whatever the weights are stored in."""
        return torch.float32 if self.dtype is torch.bfloat16 and device.type == "cpu" else self.dtype

    @property
    def forgets(self) -> bool:
        """Whether no tensor of the cache is as long as the text."""
        return all(group.cross or group.window for group in self.groups)


def parts(cache: Any) -> list[Any]:
    """The cache of self-attention, then that of cross-attention if there is one."""
    paired = hasattr(cache, "cross_attention_cache")
    return [cache.self_attention_cache, cache.cross_attention_cache] if paired else [cache]


def describe(cache: Any) -> tuple[tuple[tuple[int, int], ...], bool]:
    """`Layout.windows` and `paired`. Raises for a cache that does more than append."""
    from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

    for part in parts(cache):
        if type(part) is not DynamicCache or part.offloading:
            raise Unserved(f"the cache is {'offloaded' if part.offloading else f'a {type(part).__name__}'}")
        for layer in part.layers:
            if type(layer) not in (DynamicLayer, DynamicSlidingWindowLayer) or _window(layer) == 1:
                raise Unserved(f"the cache has a {type(layer).__name__}")
    own, *cross = parts(cache)
    if any(_window(layer) for part in cross for layer in part.layers):
        raise Unserved("the cache of cross-attention has a sliding window")
    return tuple((i, _window(layer)) for i, layer in enumerate(own.layers) if _window(layer)), bool(cross)


def _window(layer: Any) -> int:
    return int(getattr(layer, "sliding_window", 0))


def snapshot(cache: Any) -> Any:
    """A cache with the same tensors, which a model can extend without changing the first."""
    copied = copy.copy(cache)
    if hasattr(cache, "cross_attention_cache"):
        copied.self_attention_cache, copied.cross_attention_cache = map(snapshot, parts(cache))
        copied.is_updated = dict(cache.is_updated)
    else:
        copied.layers = list(map(copy.copy, cache.layers))
    return copied


class _Buffer(NamedTuple):
    memory: Rooms
    start: int
    stop: int
    views: Sequence[Tensor]  # what the cache was given


_HELD: weakref.WeakKeyDictionary[Any, tuple[Layout, list[_Buffer]]] = weakref.WeakKeyDictionary()


class Reservation:
    """The rooms that one call reads and writes. The cache does not change until `commit`."""

    def __init__(self, layout: Layout, given: Arguments, device: torch.device) -> None:
        self._layout, self._given, self._device = layout, given, device
        self._dtype = layout.held_as(device)
        self._parts = parts(given.cache)
        owner, buffers = _HELD.get(given.cache, (None, []))
        if owner is not layout and describe(given.cache) != (layout.windows, layout.paired):
            raise OtherKind("the cache has other layers than the captured call's")
        self.filled = layout.paired and any(given.cache.is_updated.values())
        """Whether the keys and values of cross-attention are there already."""
        self._buffers = [
            (self._cross if group.cross else self._own)(group, buffers[index] if owner is layout else None)
            for index, group in enumerate(layout.groups)
        ]
        self.rooms: list[Rooms] = [
            memory if group.cross or isinstance(memory, list) else memory.narrow(3, start, stop - start)
            for group, (memory, start, stop, _) in zip(layout.groups, self._buffers, strict=True)
        ]
        if layout.forgets:
            self.rooms.append(ones((given.past + given.tokens,), device))

    def _stored(self, group: Group) -> list[Any]:
        layers = self._parts[group.cross].layers
        if group.window and any(getattr(layers[index], "record_past", False) for index, _ in group.members):
            raise Unserved("a sliding window keeps its past, as for assisted decoding")
        try:
            return [getattr(layers[index], name) for index, name in group.members]
        except IndexError:
            return [None] * len(group.members)

    def _own(self, group: Group, held: _Buffer | None) -> _Buffer:
        stored, tokens, past = self._stored(group), self._given.tokens, self._given.past
        kept = group.stored(past)
        replaced = held is not None and not all(map(operator.is_, stored, held.views))
        if held and not replaced and isinstance(memory := held.memory, Tensor):
            _, batch, _, capacity, _ = memory.shape
            if held.stop + tokens <= capacity and batch == self._given.batch:
                return _Buffer(memory, held.stop - kept, held.stop + tokens, ())
        self._require(stored, group, kept)
        # Beam search replaces the tensors at every step, so more room would go to waste.
        memory = self._empty(
            group, kept + tokens + (0 if replaced else max((kept + tokens) // 2, _SPARE_TOKENS))
        )
        if kept:
            torch.stack([x.detach().to(memory) for x in stored], out=memory[:, :, :, :kept])
        return _Buffer(memory, 0, kept + tokens, ())

    def _cross(self, group: Group, held: _Buffer | None) -> _Buffer:
        stored, length = self._stored(group), encoded(self._given.tensors).shape[1]
        if self.filled and not all(self._given.cache.is_updated.get(index) for index, _ in group.members):
            raise Unserved("only some layers of the cache hold the encoder's keys")
        same = held and held.stop == length and len(held.memory[0]) == self._given.batch
        if self.filled and held and same and all(map(operator.is_, stored, held.views)):
            return held
        self._require(stored, group, length if self.filled else 0)
        if not self.filled:
            return _Buffer(self._empty(group, length), 0, length, ())
        return _Buffer([x.detach().to(self._device, self._dtype).contiguous() for x in stored], 0, length, ())

    def _require(self, stored: list[Any], group: Group, length: int) -> None:
        shape = (self._given.batch, group.heads, length, group.width)
        if not all(
            (x is not None and x.shape == shape) if length else (x is None or not x.numel()) for x in stored
        ):
            raise Unserved("the cache's tensors do not have the sizes that the call implies")

    def _empty(self, group: Group, capacity: int) -> Tensor:
        shape = (len(group.members), self._given.batch, group.heads, capacity, group.width)
        with torch.inference_mode(False):  # a later turn may run outside it
            if self._device.type == "cpu" and self._dtype is torch.float32:
                return on_huge_pages(math.prod(shape)).view(shape)
            return torch.empty(shape, dtype=self._dtype, device=self._device)

    def commit(self) -> None:
        held = []
        for group, buffer, rooms in zip(self._layout.groups, self._buffers, self.rooms, strict=False):
            if not buffer.views:
                if group.window and isinstance(rooms, Tensor):
                    rooms = rooms[:, :, :, 1 - group.window :]
                buffer = buffer._replace(views=rooms if isinstance(rooms, list) else rooms.unbind())
                self._hand_over(group, buffer.views)
            held.append(buffer)
        _HELD[self._given.cache] = self._layout, held

    def _hand_over(self, group: Group, views: Sequence[Tensor]) -> None:
        part = self._parts[group.cross]
        layers = part.layers
        while len(layers) <= group.members[-1][0]:
            layers.append(part.layer_class_to_replicate())
        for (index, name), view in zip(group.members, views, strict=True):
            if not (layer := layers[index]).is_initialized:
                layer.lazy_initialization(view, view)
            setattr(layer, name, view)
        for index, _ in group.members if group.window else ():
            layers[index].cumulative_length = self._given.past + self._given.tokens
        if group.cross:
            self._given.cache.is_updated.update((index, True) for index, _ in group.members)


def release(cache: Any, dtype: torch.dtype | None = None) -> None:
    """Give a cache's tensors the model's dtype again, for the original to extend."""
    if held := _HELD.pop(cache, None):
        dtype = held[0].dtype
    for layer in (layer for part in parts(cache) for layer in part.layers) if dtype else ():
        for name in FIELDS if layer.is_initialized else ():
            setattr(layer, name, getattr(layer, name).to(dtype))
