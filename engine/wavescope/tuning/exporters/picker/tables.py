"""A pick: find the shape's region, and work out the latency of the few configs that it lists."""

import math
import warnings
from collections.abc import Callable
from typing import Any

from wavescope.tuning.exporters.picker.stamp import check_stamp
from wavescope.tuning.shapes.geometry import wave_count

_EXACT_WAVES = 48  # beyond this a step is under 2% of the latency, and a line serves
_MILD_KEYS = ("layout", "score")
_DTYPES = {"fp16": "float16", "bf16": "bfloat16", "fp32": "float32"}


class Picker(dict[tuple[Any, ...], Any]):
    """Maps the specialization keys of a call to the table for them, which is unpacked at first use.

    `problem(picker, **shape)` is generated from the kernel's formulas. It returns the shape's tree, what
    that is cut on, the elements read and written, and a function from a macro's values to G and L.
    """

    def __init__(self, data: dict[str, Any], problem: Callable[..., Any]) -> None:
        self.data = data
        self.problem = problem
        self.sm_count: int = data["sm_count"]

    def pick(self, /, **shape: Any) -> dict[str, Any]:
        options, costs = self._shortlist(*self.problem(self, **shape))
        best: dict[str, Any] = options[costs.index(min(costs))][0]
        return best.copy()

    def ranked(self, /, **shape: Any) -> list[dict[str, Any]]:
        options, costs = self._shortlist(*self.problem(self, **shape))
        return [options[index][0].copy() for index in sorted(range(len(costs)), key=costs.__getitem__)]

    def _shortlist(self, node: Any, features: Any, elements: float, launch: Any) -> tuple[Any, list[float]]:
        while node[0] is not None:
            node = node[2] if features[node[0]] <= node[1] else node[3]
        return node[1], self.costs(node[1], elements, launch) if len(node[1]) > 1 else [0.0]

    def costs(self, options: list[Any], elements: float, launch: Callable[..., Any]) -> list[float]:
        costs = []
        for _, factor, memory, rows, macro in options:
            grid, loops = launch(*macro)
            waves = wave_count(grid, self.sm_count)
            a, b, c, d = rows[waves if waves <= _EXACT_WAVES else -1]
            costs.append(factor * ((a * grid + c) * loops + b * grid + d + memory * elements))
        return costs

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
        table = min(tables, key=lambda table: _distance(asked, table["specialization"]))
        if any(table["specialization"].get(name, value) != value for name, value in asked.items()):
            warnings.warn(f"{asked} was not timed; picking as for {table['specialization']}", stacklevel=4)
        if not self:
            self.check()
        if "unpacked" not in table:
            table["unpacked"] = [
                self._tree(tree, {i: (terms[4], self._wave_rows(terms), macro) for i, macro, terms in rows})
                for tree, rows in zip(table["trees"], table["rows"], strict=True)
            ]
        self[key] = table["specialization"], table["unpacked"]
        return self[key]

    def _tree(self, node: list[Any], rows: dict[int, Any]) -> tuple[Any, ...]:
        if isinstance(node[0], list):
            return None, [(self.data["configs"][str(i)], factor, *rows[i]) for i, factor in node]
        return node[0], node[1], self._tree(node[2], rows), self._tree(node[3], rows)

    def _wave_rows(self, backbone: list[float]) -> list[tuple[float, ...]]:
        """For each wave, the coefficients of GL, G, L and 1. Last is the line that later waves follow."""
        a, b, c, d, _, *steps = backbone
        blocks = self.data["blocks_per_sm"]
        per_loop, once = steps[: len(blocks)], steps[len(blocks) :]
        rows: list[tuple[float, ...]] = []
        for wave in range(_EXACT_WAVES + 1):
            rounds = [wave_count(wave, resident) for resident in blocks]
            rows.append((a, b, c + _dot(rounds, per_loop), d + _dot(rounds, once)))
        slopes = [1 / (resident * self.sm_count) for resident in blocks]
        line = (a + _dot(slopes, per_loop), b + _dot(slopes, once), c + sum(per_loop) / 2, d + sum(once) / 2)
        return [*rows, line]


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
