"""A pick: find the shape's region, and work out the latency of the few configs that it lists."""

import math
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

from wavescope.tuning.exporters.picker.stamp import check_stamp
from wavescope.tuning.shapes.geometry import wave_count

_EXACT_WAVES = 48  # beyond this a step is under 2% of the latency, and a line serves
_MILD_KEYS = ("layout", "score")
_DTYPES = {"fp16": "float16", "bf16": "bfloat16", "fp32": "float32"}


class Picker(dict[tuple[Any, ...], Any]):
    """Maps the specialization keys of a call to the table for them, which is unpacked at first use.

    `pick(**shape)` is generated from the kernel's formulas. It calls `best`, or its `_choose` if given, with
    the shape's tree, what that is cut on, the elements moved, and G and L as a function of a macro.
    """

    def __init__(self, data: dict[str, Any], pick: Callable[..., Any]) -> None:
        self.data = data
        self.pick = pick
        self.sm_count: int = data["sm_count"]
        self.origins: dict[int, tuple[dict[str, Any], int]] = {}  # each tree's table and regime, by its id

    def best(self, node: Any, features: Any, elements: float, launch: Any, costs: Any = None) -> Any:
        """The cheapest config of the shape's region. Each config and its cost also go to `costs`."""
        feature, bound, low, high = node
        while feature is not None:
            feature, bound, low, high = low if features[feature] <= bound else high
        best, least = low[0][0], math.inf
        if high or costs is not None:
            for config, factor, memory, rows, macro in low:
                grid, loops = launch(*macro)
                waves = wave_count(grid, self.sm_count)
                a, b, c, d = rows[waves if waves <= _EXACT_WAVES else -1]
                cost = factor * ((a * grid + c) * loops + b * grid + d + memory * elements)
                if cost < least:
                    best, least = config, cost
                if costs is not None:
                    costs.append((cost, config))
        return best.copy()

    def ranked(self, /, **shape: Any) -> list[dict[str, Any]]:
        costs: list[tuple[float, dict[str, Any]]] = []
        self.pick(**shape, _choose=partial(self.best, costs=costs))
        return [config.copy() for _, config in sorted(costs, key=lambda pair: pair[0])]

    def check(self, kernel_hash: str | None = None, device: str | None = None) -> list[str]:
        """Warn of each difference from STAMP, and return them. `kernel_hash` may be the kernel's source."""
        return check_stamp(self.data["stamp"], self.sm_count, kernel_hash, device)

    def __missing__(self, key: tuple[Any, ...]) -> Any:
        """The table of the specialization most like the one asked for; among equals, the most timed."""
        names, tables = self.data["read_by_formulas"], self.data["tables"]
        given = {name: value for name, value in zip(names, key, strict=False) if value is not None}
        asked = {name: _plain(value) for name, value in (given | dict(key[len(names) :])).items()}
        known = {name for table in tables for name in table["specialization"]}
        for name in asked.keys() - known - {"dtype", *names}:
            keys = [*self.data["dims"], *sorted(known)]
            raise TypeError(f"{name!r} is not a size or variant key of this kernel: {keys}")
        usual = tables[0]["specialization"] | asked  # keys left out keep the values of the most timed
        table = min(tables, key=lambda t: [_distance(keys, t["specialization"]) for keys in (asked, usual)])
        if any(table["specialization"].get(name, value) != value for name, value in asked.items()):
            warnings.warn(f"{asked} was not timed; picking as for {table['specialization']}", stacklevel=3)
        if not self:
            self.check()
        if "unpacked" not in table:
            table["unpacked"] = [self._unpacked(table, level) for level in range(len(table["trees"]))]
        self[key] = table["specialization"], table["unpacked"]
        return self[key]

    def _unpacked(self, table: dict[str, Any], level: int) -> tuple[Any, ...]:
        regime = table["first_regime"] + level
        backbones = self.data["backbones"][str(regime)]
        rows = {i: (*self.terms(backbones[str(i)]), macro) for i, macro in table["macros"][level]}
        tree = self._tree(table["trees"][level], rows)
        self.origins[id(tree)] = table, regime
        return tree

    def _tree(self, node: list[Any], rows: dict[int, Any]) -> tuple[Any, ...]:
        """A leaf has no feature. It holds its configs, and whether there are several."""
        if isinstance(node[0], list):
            return None, 0, [(self.data["timed"][i], f, *rows[i]) for i, f in node], len(node) > 1
        return node[0], node[1], self._tree(node[2], rows), self._tree(node[3], rows)

    def terms(self, backbone: list[float]) -> tuple[float, list[tuple[float, ...]]]:
        """The cost of an element, and for each wave the coefficients of GL, G, L and 1.

        The last row is the line that later waves follow.
        """
        a, b, c, d, memory, *steps = backbone
        blocks = self.data["blocks_per_sm"]
        per_loop, once = steps[: len(blocks)], steps[len(blocks) :]
        rows: list[tuple[float, ...]] = []
        for wave in range(_EXACT_WAVES + 1):
            rounds = [wave_count(wave, resident) for resident in blocks]
            rows.append((a, b, c + _dot(rounds, per_loop), d + _dot(rounds, once)))
        slopes = [1 / (resident * self.sm_count) for resident in blocks]
        line = (a + _dot(slopes, per_loop), b + _dot(slopes, once), c + sum(per_loop) / 2, d + sum(once) / 2)
        return memory, [*rows, line]


def _dot(left: list[float], right: list[float]) -> float:
    return math.fsum(x * y for x, y in zip(left, right, strict=True))


def _plain(value: Any) -> Any:
    text = str(value).replace("torch.", "")
    return value if isinstance(value, int | float) else _DTYPES.get(text, text)


def _distance(asked: dict[str, Any], timed: dict[str, Any]) -> tuple[float, int]:
    """How far apart two specializations' speeds may be, then in how many keys they differ."""
    differing = {name: (value, timed.get(name)) for name, value in asked.items() if value != timed.get(name)}
    pairs: list[Any] = [
        p for n, p in differing.items() if n not in _MILD_KEYS and {*p} != {"float16", "bfloat16"}
    ]
    sizes = [pair for pair in pairs if all(isinstance(size, int) and size > 0 for size in pair)]
    return len(pairs) - sum(min(pair) / max(pair) for pair in sizes), len(differing)
