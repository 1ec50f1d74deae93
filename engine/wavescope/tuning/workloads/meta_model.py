"""List a Transformers model's shapes by running it on PyTorch's meta device, where tensors have no data.

`python -m` this module with a config.json and a tensor-parallel size; it prints JSON.
"""

import inspect
import json
import math
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from wavescope.errors import LimitError, WavescopeError
from wavescope.tuning.errors import TuningError
from wavescope.tuning.shapes.labels import dtype_name
from wavescope.tuning.workloads.layers import Layer, Layers

PROBE_TOKENS = 37  # a prime, so that rows that grow with the tokens can be told from rows that do not
MAX_LAYERS = 1000
_ATTENTION = "wavescope_shapes"
_USUAL_PLAN = {f"*.{name}_proj": "colwise" for name in ("q", "k", "v", "gate", "up")}
_USUAL_PLAN |= {"*.o_proj": "rowwise", "*.down_proj": "rowwise", "*lm_head": "colwise"}
_PRODUCTS = ("linear", "matmul", "__matmul__", "mm", "addmm")


@dataclass(frozen=True, slots=True, eq=False)
class Product:
    """A call that multiplies by one module's weight."""

    path: str
    source: Tensor
    """Its input, by which products that a server fuses are found."""
    n: int
    k: int
    layout: str
    fusable: bool


class Recorder(TorchFunctionMode):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.products: list[Product] = []
        self.attention: list[tuple[str, dict[str, int]]] = []
        self.experts: list[tuple[str, dict[str, int], bool]] = []
        self.stacked: set[str] = set()
        """Modules that ran a batched product of their own weights."""
        self._running: list[tuple[str, nn.Module]] = []
        for path, module in model.named_modules():
            module.register_forward_pre_hook(
                lambda module, _, path=path: self._running.append((path, module))
            )
            module.register_forward_hook(lambda *_: self._running.__delitem__(-1))
            if hasattr(module, "has_gate") and hasattr(module, "down_proj"):
                # Which expert gets which token depends on data, so the experts' own code cannot run.
                module.forward = partial(self._run_experts, path, module)

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        result = func(*args, **kwargs or {})
        name = getattr(func, "__name__", "")
        if name in _PRODUCTS and len(args) >= 2 and self._running:
            source, weight = args[1:3] if name == "addmm" else args[:2]
            path, module = self._running[-1]
            if weight.dim() == 2 and any(own.dim() == 2 for own in module.parameters(recurse=False)):
                n, k = weight.shape if name == "linear" else reversed(weight.shape)
                layout = "nt" if name == "linear" or not weight.is_contiguous() else "nn"
                self.products.append(Product(path, source, n, k, layout, isinstance(module, nn.Linear)))
        elif name == "bmm" and any(isinstance(each, nn.Parameter) for each in args):
            self.stacked.add(self._running[-1][0])
        return result

    def _run_experts(
        self, path: str, module: Any, hidden: Tensor, chosen: Tensor, *_: Any, **__: Any
    ) -> Tensor:
        experts, *matrix = module.down_proj.shape
        inner, outer = matrix if module.is_transposed else reversed(matrix)
        sizes = {"experts": experts, "topk": chosen.shape[-1], "hidden": outer, "inner": inner}
        self.experts.append((path, sizes, module.has_gate))
        return torch.empty_like(hidden)

    def attend(self, module: nn.Module, query: Tensor, key: Tensor, value: Tensor, *_: Any, **__: Any) -> Any:
        batch, heads, tokens, head_dim = query.shape
        sizes = {"heads": heads, "kv_heads": key.shape[1], "head_dim": head_dim}
        self.attention.append(
            (self._running[-1][0], sizes | {"causal": int(getattr(module, "is_causal", 0))})
        )
        return query.new_empty(batch, tokens, heads, value.shape[-1]), None


def model_layers(config_file: Path, tp: int) -> Layers:
    config = _config(config_file)
    named: Any = getattr(transformers, (config.architectures or [""])[0], None)
    causal = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    default = (transformers.AutoModelForCausalLM if causal else transformers.AutoModel).from_config
    dtype = config.dtype or config.get_text_config().dtype
    try:
        with torch.device("meta"), torch.no_grad():
            model = (named if hasattr(named, "main_input_name") else default)(config).eval()
            recorder = _run(model)
    except WavescopeError:
        raise
    except Exception as error:  # a model's own code may raise anything
        reason = (str(error).strip().splitlines() or [type(error).__name__])[0]
        raise TuningError(f"This {config.model_type} model cannot run without its data: {reason}") from error
    plan = _plan(model, recorder.products, tp)
    layers = [*_products(recorder, plan, tp), *_experts(recorder, tp), *_attention(recorder, tp)]
    stated = {"dtype": dtype_name(str(dtype))} if dtype else {}
    layers = [replace(layer, shape={**layer.shape, **stated}) for layer in _counted(layers)]
    return Layers(layers, list(_notes(model, recorder, layers)))


def _notes(model: Any, recorder: Recorder, layers: Sequence[Layer]) -> Iterator[str]:
    if any("+" in layer.name for layer in layers):
        yield "Projections that read one input are joined, as servers run them."
    if quantised := getattr(model.config, "quantization_config", None):
        method = quantised.get("quant_method", "") if isinstance(quantised, dict) else ""
        yield f"The model is quantised ({method or 'method not stated'}); its shapes are listed unquantised."
    listed = {path for path, _, _ in recorder.experts}
    if missed := {_name(path) for path in recorder.stacked - listed}:
        yield f"The stacked weights of {', '.join(sorted(missed))} are left out."


def _config(path: Path) -> Any:
    transformers.logging.set_verbosity_error()
    try:
        stated = json.loads(path.read_bytes())
        if stated["model_type"] not in transformers.CONFIG_MAPPING:
            raise TuningError(
                f"Transformers {transformers.__version__} has no model of type {stated['model_type']!r}, "
                "and a model's own code is never run. Upgrade Transformers, or give a profiler trace."
            )
        if any(
            part.get("num_hidden_layers", 0) > MAX_LAYERS
            for part in (stated, stated.get("text_config") or {})
        ):
            raise LimitError(f"The model has more than the limit of {MAX_LAYERS:,} layers.")
        return transformers.CONFIG_MAPPING[stated["model_type"]].from_dict(stated)
    except WavescopeError:
        raise
    except Exception as error:  # each config class checks its values in its own way
        reason = "it has no model_type" if isinstance(error, KeyError) else " ".join(str(error).split())
        raise TuningError(f"This is not a Transformers config.json: {reason}") from error


def _run(model: Any) -> Recorder:
    if "input_ids" not in inspect.signature(model.forward).parameters:
        raise TuningError(f"{type(model).__name__} takes no tokens. Give a profiler trace of it instead.")
    recorder = Recorder(model)
    transformers.AttentionInterface.register(_ATTENTION, recorder.attend)
    model.set_attn_implementation(_ATTENTION)
    tokens = torch.zeros(1, PROBE_TOKENS, dtype=torch.long)
    decoding = {"decoder_input_ids": tokens} if model.config.is_encoder_decoder else {}
    with recorder:
        model(input_ids=tokens, **decoding)
    return recorder


def _plan(model: Any, products: Sequence[Product], tp: int) -> dict[str, str]:
    """How each product's weight is split, by Transformers' own rules and then by its usual name.

    Some plans leave out attention or the head, which servers do split.
    """
    rules = [*(model.tp_plan or {}).items(), *_USUAL_PLAN.items()] if tp > 1 else []
    paths = {product.path for product in products}
    plan = {path: next((str(how) for name, how in rules if fnmatchcase(path, name)), "") for path in paths}
    if tp > 1 and not any("rowwise" in style for style in plan.values()):
        raise TuningError(f"Transformers has no tensor-parallel plan for {type(model).__name__}. Use --tp 1.")
    return plan


def _divided(size: int, tp: int, what: str) -> int:
    if size % tp:
        raise TuningError(
            f"The model's {what} ({size:,}) cannot be divided among {tp} GPUs. Choose another --tp."
        )
    return size // tp


def _kv_heads(count: int, tp: int) -> int:
    """With more GPUs than key-value heads, each GPU holds a copy of one."""
    return 1 if tp % count == 0 else _divided(count, tp, "key-value heads")


def _products(recorder: Recorder, plan: Mapping[str, str], tp: int) -> list[Layer]:
    kv_heads = {path: sizes["kv_heads"] for path, sizes in recorder.attention}
    for _, sizes in recorder.attention:
        _divided(sizes["heads"], tp, "attention heads")
    joined: dict[object, Layer] = {}
    for product in recorder.products:
        parent, _, leaf = product.path.rpartition(".")
        style = plan[product.path]
        n, k = product.n, product.k
        if "colwise" in style and leaf in ("k_proj", "v_proj") and parent in kv_heads:
            n = n // kv_heads[parent] * _kv_heads(kv_heads[parent], tp)
        elif "colwise" in style:
            n = math.ceil(n / tp) if leaf == "lm_head" else _divided(n, tp, f"{leaf} columns")
        elif "rowwise" in style:
            k = _divided(k, tp, f"{leaf} rows")
        rows = product.source.numel() // product.k
        per_token, fixed = divmod(rows, PROBE_TOKENS)
        shape = {"m": rows if fixed else per_token, "n": n, "k": k, "layout": product.layout}
        layer = Layer("gemm", _name(product.path), shape, "" if fixed else "m")
        group = (parent, id(product.source), style) if product.fusable else product
        if first := joined.get(group):
            layer = replace(first, name=f"{first.name}+{leaf}", shape=shape | {"n": first.shape["n"] + n})
        joined[group] = layer
    return list(joined.values())


def _experts(recorder: Recorder, tp: int) -> list[Layer]:
    layers = []
    for path, sizes, gated in recorder.experts:
        inner, hidden = _divided(sizes["inner"], tp, "experts' intermediate size"), sizes["hidden"]
        routed = {"m": 1, "experts": sizes["experts"], "topk": sizes["topk"]}
        up = routed | {"n": inner * (1 + gated), "k": hidden}
        layers.append(Layer("grouped_gemm", f"{_name(path)} {'gate and up' if gated else 'up'}", up, "m"))
        layers.append(Layer("grouped_gemm", f"{_name(path)} down", routed | {"n": hidden, "k": inner}, "m"))
    return layers


def _attention(recorder: Recorder, tp: int) -> list[Layer]:
    layers = []
    for path, sizes in recorder.attention:
        heads = {"heads": sizes["heads"] // tp, "kv_heads": _kv_heads(sizes["kv_heads"], tp)}
        layers.append(Layer("attention", f"{_name(path)} prefill", {"seq_q": 1} | sizes | heads, "seq_q"))
    return layers


def _name(path: str) -> str:
    """`model.layers.7.mlp.up_proj` becomes `mlp.up_proj`."""
    return re.sub(r"^.*\.\d+\.", "", path)


def _counted(layers: Sequence[Layer]) -> list[Layer]:
    keys = [json.dumps(asdict(layer)) for layer in layers]
    counts = Counter(keys)
    return [replace(layer, count=counts[key]) for key, layer in dict(zip(keys, layers, strict=True)).items()]


if __name__ == "__main__":
    try:
        print(json.dumps(asdict(model_layers(Path(sys.argv[1]), int(sys.argv[2])))))
    except WavescopeError as failure:
        print(json.dumps({"error": str(failure)}))
