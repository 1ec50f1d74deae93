"""One Python file that picks a config in microseconds, and lets `triton.autotune` skip its timing."""

import ast
import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from importlib import resources
from string import Template
from typing import Any

from wavescope.tuning.errors import TuningError
from wavescope.tuning.exporters.precompile import shortlist
from wavescope.tuning.exporters.regions import Region, find_regions
from wavescope.tuning.model.model import Model
from wavescope.tuning.model.waves import ALIGNMENT_CLASSES, BLOCKS_PER_SM
from wavescope.tuning.shapes import formulas, routing
from wavescope.tuning.shapes.geometry import macro_values
from wavescope.tuning.shapes.mapping import COUNTS, VENDOR, Config, KernelMapping
from wavescope.tuning.tunables import kernel_code


def picker_source(
    model: Model, stamp: Mapping[str, Any], vendor: bool = False, limit: int | None = None
) -> str:
    """`limit` caps the configs of each specialization, so that no more than those are ever compiled."""
    mapping = model.mapping
    usable = model.coverage.eligible * [vendor or VENDOR not in config for config in model.configs]
    specializations = [index for index, runs in enumerate(usable) if runs.any()]
    if not specializations:
        raise TuningError("No tile config ran correctly, so there is nothing to export.")
    tables = [_table(model, specialization, vendor, limit) for specialization in specializations]
    used = sorted({row[0] for table in tables for rows in table["rows"] for row in rows})
    # Everything that came from a user is data inside one string literal; only checked formulas become code.
    data = {"stamp": stamp, "configs": {i: _as_used(model.configs[i]) for i in used}, "tables": tables}
    template = resources.files(__package__).joinpath("picker.py.template").read_text("utf-8")
    return Template(template).substitute(
        _code(mapping),
        sm_count=int(model.sm_count),
        blocks=tuple(BLOCKS_PER_SM.tolist()),
        data=repr(json.dumps(data, separators=(",", ":"))),
    )


def _as_used(config: Config) -> dict[str, Any]:
    """Helion's block sizes go back as its one list."""
    derived = [name for name in config if "block_sizes" in config and name[:-1] == "block_"]
    return {name: value for name, value in config.items() if name not in derived}


def _table(model: Model, specialization: int, vendor: bool, limit: int | None) -> dict[str, Any]:
    only = shortlist(model, specialization, limit).configs if limit else None
    if only is not None and vendor:
        only += [
            i
            for i, c in enumerate(model.configs)
            if VENDOR in c and model.coverage.eligible[specialization, i]
        ]
    macros = macro_values(model.mapping, model.configs)
    trees, rows = [], []
    for level, root in enumerate(find_regions(model, specialization, vendor, only)):
        used: dict[int, None] = {}
        trees.append(_nested(root, used))
        backbone = model.wave_model.backbone[
            ALIGNMENT_CLASSES * int(model.coverage.family[specialization]) + level
        ]
        rows.append(
            [[i, [_tidy(v) for v in macros[i]], [float(f"{v:.5g}") for v in backbone[i]]] for i in used]
        )
    return {"variant": dict(model.specializations[specialization]), "trees": trees, "rows": rows}


def _tidy(value: float) -> float | int:
    return int(value) if value == int(value) else float(value)


def _nested(region: Region, used: dict[int, None]) -> list[Any]:
    if region.low and region.high:
        return [region.feature, _tidy(region.bound), _nested(region.low, used), _nested(region.high, used)]
    used.update(dict.fromkeys(index for index, _ in region.shortlist))
    return [[index, round(factor, 3)] for index, factor in region.shortlist]


def _code(mapping: KernelMapping) -> dict[str, str]:
    """The pieces of `ranked`. Its own locals start with an underscore, so that no dim can shadow them."""
    macro_keys, defaults = sorted(mapping.macro_keys), mapping.shape_defaults
    every = (mapping.grid, mapping.loops, mapping.elements, *mapping.strides, *defaults.values())
    read = {name for formula in every for name in formulas.names(formula)}
    if bad := [n for n in (*mapping.dims, *defaults, *read) if n.startswith("_") or not n.isidentifier()]:
        raise TuningError(f"The picker cannot use the name {bad[0]!r}. Rename it in the kernel's mapping.")
    optional = [*defaults, *([COUNTS] if COUNTS in read else [])]
    required = [dim for dim in mapping.dims if dim not in defaults]
    specialization = [name for name in defaults if name not in mapping.dims]
    lines = [
        f"if {dim} is None:\n        {dim} = {_python(defaults[dim])}"
        for dim in defaults
        if dim in mapping.dims
    ]
    lines += [
        f"if {n} is None:\n        {n} = _variant.get({n!r}, {_python(defaults[n])})" for n in specialization
    ]
    lines += [f"{COUNTS} = {COUNTS} and tuple({COUNTS})"] if COUNTS in read else []
    lines += [f"_s{i} = _HALVINGS[({_python(stride)}) % 8]" for i, stride in enumerate(mapping.strides)]
    strides = [f"_s{i}" for i in range(len(mapping.strides))]
    level = {0: "0", 1: "_RAGGEDNESS[_s0]"}.get(len(strides), "_RAGGEDNESS[_s0 if _s0 < _s1 else _s1]")
    routed = any("expert_tiles" in formula for formula in every)
    tiles = f"\n\n@lru_cache(maxsize=4096)\n{_copied(routing.expert_tiles)}" if routed else ""
    return {
        "dims": repr(tuple(mapping.dims)),
        "parameters": ", ".join([*required, *(f"{name}=None" for name in optional)]),
        "variant_names": repr(tuple(specialization)),
        "variant_values": "".join(f"{name}, " for name in specialization),
        "prepare": "\n    ".join(lines) or "pass",
        "level": level,
        "features": _listed([*mapping.dims, *strides]),
        "macro_keys": "".join(f"{name}, " for name in macro_keys),
        "elements": _python(mapping.elements),
        "grid": _python(mapping.grid),
        "loops": _python(mapping.loops),
        "helpers": f"\n\n{_copied(kernel_code.function_digests)}{tiles}",
    }


def _listed(names: Sequence[str]) -> str:
    return f"({', '.join(names)},)"


def _copied(original: Callable[..., object]) -> str:
    function = ast.parse(inspect.getsource(original)).body[0]
    assert isinstance(function, ast.FunctionDef)
    function.returns = None
    for argument in function.args.args:
        argument.annotation = None
    return f"{ast.unparse(function)}\n"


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
