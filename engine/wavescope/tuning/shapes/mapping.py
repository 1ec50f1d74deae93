"""The unified mapping: any tile kernel's shape and config become a grid size G and a loop count L.

A *shape* is one flat dict. The keys in `KernelMapping.dims` are sizes; `counts` is a grouped GEMM's rows
per expert; every other key (dtype, layout, head_dim, causal) is its *specialization*, with its own tables.
A *config* is a flat dict too. Keys that G or L read are its *macro*, and the rest its *micro*.
"""

import json
import keyword
import math
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from decimal import Decimal
from typing import Any

import numpy as np

from wavescope.errors import LimitError
from wavescope.tuning.errors import TuningError
from wavescope.tuning.shapes import formulas

Shape = Mapping[str, Any]
Config = Mapping[str, Any]

VENDOR = "vendor"
"""The key that marks a library call with no tile of its own, as in `{"vendor": "torch.mm"}`."""
COUNTS = "counts"
MAX_SIZE = 2**31  # kernels index with 32 bits
MAX_EXPERTS = 4096
_NUMERAL = re.compile(r"\d[\d,_]*(?:\.\d*)?(?:[eE]\+?\d{1,6})?", re.ASCII)


@dataclass(frozen=True, slots=True)
class KernelMapping:
    """A kernel's shape-to-(G, L) rule, as formulas, so that it is stored with a run and exported."""

    name: str
    dims: tuple[str, ...]
    grid: str
    loops: str
    elements: str = "0"
    """Elements that the kernel must read and write: the memory-bound term. Reads the shape alone."""
    strides: tuple[str, ...] = ()
    """Leading strides, at most three; loads vectorise only where they are multiples of 8."""
    shape_defaults: Mapping[str, str] = field(default_factory=dict)
    """Formulas for dims, or specialization keys that formulas read, which a shape may leave out."""
    config_defaults: Mapping[str, int] = field(default_factory=dict)
    """Values for macro keys that a config leaves out; a vendor library is modelled with this tile."""

    def __post_init__(self) -> None:
        for dim in self.dims:
            if not dim.isidentifier() or keyword.iskeyword(dim) or dim in formulas.FUNCTION_NAMES:
                raise TuningError(f"{dim!r} cannot name a dimension: use letters, digits and underscores.")
        if len(self.strides) > 3:
            raise TuningError(f"A mapping may list three strides; {self.name!r} lists {len(self.strides)}.")
        for formula in (self.grid, self.loops, self.elements, *self.strides, *self.shape_defaults.values()):
            formulas.parse(formula)

    @property
    def macro_keys(self) -> frozenset[str]:
        read = formulas.names(self.grid) | formulas.names(self.loops)
        return read - {*self.dims, *self.shape_defaults, COUNTS}

    @property
    def required_dims(self) -> list[str]:
        return [dim for dim in self.dims if dim not in self.shape_defaults]

    @property
    def is_built_in(self) -> bool:
        """A user's kernel is named after its file, which may well be gemm.py."""
        return self.name in BUILT_IN and self.dims == BUILT_IN[self.name].dims

    def macro(self, config: Config) -> dict[str, Any]:
        keys = self.macro_keys | {VENDOR}
        return {name: value for name, value in config.items() if name in keys}

    def micro(self, config: Config) -> dict[str, Any]:
        keys = self.macro_keys | {VENDOR}
        return {name: value for name, value in config.items() if name not in keys}

    def specialization(self, shape: Shape) -> dict[str, Any]:
        return {name: value for name, value in shape.items() if name not in self.dims and name != COUNTS}

    def complete(self, shape: Shape) -> dict[str, Any]:
        """The shape with every dim present and checked. Specialization keys are left as given."""
        full = dict(shape)
        if full.get(COUNTS) is not None:
            _add_routing(full)
        for dim in self.dims:
            if dim not in full and dim in self.shape_defaults:
                full[dim] = int(formulas.evaluate(self.shape_defaults[dim], full))
            if dim not in full:
                needed = ", ".join(self.required_dims)
                raise TuningError(f"The shape lacks {dim}. This kernel's shapes need {needed}.")
            full[dim] = checked_size(dim, full[dim])
        return full

    def variables(self, shape: Shape) -> dict[str, Any]:
        """What formulas may read of a complete shape, whose dims may be arrays."""
        values = {COUNTS: None, **shape}
        for name, formula in self.shape_defaults.items():
            if name not in values:
                values[name] = formulas.evaluate(formula, values)
        return values

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> "KernelMapping":
        fields = json.loads(text)
        return cls(**fields | {"dims": tuple(fields["dims"]), "strides": tuple(fields.get("strides", ()))})


def _add_routing(shape: dict[str, Any]) -> None:
    counts = shape[COUNTS]
    if isinstance(counts, str) or not hasattr(counts, "__len__") or any(_not_a_count(c) for c in counts):
        raise TuningError("counts must list each expert's rows as whole numbers, such as counts=40,0,7,81.")
    if len(counts) > MAX_EXPERTS:
        raise LimitError(f"counts lists {len(counts):,} experts; the limit is {MAX_EXPERTS:,}.")
    shape[COUNTS] = tuple(int(rows) for rows in counts)
    if shape.setdefault("experts", len(counts)) != len(counts):
        raise TuningError(f"counts lists {len(counts)} experts, but experts is {shape['experts']}.")
    shape.setdefault("m", -(-sum(shape[COUNTS]) // checked_size("topk", shape.get("topk", 1))))


def _not_a_count(value: Any) -> bool:
    if isinstance(value, str) or not 0 <= value <= MAX_SIZE:
        refuse_oversize("A count", value)
        return True
    return bool(value != int(value))


def checked_size(name: str, value: Any) -> int:
    refuse_oversize(name, value)
    if isinstance(value, str | tuple | list | dict | None) or not value >= 1 or value % 1:
        raise TuningError(f"{name} must be a whole number of at least 1, not {value!r}.")
    return int(value)


def refuse_oversize(name: str, value: Any) -> None:
    """Names the limit for any finite number past it, even one so long that it was left as text."""
    if isinstance(value, str) and _NUMERAL.fullmatch(value):
        value = Decimal(re.sub("[,_]", "", value))
    if isinstance(value, np.number):
        value = value.item()
    if isinstance(value, int | float | Decimal) and MAX_SIZE < value < math.inf:
        shown = f"{value:,.0f}" if value < 1e15 else f"{Decimal(value):.3g}"
        raise LimitError(f"{name} is {shown}; the limit on a size is {MAX_SIZE:,}.")


def key(values: Mapping[str, Any] | list[Any]) -> str:
    """The one spelling of a shape, specialization or config: JSON with sorted keys. Tables store this."""
    return json.dumps(values, sort_keys=True, separators=(",", ":"), ensure_ascii=False, default=_plain)


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


_A_STRIDE = "m if layout == 'tn' or layout == 'tt' else k"
_B_STRIDE = "k if layout == 'nt' or layout == 'tt' else n"

GEMM = KernelMapping(
    name="gemm",
    dims=("m", "n", "k", "batch"),
    grid="batch * cdiv(m, block_m) * cdiv(n, block_n) * split_k",
    loops="cdiv(k, block_k * split_k)",
    elements="batch * (m * k + k * n + m * n)",
    strides=(_A_STRIDE, _B_STRIDE, "n"),
    # In a layout, "n" is row-major and "t" is transposed: a linear layer is "nt".
    shape_defaults={"batch": "1", "layout": "'nn'"},
    config_defaults={"block_m": 128, "block_n": 128, "block_k": 64, "split_k": 1},
)

GROUPED_GEMM = KernelMapping(
    name="grouped_gemm",
    dims=("m", "n", "k", "experts", "topk"),
    grid="expert_tiles(counts, m, topk, experts, block_m) * cdiv(n, block_n)",
    loops="cdiv(k, block_k)",
    # A block as large as any batch counts the experts that have rows: only their weights are read.
    elements=f"expert_tiles(counts, m, topk, experts, {MAX_SIZE}) * k * n + m * topk * (k + n)",
    strides=("k", "n"),
    shape_defaults={"topk": "1"},
    config_defaults={"block_m": 128, "block_n": 128, "block_k": 64},
)

ATTENTION = KernelMapping(
    name="attention",
    dims=("seq_q", "seq_kv", "batch", "heads", "kv_heads"),
    grid="batch * heads * cdiv(seq_q, block_m)",
    # The causal mask ends at the last key, so the mean block of queries skips half of seq_q.
    loops="cdiv(seq_kv - (max(min(seq_q, seq_kv) - block_m, 0) / 2 if causal else 0), block_n)",
    elements="2 * batch * head_dim * (heads * seq_q + kv_heads * seq_kv)",
    shape_defaults={"seq_kv": "seq_q", "batch": "1", "kv_heads": "heads", "head_dim": "64", "causal": "0"},
    config_defaults={"block_m": 128, "block_n": 64},
)

BUILT_IN = {mapping.name: mapping for mapping in (GEMM, GROUPED_GEMM, ATTENTION)}
