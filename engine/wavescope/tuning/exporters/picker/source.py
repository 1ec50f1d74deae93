"""One Python file that picks a config in microseconds, and lets `triton.autotune` skip its timing."""

import ast
import inspect
import json
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from wavescope.kernels.gpu import autotuner
from wavescope.tuning.errors import TuningError
from wavescope.tuning.exporters.picker import hook, ranking, stamp, tables
from wavescope.tuning.exporters.precompile import shortlist
from wavescope.tuning.exporters.regions import Region, find_regions
from wavescope.tuning.model.model import Model
from wavescope.tuning.model.waves import ALIGNMENT_CLASSES, BLOCKS_PER_SM
from wavescope.tuning.shapes import formulas, gpu_names
from wavescope.tuning.shapes.geometry import CLASS_BY_HALVINGS, HALVINGS, Floats, macro_values, wave_count
from wavescope.tuning.shapes.mapping import COUNTS, VENDOR, Config, KernelMapping
from wavescope.tuning.shapes.routing import expert_tiles
from wavescope.tuning.tunables.kernel_code import function_digests

_STDLIB = sys.stdlib_module_names
_FILE = """\
'''Picks a kernel config from a shape, with no timing. Written by Wavescope; needs the standard library alone.

    pick(**shape)           the best config, as a dict; keys such as dtype may be given too
    cached_pick(**shape)    the same, remembered; the dict is shared, so do not change it
    ranked(**shape)         the shortlist for this shape, best first
    attach(kernel)          makes a kernel under @triton.autotune take a pick for each shape, and time nothing
    triton_hook()           the same as an `early_config_prune`, which picks once for each autotune key
    check()                 warns if this device, these versions or this kernel differ from STAMP
'''

{runtime}

{pick}

_picker = Picker(json.loads({data!r}), pick)
expert_tiles = functools.lru_cache(maxsize=4096)(expert_tiles)
_best, ranked, check = _picker.best, _picker.ranked, _picker.check
cached_pick = functools.lru_cache(maxsize=1 << 16)(pick)
triton_hook, attach = functools.partial(Hook, _picker), functools.partial(attach_picker, _picker)
STAMP = _picker.data["stamp"]
CONFIGS = [_picker.data["timed"][index] for index in _picker.data["picked"]]
__all__ = ["CONFIGS", "STAMP", "attach", "cached_pick", "check", "pick", "ranked", "triton_hook"]
"""


def picker_source(
    model: Model, run_stamp: Mapping[str, Any], vendor: bool = False, limit: int | None = None
) -> str:
    """`limit` caps the configs of each specialization, so that no more than those are ever compiled."""
    mapping = model.mapping
    usable = model.coverage.eligible * [vendor or VENDOR not in config for config in model.configs]
    if not usable.any():
        raise TuningError("No tile config ran correctly, so there is nothing to export.")
    fitted = [_table(model, index, vendor, limit) for index, own in enumerate(usable) if own.any()]
    # Everything that came from a user is data inside one string literal; only checked formulas become code.
    data = {
        "stamp": run_stamp,
        "sm_count": int(model.sm_count),
        "blocks_per_sm": BLOCKS_PER_SM.tolist(),
        "timed": [_as_used(config) for config in model.configs],
        "picked": sorted({row[0] for table in fitted for rows in table["macros"] for row in rows}),
        "tables": fitted,
        **_names(model),
        **_coefficients(model, fitted),
    }
    text = json.dumps(data, separators=(",", ":"))
    return _FILE.format(runtime=_runtime(), pick=_pick(mapping), data=text)


def _runtime() -> str:
    """The picker's modules and the functions that they import, under one list of imports."""
    imports, bodies = {"import functools", "import json"}, []
    for part in (
        wave_count,
        expert_tiles,
        function_digests,
        gpu_names,
        autotuner,
        stamp,
        tables,
        ranking,
        hook,
    ):
        nodes = ast.parse(inspect.getsource(inspect.getmodule(part) or ast)).body
        own = [node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]
        imports |= {line for line in map(ast.unparse, own) if line.split()[1].split(".")[0] in _STDLIB}
        lines = inspect.getsource(part).splitlines()
        bodies.append("\n".join(lines[own[-1].end_lineno :] if inspect.ismodule(part) else lines).strip())
    return "\n\n\n".join(["from __future__ import annotations", "\n".join(sorted(imports)), *bodies])


def _as_used(config: Config) -> dict[str, Any]:
    """Helion's block sizes go back as its one list."""
    derived = [name for name in config if "block_sizes" in config and name[:-1] == "block_"]
    return {name: value for name, value in config.items() if name not in derived}


def _table(model: Model, specialization: int, vendor: bool, limit: int | None) -> dict[str, Any]:
    only = shortlist(model, specialization, limit).configs if limit else None
    if only is not None and vendor:
        eligible = model.coverage.eligible[specialization]
        only += [index for index, config in enumerate(model.configs) if VENDOR in config and eligible[index]]
    macros = macro_values(model.mapping, model.configs)
    trees, rows = [], []
    for root in find_regions(model, specialization, vendor, only):
        used: dict[int, None] = {}
        trees.append(_nested(root, used))
        rows.append([[index, [_tidy(value) for value in macros[index]]] for index in used])
    return {
        "specialization": dict(model.specializations[specialization]),
        "first_regime": ALIGNMENT_CLASSES * int(model.coverage.family[specialization]),
        "eligible": np.flatnonzero(model.coverage.eligible[specialization]).tolist(),
        "trees": trees,
        "macros": rows,
    }


def _names(model: Model) -> dict[str, Any]:
    mapping = model.mapping
    ends = zip(
        mapping.dims, model.coverage.smallest.min(axis=0), model.coverage.largest.max(axis=0), strict=True
    )
    fixed = {dim: int(smallest) for dim, smallest, largest in ends if smallest == largest}
    return {
        "dims": mapping.dims,
        "required": [dim for dim in mapping.dims if dim not in mapping.shape_defaults],
        "varied": [dim for dim in mapping.dims if dim not in fixed],
        "read_by_formulas": [name for name in mapping.shape_defaults if name not in mapping.dims],
        "macro_keys": sorted(mapping.macro_keys),
        # A kernel with no split_k is one with a split_k of 1. No such rule holds for a tile size.
        "neutral": {name: value for name, value in mapping.config_defaults.items() if value == 1},
    }


def _coefficients(model: Model, fitted: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The backbone of every config that may run, since a kernel's own list may hold any of them."""
    backbones: dict[int, dict[int, list[float]]] = defaultdict(dict)
    for table in fitted:
        for regime, _ in enumerate(table["trees"], start=table["first_regime"]):
            backbones[regime] |= {
                i: _rounded(model.wave_model.backbone[regime, i]) for i in table["eligible"]
            }
    pooled = {regime: [_rounded(row) for row in model.wave_model.pooled[regime]] for regime in backbones}
    return {"backbones": backbones, "pooled": pooled, "margins": _rounded(model.coverage.margin)}


def _rounded(values: Floats) -> list[float]:
    return [_tidy(float(f"{value:.5g}")) for value in values]


def _tidy(value: float) -> float | int:
    return int(value) if value == int(value) else float(value)


def _nested(region: Region, used: dict[int, None]) -> list[Any]:
    if region.low and region.high:
        return [region.feature, _tidy(region.bound), _nested(region.low, used), _nested(region.high, used)]
    used.update(dict.fromkeys(index for index, _ in region.shortlist))
    return [[index, round(factor, 3)] for index, factor in region.shortlist]


def _pick(mapping: KernelMapping) -> str:
    """`Picker.pick`. Its own names start with an underscore, so that no dim can shadow them."""
    defaults = mapping.shape_defaults
    every = (mapping.grid, mapping.loops, mapping.elements, *mapping.strides, *defaults.values())
    read = {name for formula in every for name in formulas.names(formula)}
    if bad := [n for n in (*mapping.dims, *defaults, *read) if n.startswith("_") or not n.isidentifier()]:
        raise TuningError(f"The picker cannot use the name {bad[0]!r}. Rename it in the kernel's mapping.")
    optional = [f"{name}=None" for name in (*defaults, *read & {COUNTS})]
    parameters = ", ".join([*(dim for dim in mapping.dims if dim not in defaults), *optional])
    keys = "".join(f"{name}, " for name in defaults if name not in mapping.dims)
    lines = [f"_timed, _trees = _picker[({keys}*_more.items(),)]"]
    for name, formula in defaults.items():
        value = _python(formula) if name in mapping.dims else f"_timed.get({name!r}, {_python(formula)})"
        lines.append(f"if {name} is None: {name} = {value}")
    lines += [f"{COUNTS} = {COUNTS} and tuple({COUNTS})"] if COUNTS in read else []
    strides = [f"_s{i}" for i in range(len(mapping.strides))]
    lines += [f"{s} = {HALVINGS}[({_python(f)}) % 8]" for s, f in zip(strides, mapping.strides, strict=True)]
    least = "_s0 if _s0 < _s1 else _s1" if len(strides) > 1 else "_s0"
    level = f"{CLASS_BY_HALVINGS}[{least}]" if strides else "0"
    macro = ", ".join(sorted(mapping.macro_keys))
    launch = f"lambda {macro}: ({_python(mapping.grid)}, {_python(mapping.loops)})"
    features = ", ".join([*mapping.dims, *strides])
    elements = _python(mapping.elements)
    lines.append(f"return (_choose or _best)(_trees[{level}], ({features},), {elements}, {launch})")
    return "\n    ".join([f"def pick(*, {parameters}, _choose=None, **_more):", *lines])


class _Inline(ast.NodeTransformer):
    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        if not (isinstance(node.func, ast.Name) and node.func.id == "cdiv"):
            return node
        return ast.UnaryOp(
            ast.USub(), ast.BinOp(ast.UnaryOp(ast.USub(), node.args[0]), ast.FloorDiv(), node.args[1])
        )


def _python(formula: str) -> str:
    return ast.unparse(_Inline().visit(ast.parse(ast.unparse(formulas.parse(formula)), mode="eval")))
