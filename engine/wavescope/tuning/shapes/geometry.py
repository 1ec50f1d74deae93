"""Grid sizes, loop counts and waves: the mapping applied to one launch, or to many at once."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavescope.tuning.errors import TuningError
from wavescope.tuning.shapes import formulas
from wavescope.tuning.shapes.mapping import COUNTS, VENDOR, Config, KernelMapping, Shape, key

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
Flags = NDArray[np.bool_]

HALVINGS = (3, 0, 1, 0, 2, 0, 1, 0)  # of a stride, by its remainder modulo 8
CLASS_BY_HALVINGS = (2, 1, 1, 0)
_VENDOR_TILE = 64  # a library has no tile; any constant lets its latency follow the shape


def wave_count(grid: Any, blocks_at_once: Any, ceil: Callable[[Any], Any] = math.ceil) -> Any:
    """Rounds that `grid` blocks take. A nearly empty last wave is a whole round."""
    return ceil(grid / blocks_at_once)


# For arrays. Floor division would serve both, but NumPy's takes twenty times as long on floats.
wave_counts = partial(wave_count, ceil=np.ceil)


@dataclass(frozen=True, slots=True)
class Launch:
    """How one config covers one shape on a device with `sm_count` SMs (or cores)."""

    grid: int
    loops: float
    sm_count: int

    @classmethod
    def of(cls, mapping: KernelMapping, shape: Shape, config: Config, sm_count: int) -> "Launch":
        grid, loops = Shapes.of(mapping, [shape]).launches([config])
        return cls(int(grid.item()), loops.item(), sm_count)

    @property
    def waves(self) -> int:
        return int(wave_count(self.grid, self.sm_count))

    @property
    def last_wave_fill(self) -> float:
        return (self.grid - (self.waves - 1) * self.sm_count) / self.sm_count


@dataclass(frozen=True, slots=True)
class Shapes:
    """Shapes as columns."""

    mapping: KernelMapping
    columns: Mapping[str, NDArray[Any]]
    specializations: Sequence[Shape]
    specialization: Ints
    """Each shape's index into `specializations`."""

    @classmethod
    def of(cls, mapping: KernelMapping, shapes: Sequence[Shape]) -> "Shapes":
        full = [mapping.complete(shape) for shape in shapes]
        seen: dict[tuple[Any, ...], int] = {}
        index = [seen.setdefault(tuple(sorted(mapping.specialization(s).items())), len(seen)) for s in full]
        values = [mapping.variables(shape) for shape in full]
        columns = {
            name: np.array([v[name] for v in values], dtype=float if name in mapping.dims else None)
            for name in (*mapping.dims, *mapping.shape_defaults)
        }
        # An object array, so that NumPy passes each routing to a formula whole.
        columns[COUNTS] = np.fromiter((v[COUNTS] or None for v in values), object, len(values))
        return cls(mapping, columns, [dict(items) for items in seen], np.array(index, dtype=np.intp))

    @classmethod
    def sweep(cls, mapping: KernelMapping, base: Shape, sizes: Mapping[str, Floats]) -> "Shapes":
        """`base` with some dims replaced by arrays of one length."""
        one = cls.of(mapping, [{**base, **dict.fromkeys(sizes, 1)}])
        count = len(next(iter(sizes.values())))
        columns = {**one.take(np.zeros(count, dtype=np.intp)).columns, **sizes}
        # A dim that was left out may follow a swept one, as seq_kv follows seq_q.
        for name, formula in mapping.shape_defaults.items():
            if name not in base and name not in sizes:
                columns[name] = np.broadcast_to(formulas.evaluate(formula, columns), count)
        return cls(mapping, columns, one.specializations, np.zeros(count, dtype=np.intp))

    def __len__(self) -> int:
        return len(self.specialization)

    def take(self, rows: Ints | Flags | np.bool_ | slice) -> "Shapes":
        columns = {name: column[rows] for name, column in self.columns.items()}
        return Shapes(self.mapping, columns, self.specializations, self.specialization[rows])

    def per_shape(self, function: Callable[[Shape], Any], dtype: type = bool) -> NDArray[Any]:
        """A function of each shape's specialization, called once for each distinct one."""
        return np.array(list(map(function, self.specializations)), dtype)[self.specialization]

    @property
    def sizes(self) -> Floats:
        return np.stack([self.columns[dim] for dim in self.mapping.dims], axis=1).astype(float)

    @property
    def elements(self) -> Floats:
        return np.maximum(self._numbers(self.mapping.elements, self.columns, (len(self),)), 0)

    @property
    def alignment(self) -> Floats:
        """[shape, stride]: how many times, up to three, each stride can be halved. Always three strides."""
        halvings = np.full((len(self), 3), 3.0)
        for i, stride in enumerate(self.mapping.strides):
            values = self._numbers(stride, self.columns, (len(self),))
            halvings[:, i] = np.take(HALVINGS, np.fmod(values, 8).astype(np.intp))
        return halvings

    @property
    def alignment_class(self) -> Ints:
        """0 where both inputs load eight elements at a time, 2 where one loads singly, and 1 between."""
        return np.asarray(np.take(CLASS_BY_HALVINGS, self.alignment[:, :2].min(axis=1).astype(np.intp)))

    def launches(self, configs: Sequence[Config]) -> tuple[Floats, Floats]:
        """G and L, each [shape, config]."""
        return self.launches_of(macro_values(self.mapping, configs))

    def launches_of(self, tiles: Floats) -> tuple[Floats, Floats]:
        """The same from the configs' `macro_values`."""
        macros, macro = np.unique(tiles, axis=0, return_inverse=True)
        values = {name: column[:, None] for name, column in self.columns.items()}
        values |= dict(zip(sorted(self.mapping.macro_keys), macros.T, strict=True))
        grid, loops = (
            np.maximum(self._numbers(formula, values, (len(self), len(macros))), 1)
            for formula in (self.mapping.grid, self.mapping.loops)
        )
        return np.ceil(grid)[:, macro], loops[:, macro]

    @staticmethod
    def _numbers(formula: str, values: Mapping[str, Any], size: tuple[int, ...]) -> Floats:
        result = np.asarray(formulas.evaluate(formula, values))
        if result.dtype.kind not in "fiub" or not (np.abs(result) < 1e30).all():
            raise TuningError(f"{formula!r} does not give a finite number for every shape and config.")
        return np.broadcast_to(result.astype(float), size)


def macro_values(mapping: KernelMapping, configs: Sequence[Config]) -> Floats:
    """[config, macro key], with keys in sorted order."""
    names = sorted(mapping.macro_keys)
    table = np.empty((len(configs), len(names)))
    for row, config in enumerate(configs):
        for column, name in enumerate(names):
            default = mapping.config_defaults.get(name, _VENDOR_TILE if VENDOR in config else None)
            value = config.get(name, default)
            if not isinstance(value, int | float | np.number) or not 0 <= value < formulas.MAX_CONSTANT:
                raise TuningError(f"Config {key(config)} needs a size for {name}, which G or L reads.")
            table[row, column] = value
    return table
