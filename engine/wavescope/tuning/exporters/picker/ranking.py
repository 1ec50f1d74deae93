"""Order any list of configs for a shape, whether or not they are the ones that were timed."""

import math
import re
from itertools import combinations
from typing import Any, NamedTuple

from wavescope.tuning.exporters.picker.tables import Picker

_UNTIMED_TILE = 1.15  # such a prediction is rougher, so it must win clearly
_PER_OCTAVE = 0.1  # the same, for each halving or doubling from the nearest timed micro
_DEFAULT_STAGES = 3  # Triton's, for timings that name none
_TILE_KEY = re.compile(r"^(?:b|(?:block|tile|cta)_?(?:size_?)?)([mnk])$")


class Ranked(NamedTuple):
    position: int
    """In the list that was given."""
    timed: bool


class Ranker:
    def __init__(self, picker: Picker) -> None:
        self._picker = picker
        self._timed = [spelt(config) for config in picker.data["timed"]]
        self._macro_keys = [*spelt(dict.fromkeys(picker.data["macro_keys"]))]
        self._neutral = spelt(picker.data["neutral"])
        whole = [self._neutral | config for config in self._timed if "vendor" not in config]
        tiles = dict.fromkeys(tuple(config.get(name) for name in self._macro_keys) for config in whole)
        self._tiles = [dict(zip(self._macro_keys, tile, strict=True)) for tile in tiles if None not in tile]
        self._known: dict[Any, Any] = {}

    def rank(self, shape: Any, configs: list[dict[str, Any]], arguments: dict[str, Any]) -> list[Ranked]:
        """Best first. Left out are configs that failed, that may be too large, or that give no tile."""
        tree, features, elements, launch = self._picker.pick(**shape, _choose=lambda *problem: problem)
        table, regime = self._picker.origins[id(tree)]
        given = self._neutral | spelt({name: v for name, v in arguments.items() if isinstance(v, int)})
        tile = {name: given[name] for name in self._macro_keys if name in given}
        options = [
            ([position, option[0]], *option[1:])
            for position, config in enumerate(configs)
            for option in self._options(table, regime, tile, config)
        ]
        costs: list[tuple[float, list[Any]]] = []
        if options:
            self._picker.best((None, 0, options, True), features, elements, launch, costs)
        # The shape's region knows of local effects that these costs lack, so its own pick comes first.
        shortlist = [spelt(config) for config in self._picker.ranked(**shape) if "vendor" not in config]
        costs.sort(key=lambda pair: (pair[1][1:] != shortlist[:1], pair[0]))
        return list(dict.fromkeys(Ranked(position, timed is not None) for _, (position, timed) in costs))

    def _options(self, table: Any, regime: int, tile: dict[str, Any], config: dict[str, Any]) -> Any:
        """A config that gives only part of the tile is judged by each timed tile that has that part."""
        key = (id(table), regime, *tile.items(), *config.items())
        if key not in self._known:
            own = tile | spelt(config)
            part = {name: own[name] for name in self._macro_keys if isinstance(own.get(name), int | float)}
            if len(part) == len(self._macro_keys):
                options = [self._option(table, regime, own)]
            else:
                fitting = [
                    t for t in self._tiles if part.items() <= t.items() and part.keys() & spelt(config)
                ]
                found = (self._option(table, regime, own | whole) for whole in fitting)
                options = [(None, *option[1:]) for option in found if option]
            self._known[key] = [option for option in options if option]
        return self._known[key]

    def _option(self, table: Any, regime: int, own: dict[str, Any]) -> Any:
        """The timed config that is this one, if any, then its terms as a region lists them. Or None."""
        macro = [own[name] for name in self._macro_keys]
        data, eligible = self._picker.data, set(table["eligible"])
        distances = sorted(
            (_apart(own, timed), index not in eligible, index)
            for index, timed in enumerate(self._timed)
            if [(self._neutral | timed).get(name) for name in self._macro_keys] == macro
            and "vendor" not in timed
        )
        if distances and distances[0][0][0] == 0 and distances[0][1]:
            return None
        ran = [self._timed[index] for index in eligible if "vendor" not in self._timed[index]]
        if self._footprint(own) > max(map(self._footprint, ran), default=0):  # it may overflow shared memory
            return None
        for (octaves, _), failed, index in distances:
            if not failed:
                factor = (1 + data["margins"][index]) * (1 + _PER_OCTAVE * octaves)
                terms = self._picker.terms(data["backbones"][str(regime)][str(index)])
                return None if octaves else self._timed[index], factor, *terms, macro
        products = [math.prod(part) for size in range(4) for part in combinations(macro[:4], size)]
        pooled = zip(*data["pooled"][str(regime)], strict=True)
        backbone = [math.fsum(x * y for x, y in zip(products, term, strict=True)) for term in pooled]
        return None, _UNTIMED_TILE * (1 + max(data["margins"])), *self._picker.terms(backbone), macro

    def _footprint(self, config: dict[str, Any]) -> float:
        """In proportion to a block's shared memory: a product buffers a slice of each operand per stage."""
        tile = {name: config.get(name, 1) for name in self._macro_keys if name not in self._neutral}
        depth = tile.pop("block_k", None)
        per_stage = math.prod(tile.values()) if depth is None else depth * max(sum(tile.values()), 1)
        return float(per_stage * (config.get("num_stages") or _DEFAULT_STAGES))


def _apart(own: dict[str, Any], timed: dict[str, Any]) -> tuple[float, int]:
    """Octaves between the values that both configs have, then the number of keys that one lacks."""
    pairs = [(own[name], timed[name]) for name in own.keys() & timed.keys() if own[name] != timed[name]]
    sizes = [pair for pair in pairs if all(isinstance(value, int | float) and value > 0 for value in pair)]
    octaves = len(pairs) - len(sizes) + sum(abs(math.log2(a / b)) for a, b in sizes)
    return octaves, len(own.keys() ^ timed.keys())


def spelt(config: dict[str, Any]) -> dict[str, Any]:
    """BLOCK_SIZE_M, BM and tile_m are all block_m."""
    aliases = {"group_size_m": "group_m", "splitk": "split_k"}
    lower = {name.lower(): value for name, value in config.items()}
    return {aliases.get(name) or _TILE_KEY.sub(r"block_\1", name): value for name, value in lower.items()}
