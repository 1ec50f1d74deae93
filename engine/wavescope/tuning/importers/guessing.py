"""A mapping for timings whose file does not say how the kernel is launched."""

import json
import re
from collections.abc import Collection, Sequence
from dataclasses import replace

import pandas as pd

from wavescope.tuning.errors import TuningError
from wavescope.tuning.importers.options import ImportOptions
from wavescope.tuning.importers.timings import config_name
from wavescope.tuning.shapes.mapping import ATTENTION, GEMM, GROUPED_GEMM, VENDOR, KernelMapping

# More would not fit in a formula.
MAX_DIMS = 12
MAX_TILE_KEYS = 6


def built_in_mapping(shape_keys: Collection[str]) -> KernelMapping | None:
    names = set(shape_keys)
    if {"n", "k"} <= names and ({"m", "experts"} <= names or "counts" in names):
        return GROUPED_GEMM
    if {"m", "n", "k"} <= names:
        return GEMM
    return ATTENTION if {"seq_q", "heads"} <= names else None


def guess_mapping(name: str, dims: Sequence[str], configs: "pd.Series[str]") -> tuple[KernelMapping, str]:
    """A built-in mapping where the sizes are its own; else G is volume over tile, and a note says so."""
    parsed = [json.loads(text) for text in configs.unique()]
    tiles = sorted(
        key
        for key in (parsed[0] if parsed else ())
        if re.fullmatch(r"\w*(block|tile)\w*", key, re.ASCII) and key.isidentifier()
        if all(isinstance(config.get(key), int) and config[key] > 0 for config in parsed)
    )[:MAX_TILE_KEYS]
    known = built_in_mapping(dims)
    if known and set(dims) <= set(known.dims) and any(tile in known.macro_keys for tile in tiles):
        return known, ""
    if not 0 < len(dims) <= MAX_DIMS:
        raise TuningError(f"A shape needs 1 to {MAX_DIMS} sizes, and {name!r} has {len(dims)}.")
    volume = " * ".join(dims)
    mapping = KernelMapping(name, tuple(dims), "1", "1")  # refuses a bad name before a formula holds it
    grid = f"cdiv({volume}, {' * '.join(tiles)})" if tiles else volume
    return replace(mapping, grid=grid, elements=volume), guess_note(grid)


def checked_for_tiles(mapping: KernelMapping, configs: "pd.Series[str]") -> tuple[KernelMapping, str]:
    """A built-in mapping, without its waves if no config gives a tile: they would be made up."""
    own = [config for config in map(json.loads, configs.unique()) if VENDOR not in config]
    if not own or any(mapping.macro_keys & config.keys() for config in own):
        return mapping, ""
    note = "No column gives the tile, so waves are not modelled. Rename one with --column, or give --grid."
    return replace(mapping, grid="1", loops=" * ".join(mapping.dims)), note


def guess_note(grid: str) -> str:
    return f"The files give no launch, so G is {grid} and L is 1. --grid and --loops set them."


def with_formulas(mapping: KernelMapping, options: ImportOptions, configs: "pd.Series[str]") -> KernelMapping:
    """The user's own formulas, with names spelt as the timings spell them."""
    own = {config_name(name): name for text in configs.unique() for name in json.loads(text)}

    def spelt(formula: str) -> str:
        return re.sub(
            r"[A-Za-z_]\w*", lambda name: own.get(config_name(name[0]), config_name(name[0])), formula
        )

    grid, loops = options.grid and spelt(options.grid), options.loops and spelt(options.loops)
    return replace(mapping, grid=grid or mapping.grid, loops=loops or mapping.loops)
