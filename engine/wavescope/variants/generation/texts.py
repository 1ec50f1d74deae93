"""Recorded generations as whole texts, from which any prompt or step can be cut."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from wavescope.variants.generation.arguments import KEPT, Arguments, Template, leading


@dataclass(frozen=True)
class Text:
    template: Template
    tensors: dict[str, Tensor]  # of one call that holds every token
    prompt: int  # how many of them the first call had

    @property
    def batch(self) -> int:
        return len(leading(self.tensors))

    @property
    def length(self) -> int:
        return leading(self.tensors).shape[1]

    def cut(self, start: int, stop: int, kept: int) -> dict[str, Tensor]:
        """The call for these tokens, which asks for the logits of the last `kept`."""
        found = dict(self.tensors)
        for name, tensor in found.items():
            if self.template.follows_tokens(name) or self.template.follows_context(name):
                found[name] = tensor[:, start * self.template.follows_tokens(name) : stop].contiguous()
            elif name == KEPT:
                found[name] = tensor.new_zeros(kept)
        return found

    def resized(self, batch: int, length: int) -> "Text":
        """With rows and tokens repeated or left out. Other sizes become 2 at least."""
        found = {}
        for name, tensor in self.tensors.items():
            follows = self.template.follows_tokens(name) or self.template.follows_context(name)
            if name != KEPT and tensor.dim() >= 2:
                sizes = batch, length if follows else max(2, tensor.shape[1])
                for dim, size in enumerate(sizes):
                    places = torch.arange(size, device=tensor.device) % tensor.shape[dim]
                    tensor = tensor.index_select(dim, places)
            found[name] = tensor
        return replace(self, tensors=found, prompt=min(self.prompt, length))


def texts(calls: Sequence[Arguments]) -> list[Text]:
    """Each prompt with the steps after it. The start of a text that was not recorded is left out."""
    runs: list[list[Arguments]] = []
    for call in calls:
        if runs and call.batch == runs[-1][-1].batch and call.past > runs[-1][-1].past:
            runs[-1].append(call)
        else:
            runs.append([call])
    return list(map(_joined, runs))


def _joined(run: list[Arguments]) -> Text:
    template, tensors = run[0].template, dict(run[0].tensors)
    for name in tensors:
        if template.follows_tokens(name) or template.follows_context(name):
            tensors[name] = torch.cat([call.tensors[name][:, -call.tokens :] for call in run], 1)
    return Text(template, tensors, run[0].tokens)
