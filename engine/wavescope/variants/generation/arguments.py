"""The arguments of a call that carries a cache, by the names that Transformers gives them."""

import functools
import inspect
import sys
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from wavescope.variants.capture.calls import Call
from wavescope.variants.runtime.fallback import Unserved

CACHE = "<cache>"
"""Stands for the cache in a result."""
KEPT = "logits_to_keep"
"""It becomes the length of a tensor, so that one graph serves any number."""
_VALUES = (bool, int, float, str)


def is_cache(argument: Any) -> bool:
    caches = sys.modules.get("transformers.cache_utils")
    return caches is not None and isinstance(argument, caches.Cache)


class Template(NamedTuple):
    """What calls of one kind share."""

    cache: str
    tensors: tuple[str, ...]  # a field of an encoder's output is "encoder_outputs.last_hidden_state"
    values: tuple[tuple[str, Any], ...]
    records: tuple[tuple[str, str], ...]  # each argument that has fields, and the name of its class

    @property
    def prefix(self) -> str:
        """Of the arguments that the cache follows."""
        return "decoder_" if any(name.startswith("decoder_") for name in self.tensors) else ""

    def follows_tokens(self, name: str) -> bool:
        """Whether the tensor's second dimension counts the call's new tokens."""
        ours = name.startswith(self.prefix) and not name.startswith("encoder_")
        return ours and name.endswith(("_ids", "inputs_embeds"))

    def follows_context(self, name: str) -> bool:
        """Whether it counts those and the cached ones."""
        return name == f"{self.prefix}attention_mask"

    def difference(self, other: "Template") -> str:
        ours, theirs = (
            {**dict.fromkeys(x.tensors, Tensor), **dict(x.values + x.records), x.cache: ()}
            for x in (self, other)
        )
        return next(name for name in ours | theirs if ours.get(name) != theirs.get(name))

    def keywords(self, model: nn.Module, tensors: Mapping[str, Tensor], cache: Any) -> dict[str, Any]:
        """The call that these stand for."""
        found = {name: tensor for name, tensor in tensors.items() if "." not in name}
        for record, kind in self.records:
            fields = {
                name.partition(".")[2]: x for name, x in tensors.items() if name.startswith(f"{record}.")
            }
            found[record] = _output_class(model, kind)(**fields)
        if KEPT in found:
            found[KEPT] = torch.arange(-found[KEPT].shape[0], 0, device=found[KEPT].device)
        return {**found, **dict(self.values), self.cache: cache}


class Arguments(NamedTuple):
    template: Template
    tensors: dict[str, Tensor]
    cache: Any
    batch: int
    tokens: int
    past: int


class Reader:
    """Reads a module's calls. What they leave to a default is spelled out, so that more are of one kind."""

    def __init__(self, module: nn.Module) -> None:
        self._module = module
        self._parameters = _parameters(type(module).forward)
        self._cache = _cache_parameter(self._parameters)

    def keywords(self, call: Call) -> dict[str, Any]:
        """With a cache, under its parameter's own name."""
        pairs = (*zip(self._parameters, call[0], strict=False), *call[1].items())
        named = {name: given for name, given in pairs if given is not None}
        if not is_cache(named.get(self._cache)):
            found = [named.pop(name) for name, given in list(named.items()) if is_cache(given)]
            named[self._cache] = found[0] if found else _new_cache(self._module)
        return named

    def __call__(self, call: Call) -> Arguments:
        keywords = self.keywords(call)
        cache = keywords.pop(self._cache)
        tensors, values, records = _sorted_out(keywords)
        first, parameters = leading(tensors), self._parameters
        batch, tokens, past = first.shape[0], first.shape[1], int(cache.get_seq_length())
        for name in ("return_dict", "use_cache"):
            if name not in values and hasattr(config := getattr(self._module, "config", None), name):
                values[name] = getattr(config, name)
        if KEPT in parameters:
            tensors[KEPT] = ones((min(values.pop(KEPT, 0) or tokens, tokens),), first.device)
        if "attention_mask" in parameters and "decoder_input_ids" not in parameters:
            tensors.setdefault("attention_mask", ones((batch, past + tokens), first.device))
        if batch > 1 and (positions := tensors.get("position_ids", first)).shape[:-1] == (1,):
            tensors["position_ids"] = positions.expand(batch, -1)
        if tensors.get("attention_mask", first).dim() > 3:
            raise Unserved("the attention mask is not [batch, tokens]")
        described = tuple(sorted(tensors)), tuple(sorted(values.items())), tuple(sorted(records.items()))
        return Arguments(Template(self._cache, *described), tensors, cache, batch, tokens, past)


def _sorted_out(keywords: Mapping[str, Any]) -> tuple[dict[str, Tensor], dict[str, Any], dict[str, str]]:
    tensors, values, records = {}, {}, {}
    for name, given in keywords.items():
        if type(given) is Tensor and name != KEPT:
            tensors[name] = given
        elif type(given) in _VALUES:
            values[name] = given
        elif isinstance(given, Mapping) and all(type(field) is Tensor for field in given.values()):
            tensors |= {f"{name}.{field}": tensor for field, tensor in given.items()}
            records[name] = type(given).__name__
        else:
            raise Unserved(f"the argument {name} is a {type(given).__name__}")
    return tensors, values, records


@functools.lru_cache(maxsize=256)
def _parameters(forward: Any) -> dict[str, None]:
    return dict.fromkeys(list(inspect.signature(forward).parameters)[1:])


def _cache_parameter(parameters: Collection[str]) -> str:
    return "cache" if "cache" in parameters else "past_key_values"


def starts_cache(module: nn.Module, call: Call) -> bool:
    """Whether a decoder is called with no cache, and will make one to give back."""
    config: Any = getattr(module, "config", None) if hasattr(type(module), "generate") else None
    if not hasattr(config, "use_cache"):
        return False
    parameters = _parameters(type(module).forward)
    named = dict(zip(parameters, call[0], strict=False)) | call[1]
    wanted = config.use_cache if named.get("use_cache") is None else named["use_cache"]
    plain = "decoder_input_ids" not in parameters and named.get("labels") is None
    return bool(wanted) and plain and _cache_parameter(parameters) in parameters


def _new_cache(module: nn.Module) -> Any:
    from transformers import DynamicCache

    return DynamicCache(config=module.config)


@functools.lru_cache(maxsize=4096)
@torch.inference_mode(False)
def ones(shape: tuple[int, ...], device: torch.device) -> Tensor:
    """Takes no memory, and cannot be written to."""
    return torch.ones((), dtype=torch.int64, device=device).expand(shape)


def leading(tensors: Mapping[str, Tensor]) -> Tensor:
    """The new tokens, as [batch, tokens, ...]."""
    for name in ("decoder_input_ids", "decoder_inputs_embeds", "input_ids", "inputs_embeds"):
        if (found := tensors.get(name)) is not None and found.dim() >= 2:
            return found
    raise Unserved("the call has a cache, but neither input_ids nor inputs_embeds")


def encoded(tensors: Mapping[str, Tensor]) -> Tensor:
    """What the decoder attends to, as [batch, tokens, width]."""
    for name in ("encoder_outputs.last_hidden_state", "encoder_hidden_states"):
        if name in tensors:
            return tensors[name]
    raise Unserved("the call has a cache for cross-attention, but not the encoder's output")


def _output_class(model: nn.Module, name: str) -> Any:
    from transformers import modeling_outputs
    from transformers.utils import ModelOutput

    homes = [modeling_outputs, *(sys.modules[type(part).__module__] for part in model.modules())]
    for home in homes:
        if isinstance(found := getattr(home, name, None), type) and issubclass(found, ModelOutput):
            return found
    raise Unserved(f"an argument is a {name}, which is not one of the model's output classes")
