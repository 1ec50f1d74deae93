"""A model with a cache as a function of tensors, which the capture and the search treat as any other."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad
from transformers.cache_utils import (
    DynamicCache,
    DynamicLayer,
    DynamicSlidingWindowLayer,
    EncoderDecoderCache,
)

from wavescope.variants.capture.lifting.cache import APPEND, FILL
from wavescope.variants.capture.structure import flatten, unflatten
from wavescope.variants.errors import CaptureError
from wavescope.variants.generation.arguments import CACHE, Template, encoded, leading
from wavescope.variants.generation.caches import FIELDS, Layout, parts


class Stateless(nn.Module):
    """Takes the template's tensors, then `Reservation.rooms`. A prompt is a call whose rooms are all new.

    Traced, it writes the new keys and values to the rooms. Run, it gives the model an ordinary cache, so that
    what a graph is checked against owes nothing to our own.
    """

    def __init__(self, model: nn.Module, template: Template, layout: Layout) -> None:
        super().__init__()
        self.model = model
        self.training = False
        self.template = template
        self.layout = layout

    def forward(self, *inputs: Tensor) -> Any:
        tensors = dict(zip(self.template.tensors, inputs, strict=False))
        rooms = inputs[len(tensors) :]
        batch, tokens = leading(tensors).shape[:2]
        traced = torch.compiler.is_exporting()
        cache = self._traced_cache(rooms, batch, tokens) if traced else self.cache(rooms, tokens)
        if traced and self.layout.windows:
            # Transformers asks whether the mask outruns the window. With a spare column, it always does.
            tensors |= {
                name: pad(x, (0, 1)) for name, x in tensors.items() if self.template.follows_context(name)
            }
        leaves, spec = flatten(self.model(**self.template.keywords(self.model, tensors, cache)))
        if traced and any(isinstance(x, _Layer) and x.rooms for part in parts(cache) for x in part.layers):
            raise CaptureError("The model does not write to the same layers of its cache at every call.")
        return unflatten([CACHE if leaf is cache else leaf for leaf in leaves], spec)

    def label_call(self, inputs: Sequence[Tensor]) -> str:
        """Such as "prompt 1x128" or "step 4x130": the batch, and the tokens so far."""
        tensors = dict(zip(self.template.tensors, inputs, strict=False))
        (batch, tokens), length = leading(tensors).shape[:2], self._length(inputs[len(tensors) :])
        source = f" from {encoded(tensors).shape[1]}" if self.layout.paired else ""
        return f"{'prompt' if tokens == length else 'step'} {batch}x{length}{source}"

    def cache(self, rooms: Sequence[Tensor], tokens: int) -> Any:
        """The cache before a call, with that of cross-attention still empty."""
        cache, past = self.empty_cache(), self._length(rooms) - tokens
        for group, stacked in zip(self.layout.groups, rooms, strict=False):
            for (index, name), room in (
                zip(group.members, stacked, strict=True) if past and not group.cross else ()
            ):
                layer = parts(cache)[0].layers[index]
                before = room[:, :, : room.shape[2] - tokens].to(self.layout.dtype)
                if not layer.is_initialized:
                    layer.lazy_initialization(before, before)
                setattr(layer, name, before)
                if group.window:
                    layer.cumulative_length = past
        return cache

    def _length(self, rooms: Sequence[Tensor]) -> Any:
        pairs = zip(self.layout.groups, rooms, strict=False)
        whole = (stacked.shape[3] for group, stacked in pairs if not (group.cross or group.window))
        return next(whole, rooms[-1].shape[0])

    def _traced_cache(self, rooms: Sequence[Tensor], batch: int, tokens: int) -> Any:
        cache, length = self.empty_cache(), self._length(rooms)
        for group, stacked in zip(self.layout.groups, rooms, strict=False):
            # The comparison ties the trace's symbols to each other.
            if (*stacked.shape[:3], stacked.shape[4]) != (
                len(group.members),
                batch,
                group.heads,
                group.width,
            ):
                raise CaptureError("The cache's tensors do not have the sizes that the call implies.")
            layers = parts(cache)[group.cross].layers
            for place, (index, name) in enumerate(group.members):
                if not isinstance(layers[index], _Layer):
                    layers[index] = _Layer(None if group.cross else tokens, length, group.window)
                layers[index].rooms[name] = stacked[place]
        return cache

    def empty_cache(self) -> Any:
        layout = self.layout
        windows, caches = dict(layout.windows), []
        for cross in (False, True)[: 1 + layout.paired]:
            written = [index for group in layout.groups if group.cross == cross for index, _ in group.members]
            count = 1 + max([*written, *(() if cross else windows)], default=-1)
            caches.append(DynamicCache())
            caches[-1].layers = [
                DynamicSlidingWindowLayer(windows[index])
                if index in windows and not cross
                else DynamicLayer()
                for index in range(count)
            ]
        return EncoderDecoderCache(*caches) if layout.paired else caches[0]


class _Layer(DynamicLayer):  # type: ignore[misc]
    """One layer of a cache while it is traced. `tokens` is None for cross-attention."""

    def __init__(self, tokens: Any, length: Any, window: int) -> None:
        super().__init__()
        self.rooms: dict[str, Tensor] = {}
        self.is_sliding = bool(window)
        self.sliding_window = window
        self._tokens, self._length = tokens, length
        self._seen = 0 if tokens is None else length - tokens

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        if not self.rooms:
            raise CaptureError("The model writes twice to one layer of its cache.")
        write = FILL if self._tokens is None else APPEND
        for name, new in zip(FIELDS, (keys, values), strict=True):
            room = self.rooms.pop(name)
            tokens = room.shape[2] if self._tokens is None else self._tokens
            if new.shape != (*room.shape[:2], tokens, room.shape[3]):
                raise CaptureError("The model does not add one row to its cache for each token.")
            setattr(self, name, write(room, new.to(room.dtype)).to(new.dtype))
        self.is_initialized = True
        self._seen = self._seen + tokens
        return self.keys, self.values

    def get_seq_length(self) -> Any:
        return self._seen

    def get_mask_sizes(self, *_: Any) -> tuple[Any, Any]:
        visible = (self.rooms["keys"] if self.rooms else self.keys).shape[2]
        return visible, self._length - visible if self.is_sliding else 0

    def get_max_length(self) -> int:
        return self.sliding_window or -1
