"""The simplest product of sizes and rounded quotients that gives a column of whole numbers exactly."""

import heapq
import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, groupby

import numpy as np
from numpy.typing import NDArray

Column = NDArray[np.int64]

MAX_FACTORS = 6
MAX_TRIES = 2000  # a search that succeeds takes a few dozen
MAX_LEVELS = 4  # of a step function; with more, it could fit anything
STEP_COST = 6  # as much as three quotients, so that it is a last resort
MIN_BELOW_CAP = 8  # launches that show what a capped grid would have been
_POWERS_OF_TWO = [1 << power for power in range(1, 15)]


def find_product(
    target: Column, sizes: Mapping[str, Column], knobs: Mapping[str, Column], constants: Sequence[int] = ()
) -> str | None:
    """`sizes` are of the shape and `knobs` of the config. `constants` may divide, as may powers of two."""
    factors: dict[bytes, tuple[float, str, Column]] = {}
    for cost, text, values in sorted(_factors(sizes, knobs, constants), key=lambda factor: factor[0]):
        if values.min() > 0 and np.ptp(values) and not (target % values).any():
            factors.setdefault(values.tobytes(), (cost, text, values))
    costs = [cost for cost, _, _ in factors.values()]
    texts = [text for _, text, _ in factors.values()]
    table = np.array([values for _, _, values in factors.values()], dtype=np.int64).reshape(-1, len(target))
    queue: list[tuple[float, tuple[int, ...]]] = [(0, ())]
    best: tuple[float, str | None] = (math.inf, None)
    for _ in range(MAX_TRIES):
        if not queue or queue[0][0] >= best[0]:
            break
        spent, used = heapq.heappop(queue)
        left = target // table[list(used)].prod(axis=0)
        # A constant costs a little, so that a name is used where one serves.
        rest, cost = (_step_function(left, sizes), STEP_COST) if np.ptp(left) else (str(left[0]), 0.5)
        if rest and (total := spent + cost * (rest != "1")) < best[0]:
            best = total, product([rest, *(texts[index] for index in used)])
        first = max(used, default=0)
        for index in first + np.flatnonzero(~(left % table[first:]).any(axis=1) & (len(used) < MAX_FACTORS)):
            heapq.heappush(queue, (spent + costs[index], (*used, int(index))))
    return best[1]


def find_capped(
    target: Column, sizes: Mapping[str, Column], knobs: Mapping[str, Column], constants: Sequence[int] = ()
) -> tuple[str, int] | None:
    """For a persistent kernel, whose grid is min(tiles, cap): the formula of the tiles, and the cap."""
    below = target < target.max()
    if below.sum() < MIN_BELOW_CAP:
        return None
    sizes, knobs = ({name: values[below] for name, values in group.items()} for group in (sizes, knobs))
    tiles = find_product(target[below], sizes, knobs, constants)
    return (tiles, int(target.max())) if tiles else None


def product(factors: Sequence[str]) -> str:
    return " * ".join(factor for factor in factors if factor != "1") or "1"


def _step_function(target: Column, sizes: Mapping[str, Column]) -> str | None:
    """For a wrapper that picks its chunk size from the next power of two of one size."""
    for name, values in sizes.items():
        edges = 2 ** np.ceil(np.log2(values)).astype(np.int64)
        pairs = sorted(set(zip(edges.tolist(), target.tolist(), strict=True)))
        levels = [list(run)[-1] for _, run in groupby(pairs, key=lambda pair: pair[1])]
        if len(pairs) == len(dict(pairs)) and len(levels) <= MAX_LEVELS:
            steps = "".join(f"{level} if {name} <= {edge} else " for edge, level in levels[:-1])
            return f"({steps}{levels[-1][1]})"
    return None


def _factors(
    sizes: Mapping[str, Column], knobs: Mapping[str, Column], constants: Sequence[int]
) -> Iterator[tuple[float, str, Column]]:
    """Each candidate, with a cost that counts what a reader must take in."""
    yield from ((1, name, values) for name, values in {**sizes, **knobs}.items())
    divisors: list[tuple[float, str, Column | int]] = [
        *_products(knobs, 2),
        *((1.1, name, values) for name, values in sizes.items()),
        *((1.2, str(number), number) for number in sorted({*_POWERS_OF_TWO, *constants} - {0, 1})),
        *((2.2, f"{times} * {name}", times * values) for name, values in knobs.items() for times in (2, 4)),
    ]
    for above_cost, above, numerator in _products(sizes, 4):
        for below_cost, below, denominator in divisors:
            cost = above_cost + below_cost
            yield cost, f"cdiv({above}, {below})", -(-numerator // denominator)
            yield (
                cost + 0.3,
                f"({above} // {f'({below})' if ' ' in below else below})",
                numerator // denominator,
            )


def _products(columns: Mapping[str, Column], most: int) -> Iterator[tuple[float, str, Column]]:
    for count in range(1, most + 1):
        for names in combinations(columns, count):
            yield count, " * ".join(names), np.prod([columns[name] for name in names], axis=0)
