"""A fitted model: the latency of any config on any shape, and the best config."""

import base64
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Any, SupportsIndex

import numpy as np

from wavescope.tuning.errors import TuningError
from wavescope.tuning.model.availability import sides_crossed
from wavescope.tuning.model.residuals import LABELS, Residuals, shape_covariance
from wavescope.tuning.model.waves import WaveModel, regime_of
from wavescope.tuning.shapes.geometry import Flags, Floats, Ints, Shapes, macro_values
from wavescope.tuning.shapes.mapping import VENDOR, Config, KernelMapping, Shape, key

FORMAT = 2
"""Format 1 has no length scales, which is as if all were 1."""
CHUNK_CELLS = 400_000  # shapes times configs predicted at once, which bounds memory


@dataclass(frozen=True, slots=True)
class Coverage:
    """What was timed. Arrays are [specialization, ...]."""

    family: Floats
    shapes: Floats
    smallest: Floats
    largest: Floats
    typical: Floats
    """With `smallest` and `largest`, sizes of each dim."""
    eligible: Floats
    """[specialization, config]: 1 where the config may be picked."""
    last_wave: Floats
    """[specialization, config]: the highest wave timed in the specialization's family."""
    timings: Floats
    """[config]: on how many shapes it ran."""
    margin: Floats
    """[config]: the share by which it must look faster than others to be picked."""
    boxes: Floats
    """Where each config was on offer; see `availability`."""


@dataclass(frozen=True, slots=True, eq=False)
class Model:
    mapping: KernelMapping
    sm_count: int
    configs: Sequence[Config]
    specializations: Sequence[Shape]
    """Most timed first."""
    wave_model: WaveModel
    residuals: Residuals
    coverage: Coverage
    error: float
    """Median relative error of a prediction."""
    error_is_held_out: bool = False

    @property
    def is_vendor(self) -> Flags:
        return np.array([VENDOR in config for config in self.configs])

    @property
    def specialization_keys(self) -> list[str]:
        return list(dict.fromkeys(name for each in self.specializations for name in each))

    def predict(
        self,
        shapes: Sequence[Shape] | Shapes,
        configs: Sequence[Config] | None = None,
        wanted: Flags | None = None,
    ) -> Floats:
        """Microseconds, [shape, config], for the fitted configs or others; infinite where not `wanted`."""
        batch = shapes if isinstance(shapes, Shapes) else self.batch(shapes)
        if configs is None:
            return self._latency_us(batch, self.configs, np.arange(len(self.configs)), wanted)
        index = {key(config): i for i, config in enumerate(self.configs)}
        fitted = np.array([index.get(key(config), -1) for config in configs], np.intp)
        return self._latency_us(batch, configs, fitted, wanted)

    def _latency_us(
        self, batch: Shapes, configs: Sequence[Config], fitted: Ints, wanted: Flags | None
    ) -> Floats:
        """`fitted` is each config's index in the model, or -1."""
        macros = macro_values(self.mapping, configs)
        table = self.wave_model.select(fitted, macros)
        weights = self.residuals.select(fitted, configs, self.configs)
        result = np.full((len(batch), len(configs)), np.inf)
        wanted = np.ones(result.shape, dtype=bool) if wanted is None else wanted
        step = max(CHUNK_CELLS // max(len(configs), 200), 1)
        for start in range(0, len(batch), step):
            rows = slice(start, start + step)
            part = batch.take(rows)
            cells = shape, config = np.nonzero(wanted[rows])
            points = self.gp_inputs(part)
            grid, loops = part.launches_of(macros)
            regime = regime_of(part, points[:, -LABELS])[shape]
            base = table.at(grid[cells], loops[cells], part.elements[shape], regime, config, self.sm_count)
            covariance = shape_covariance(
                points, self.residuals.inducing_points, self.residuals.inverse_scales
            )
            result[rows][cells] = base * np.exp((covariance @ weights)[cells])
        return result

    def candidates(self, batch: Shapes, vendor: bool = True) -> Flags:
        """[shape, config]: it ran correctly in the specialization, and was on offer at such sizes."""
        eligible: Flags = self.coverage.eligible[self.specialization_rows(batch)] > 0
        untried = sides_crossed(self.coverage.boxes, batch.sizes)
        tiled = eligible & ~self.is_vendor
        # Where no config was on offer, those that come closest are.
        closest = np.where(tiled, untried, np.inf).min(axis=1, keepdims=True)
        allowed: Flags = (tiled & (untried == closest)) | (eligible & self.is_vendor & vendor)
        if not allowed.any(axis=1).all():
            raise TuningError("No config ran correctly for this specialization, so there is nothing to pick.")
        return allowed

    def rank(self, batch: Shapes, vendor: bool = True) -> tuple[Floats, Floats]:
        """Predicted latency, and the cost that a pick minimises. Both are infinite but for candidates."""
        allowed = self.candidates(batch, vendor)
        used = np.flatnonzero(allowed.any(axis=0))
        predicted = np.full(allowed.shape, np.inf)
        predicted[:, used] = self._latency_us(batch, self.configs_at(used), used, allowed[:, used])
        return predicted, predicted * (1 + self.coverage.margin)

    def winners(self, batch: Shapes, vendor: bool = True) -> tuple[Ints, Floats]:
        """Each shape's pick, as an index into `configs`, and its predicted latency."""
        predicted, cost = self.rank(batch, vendor)
        winner = cost.argmin(axis=1)
        return winner, predicted[np.arange(len(batch)), winner]

    def configs_at(self, indices: Iterable[SupportsIndex]) -> list[Config]:
        return [self.configs[int(index)] for index in indices]

    def outside(self, batch: Shapes) -> Flags:
        """Whether each shape has a size beyond those timed, or a specialization that was not timed."""
        rows = self.specialization_rows(batch)
        sizes = batch.sizes.astype(np.float32)  # as the ends are stored
        low, high = np.array([self.coverage.smallest, self.coverage.largest], np.float32)[:, rows]
        untimed = batch.per_shape(lambda asked: asked not in self.specializations)
        return np.asarray(((sizes < low) | (sizes > high)).any(axis=1) | untimed)

    def best(self, shape: Shape, vendor: bool = True) -> dict[str, Any]:
        return dict(self.configs[self.winners(self.batch([shape]), vendor)[0][0]])

    def typical_shape(self, specialization: int = 0) -> dict[str, Any]:
        """The median timed size of each dim, in one specialization."""
        sizes = zip(self.mapping.dims, self.coverage.typical[specialization], strict=True)
        return {dim: int(size) for dim, size in sizes} | dict(self.specializations[specialization])

    def batch(self, shapes: Sequence[Shape]) -> Shapes:
        """Shapes as columns. Keys that they leave out come from the nearest fitted specialization."""
        nearest: dict[str, Shape] = {}
        filled = []
        for shape in shapes:
            asked = self.mapping.specialization(shape)
            if (name := key(asked)) not in nearest:
                nearest[name] = self.specializations[self.nearest_specialization(asked)]
            filled.append({**nearest[name], **shape})
        return Shapes.of(self.mapping, filled)

    def nearest_specialization(self, asked: Shape) -> int:
        """The fitted specialization most like `asked`; among equals, the most timed.

        Keys that `asked` leaves out keep the values of the most timed one, where the timings allow.
        """
        family = family_of(asked)
        left_out = {name: value for name, value in self.specializations[0].items() if name not in asked}

        def distance(index: int) -> tuple[float, int, int]:
            specialization = self.specializations[index]
            own = family_of(specialization)
            return (
                sum(_apart(value, own.get(name)) for name, value in family.items()),
                sum(specialization.get(name) != value for name, value in asked.items()),
                sum(specialization.get(name) != value for name, value in left_out.items()),
            )

        if asked and asked in self.specializations:
            return self.specializations.index(asked)
        return min(range(len(self.specializations)), key=distance)

    def specialization_rows(self, batch: Shapes) -> Ints:
        return batch.per_shape(self.nearest_specialization, np.intp)

    def gp_inputs(self, batch: Shapes) -> Floats:
        specialization = self.specialization_rows(batch)
        return gp_inputs(batch, self.coverage.family[specialization], specialization)

    def to_json(self) -> str:
        return json.dumps(
            {
                "format": FORMAT,
                "mapping": self.mapping.to_json(),
                "variants": self.specializations,
                **{name: getattr(self, name) for name in _PLAIN},
                **{_stored(name): _pack_part(getattr(self, name)) for name in _PARTS},
            }
        )

    @classmethod
    def from_json(cls, text: str) -> "Model":
        try:
            saved = json.loads(text)
            if saved["format"] > FORMAT:
                raise TuningError("This model was saved by a newer Wavescope. Upgrade to read it.")
            mapping = KernelMapping.from_json(saved["mapping"])
            saved["residuals"].setdefault("stretch", _pack(np.ones(len(mapping.dims))))
            parts = {name: _unpack_part(kind, saved[_stored(name)]) for name, kind in _PARTS.items()}
            model = cls(mapping, specializations=saved["variants"], **{n: saved[n] for n in _PLAIN}, **parts)
            # Arrays that disagree with one another fail here, and not later inside a page.
            model.predict([dict.fromkeys(model.mapping.dims, 1)])
        except (KeyError, TypeError, ValueError, IndexError, AttributeError) as error:
            raise TuningError("The stored model is damaged. Rerun the run to fit it again.") from error
        return model


_PLAIN = ("sm_count", "configs", "error", "error_is_held_out")
_PARTS: dict[str, Any] = {"wave_model": WaveModel, "residuals": Residuals, "coverage": Coverage}
_STORED_NAMES = {"wave_model": "waves", "inducing_points": "centres", "eligible": "runs", "margin": "doubt"}
_STORED_NAMES |= {"inverse_scales": "stretch"}
_MILD_KEYS = ("layout", "score")


def family_of(specialization: Shape) -> dict[str, Any]:
    """Specializations that differ only in layout, score function or 16-bit format share a backbone."""
    return {k: "float16" if v == "bfloat16" else v for k, v in specialization.items() if k not in _MILD_KEYS}


def gp_inputs(batch: Shapes, family: Floats | Ints, specialization: Ints) -> Floats:
    return np.column_stack([np.log2(batch.sizes), family, specialization, batch.alignment])


def _apart(a: Any, b: Any) -> float:
    if isinstance(a, int | float) and isinstance(b, int | float) and a > 0 and b > 0:
        return 1 - min(a, b) / max(a, b)
    return float(a != b)


def _stored(name: str) -> str:
    return _STORED_NAMES.get(name, name)


def _pack_part(part: Any) -> dict[str, Any]:
    return {_stored(field.name): _pack(getattr(part, field.name)) for field in fields(part)}


def _unpack_part(kind: Any, saved: dict[str, Any]) -> Any:
    return kind(*(_unpack(saved[_stored(field.name)]) for field in fields(kind)))


def _pack(array: Floats) -> dict[str, Any]:
    return {"shape": array.shape, "float32": base64.b64encode(array.astype("<f4").tobytes()).decode()}


def _unpack(saved: dict[str, Any]) -> Floats:
    return np.frombuffer(base64.b64decode(saved["float32"]), dtype="<f4").reshape(saved["shape"])
