"""Calls that carry a key-value cache, as `accelerate` records, captures, saves and serves them."""

import contextlib
import copy
import itertools
from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from wavescope.variants.capture.calls import Call, as_call
from wavescope.variants.capture.samples import Captured, Run, capture
from wavescope.variants.capture.structure import copied
from wavescope.variants.errors import CaptureError
from wavescope.variants.generation import caches
from wavescope.variants.generation.arguments import (
    KEPT,
    Reader,
    Template,
    encoded,
    is_cache,
    leading,
    starts_cache,
)
from wavescope.variants.generation.caches import FIELDS, Group, Layout
from wavescope.variants.generation.server import CacheServer
from wavescope.variants.generation.texts import Text, texts
from wavescope.variants.plan import PATTERNS
from wavescope.variants.runtime.dispatcher import Dispatcher
from wavescope.variants.runtime.fallback import Unserved
from wavescope.variants.serving.family import Family, Kind, Server
from wavescope.variants.serving.original import Original

_TRACED = (2, 4, 7)  # batch, past and length: tracing would take a size of 0 or 1 for a constant
_SHORT, _LONG = 8, 48  # tokens of a prompt that is limited by memory, and of one limited by arithmetic
_MAX_TOKENS = 256  # of a prompt that is timed, or of a text on which an error is measured
_EPISODES, _EPISODE_STEPS = 16, 16


class CacheFamily(Family):
    name = "generation"
    most_calls = 256

    def claims(self, original: Original, call: Call) -> bool:
        return any(map(is_cache, (*call[1].values(), *call[0]))) or starts_cache(original.module, call)

    def keep(self, call: Call) -> Call:
        def kept(argument: Any) -> Any:
            return _outline(argument) if is_cache(argument) else copied(argument)

        return tuple(map(kept, call[0])), {name: kept(argument) for name, argument in call[1].items()}

    def key(self, original: Original, call: Call) -> Hashable:
        given = Reader(original.module)(call)
        return given.template, caches.describe(given.cache)

    def kind(self, original: Original, calls: list[Call]) -> Kind:
        try:
            return CacheKind.of(original, calls)
        except Exception as why:  # the user's code runs on calls that were cut from the recorded ones
            raise CaptureError(f"The model cannot be captured with its cache: {why}.") from why

    def restore(self, original: Original, saved: dict[str, Any]) -> Kind:
        cache, tensors, *pairs = saved["template"]
        template = Template(cache, tuple(tensors), *(tuple(map(tuple, named)) for named in pairs))
        groups = tuple(
            Group(
                bool(cross),
                int(window),
                int(heads),
                int(width),
                tuple((int(index), FIELDS[FIELDS.index(name)]) for index, name in members),
            )
            for cross, window, heads, width, members in saved["groups"]
        )
        dtype = {str(x): x for x in vars(torch).values() if isinstance(x, torch.dtype)}[saved["dtype"]]
        layout = Layout(groups, tuple(map(tuple, saved["windows"])), bool(saved["paired"]), dtype)
        return CacheKind(original, template, layout, set(map(str, saved["checked"])))

    def release(self, call: Call) -> None:
        for cache in filter(is_cache, (*call[0], *call[1].values())):
            caches.release(cache)


def _outline(cache: Any) -> Any:
    """A cache of the same sizes that takes no memory. What it held can be computed again from the tokens."""
    try:
        caches.describe(cache)
    except Unserved:
        return copy.deepcopy(cache)
    outline = caches.snapshot(cache)
    for layer in (layer for part in caches.parts(outline) for layer in part.layers):
        for name in FIELDS if layer.get_seq_length() else ():
            setattr(layer, name, getattr(layer, name).new_zeros(()).expand_as(getattr(layer, name)))
    return outline


class CacheKind(Kind):
    """The prompts and the steps of a model."""

    label = "generation"

    def __init__(self, original: Original, template: Template, layout: Layout, checked: set[str]) -> None:
        from wavescope.variants.generation.stateless import Stateless  # it imports Transformers

        self.model = self._stateless = Stateless(original, template, layout)
        self._original, self._template, self._layout, self._checked = original, template, layout, checked
        self._texts: list[Text] = []

    @staticmethod
    def of(original: Original, calls: list[Call]) -> "CacheKind":
        read = Reader(original.module)
        given = list(map(read, calls))
        first = next((call for call, found in zip(calls, given, strict=True) if not found.past), calls[0])
        template, keywords = given[0].template, read.keywords(CacheFamily().keep(first))
        with torch.no_grad():
            original(**keywords)
        kind = CacheKind(original, template, Layout.of(keywords[template.cache]), set())
        kind._texts = texts(given)
        kind.examples = kind._examples()
        return kind

    def _examples(self) -> list[Any]:
        """The shortest and the longest prompt, and a step of the smallest and of the largest batch."""
        by_size = sorted(self._texts, key=lambda text: text.batch * text.prompt)
        least, most = by_size[0], by_size[-1]
        found = [self._inputs(text, 0, min(text.prompt, _MAX_TOKENS)) for text in (least, most)]
        if not self._layout.paired and most.batch * most.prompt < _LONG:
            found[1:] = self._made_up(most.resized(1, _LONG), 0) or found[1:]
        if not self._layout.paired and least.batch * least.prompt > 2 * _SHORT:
            found += self._made_up(least.resized(1, _SHORT), 0)
        by_batch = {text.batch: text for text in by_size}
        for batch in sorted({min(by_batch), max(by_batch)}):
            text = by_batch[batch] if by_batch[batch].length > 1 else by_batch[batch].resized(batch, 2)
            found += self._made_up(text, text.length - 1)
        return list(map(tuple, found))

    @torch.no_grad()
    def _made_up(self, text: Text, start: int) -> list[list[Tensor]]:
        """The call for the rest of the text, unless the model refuses it, as for want of positions."""
        try:
            self._stateless(*(inputs := self._inputs(text, start, text.length)))
        except Exception:  # the user's code
            return []
        return [inputs]

    @torch.no_grad()
    def _inputs(self, text: Text, start: int, stop: int, kept: int = 1) -> list[Tensor]:
        """The stand-in's inputs for some of a text's tokens, with the model's cache of those before."""
        inputs = [x.contiguous() for x in self._cut(text, self._memory(text, stop), start, stop, kept)]
        if start:
            cache = self._stateless.empty_cache()
            self._original(**self._template.keywords(self._original, text.cut(0, start, 1), cache))
            for group, rooms in zip(self._layout.groups, inputs[len(self._template.tensors) :], strict=False):
                for room, (index, name) in zip(rooms, () if group.cross else group.members, strict=False):
                    room[:, :, : start - stop] = getattr(caches.parts(cache)[0].layers[index], name)
        return inputs

    def _memory(self, text: Text, length: int) -> list[Tensor]:
        device, memory = leading(text.tensors).device, []
        for group in self._layout.groups:
            tokens = encoded(text.tensors).shape[1] if group.cross else length
            shape = (len(group.members), text.batch, group.heads, tokens, group.width)
            memory.append(torch.zeros(shape, dtype=self._layout.held_as(device), device=device))
        return memory

    def _cut(self, text: Text, memory: list[Tensor], start: int, stop: int, kept: int) -> list[Tensor]:
        tensors = text.cut(start, stop, kept)
        rooms = [
            whole if group.cross else whole[:, :, :, start - group.stored(start) : stop]
            for group, whole in zip(self._layout.groups, memory, strict=True)
        ]
        rooms += [torch.ones(stop, dtype=torch.int64, device=memory[0].device)] * self._layout.forgets
        return [*(tensors[name] for name in self._template.tensors), *rooms]

    def _episode(self, text: Text, run: Run) -> list[Tensor]:
        length = min(text.length, _MAX_TOKENS)
        memory, rows = self._memory(text, length), []
        first = min(length, max(text.prompt, length - _EPISODE_STEPS))
        for start, stop in itertools.pairwise([0, *range(first, length + 1)]):
            rows.append(run(self._cut(text, memory, start, stop, stop - start))[0])
        return [torch.cat(rows, 1).flatten(0, 1)]

    def _any_text(self) -> Text:
        if self._texts:
            return self._texts[0]
        example = as_call((self.examples or [])[0])[0]
        return Text(self._template, dict(zip(self._template.tensors, example, strict=False)), 1)

    def rehearse(self, dispatcher: Dispatcher) -> None:
        self._try_cases(self.server(dispatcher))

    @torch.no_grad()
    def _try_cases(self, serve: Server) -> None:
        for batch, prompt in itertools.product((1, 2), repeat=2):
            text, cache = self._any_text().resized(batch, prompt + 3), self._stateless.empty_cache()
            with contextlib.suppress(Unserved):
                for start, stop in itertools.pairwise([0, prompt, prompt + 1, prompt + 3]):
                    keywords = self._template.keywords(self._original, text.cut(start, stop, 1), cache)
                    serve(((), keywords | {KEPT: 1} if KEPT in keywords else keywords))

    def capture(self, patterns: int = PATTERNS) -> Captured:
        batch, past, length = _TRACED
        examples = [list(as_call(example)[0]) for example in self.examples or ()]
        text = self._any_text().resized(batch, length)
        traced = [x.contiguous() for x in self._cut(text, self._memory(text, length), past, length, 2)]
        chosen = self._texts[:: -(-len(self._texts) // _EPISODES) or 1]
        lengths = [min(text.length, _MAX_TOKENS) for text in chosen]
        return replace(
            capture(self.model, [tuple(traced)], patterns),
            examples=examples,
            episodes=[partial(self._episode, text) for text in chosen],
            probes=[self._inputs(text, 0, n, n) for text, n in zip(chosen, lengths, strict=True)],
        )

    def saved(self) -> dict[str, Any]:
        layout = {**vars(self._layout), "dtype": str(self._layout.dtype)}
        return {"template": self._template, **layout, "checked": sorted(self._checked)}

    def server(self, dispatcher: Dispatcher) -> Server:
        server = CacheServer(dispatcher, self._original, self._template, self._layout, self._checked)
        if self._texts:  # so that no real call waits for its check, and a saved plan lists them
            self._try_cases(server)
        return server
