"""The configs that a search may try on a layer: where it starts, and each config's neighbours."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from wavescope.tuning.moe.entries import fewest_served, fits_scales, fits_small_int4_batches
from wavescope.tuning.moe.layer import Layer
from wavescope.tuning.shapes.gpus import Gpu
from wavescope.tuning.shapes.mapping import Config, key
from wavescope.tuning.tunables.tunable import combinations

_NVIDIA = {
    "block_m": (16, 32, 64, 128, 256),
    "block_n": (16, 32, 64, 128, 256),
    "block_k": (32, 64, 128, 256),
    "group_m": (1, 4, 16, 64),
    "num_warps": (2, 4, 8),
    "num_stages": (2, 3, 4, 5),
}
_AMD = _NVIDIA | {"num_stages": (1, 2), "waves_per_eu": (0, 2, 4)}
# Few and small: the interpreter shows that the loop and the arithmetic work, and nothing of speed.
_INTERPRETER = {
    "block_m": (16, 32),
    "block_n": (64, 128),
    "block_k": (32, 64, 128),
    "group_m": (1,),
    "num_warps": (4,),
    "num_stages": (3,),
}
# Steps that often pay only together: a wider tile needs more warps, and a deeper one takes shared memory.
_PAIRED_MOVES = (
    {"block_m": 1, "num_warps": 1},
    {"block_n": 1, "num_warps": 1},
    {"block_k": 1, "block_n": -1},
    {"block_k": 1, "num_stages": -1},
)
_SUMS_PER_THREAD = 128  # more spill out of registers


@dataclass(frozen=True, slots=True)
class Candidates:
    layer: Layer
    counts: Sequence[int]
    """The token counts of the file's entries."""
    gpu: Gpu | None
    """None for the interpreter."""

    @property
    def knobs(self) -> Mapping[str, Sequence[int]]:
        return _INTERPRETER if self.gpu is None else _AMD if self.gpu.arch.startswith("gfx") else _NVIDIA

    def starts(self, tokens: int, wide: bool) -> list[Config]:
        """Tiles about as tall as an expert's rows, each with its deepest step along k and usual settings."""
        rows = tokens * self.layer.topk / self.layer.experts
        heights = sorted(self.knobs["block_m"], key=lambda height: max(height / rows, rows / height))
        widths = self.knobs["block_n"][1 if wide else -3 :]
        found: list[Config] = []
        for tile in combinations(block_m=heights[: 3 if wide else 2], block_n=widths):
            usual = {"group_m": 16 if rows > 2 * tile["block_m"] else 1, "num_stages": 3}
            usual["num_warps"] = 8 if tile["block_m"] * tile["block_n"] >= 128 * 128 else 4
            deep_first = [self._nearest(tile | usual | {"block_k": depth}) for depth in (128, 64, 32)]
            roomy = [c for c in self._allowed(deep_first, tokens) if self._fits_an_sm(c, c["num_stages"])]
            found += roomy[: 2 if wide else 1]
        return found

    def neighbours(self, config: Config, tokens: int) -> list[Config]:
        """One step away. A config of vLLM's may lie between steps, or omit a setting."""
        centre = self._nearest(config)
        return self._allowed([centre, *self._steps(centre)], tokens)

    def allows(self, config: Config, tokens: int) -> bool:
        layer, scales = self.layer, self.layer.quantization
        rows = fewest_served(tokens, self.counts) * layer.topk / layer.local_experts
        return fits_scales(config, scales.block_shape or (), [k for _, k in layer.projections]) and (
            scales.scheme != "int4_w4a16" or fits_small_int4_batches(config, scales.group_size, rows)
        )

    def _nearest(self, config: Config) -> dict[str, int]:
        given = {"block_n": 64, "block_k": 64, "num_warps": 4, "num_stages": 3, **config}
        return dict(config) | {
            name: min(values, key=lambda value: abs(value - given.get(name, 0)))
            for name, values in self.knobs.items()
        }

    def _steps(self, config: dict[str, int]) -> Iterator[Config]:
        moves: list[Mapping[str, int]] = [*({name: 1} for name in self.knobs), *_PAIRED_MOVES]
        for move, sign in itertools.product(moves, (1, -1)):
            places = {name: self.knobs[name].index(config[name]) + sign * way for name, way in move.items()}
            if all(0 <= at < len(self.knobs[name]) for name, at in places.items()):
                yield config | {name: self.knobs[name][at] for name, at in places.items()}

    def _allowed(self, configs: Iterable[Config], tokens: int) -> list[Config]:
        """Before Hopper one stage is held in registers. What may yet not fit is left to the compiler."""
        allowed = (c for c in configs if self.allows(c, tokens) and self._fits_an_sm(c, c["num_stages"] - 1))
        return list({key(config): config for config in allowed}.values())

    def _fits_an_sm(self, config: Config, buffers: int) -> bool:
        if self.gpu is None:
            return True
        scheme = self.layer.quantization.scheme or "w16a16"
        input_bytes = 1 if scheme.endswith("a8") else 2
        weight_bytes = 0.5 if "w4" in scheme else 1 if "w8" in scheme else 2
        stage = config["block_k"] * (config["block_m"] * input_bytes + config["block_n"] * weight_bytes)
        threads = config["num_warps"] * self.gpu.warp_size
        return bool(
            stage * max(buffers, 1) <= self.gpu.shared_bytes_per_block
            and config["block_m"] * config["block_n"] <= _SUMS_PER_THREAD * threads
        )
