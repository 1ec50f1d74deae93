"""Designs as points of time and area: which keep the user's limits, and which no other beats."""

from collections.abc import Sequence
from dataclasses import dataclass

from wavescope.calyx.fpga.devices import Area


@dataclass(frozen=True, slots=True)
class Point:
    cycles: int
    mhz: float
    area: Area

    @property
    def time_us(self) -> float:
        return self.cycles / self.mhz

    @property
    def _costs(self) -> tuple[float, ...]:
        """Each LUT comes with a flip-flop, so those seldom run out first."""
        return self.time_us, self.area.luts, self.area.dsps, self.area.block_rams

    def dominates(self, other: "Point") -> bool:
        pairs = list(zip(self._costs, other._costs, strict=True))
        return all(mine <= theirs for mine, theirs in pairs) and self._costs != other._costs


@dataclass(frozen=True, slots=True)
class Limits:
    min_mhz: float | None = None
    max_luts: int | None = None

    def miss(self, point: Point, margin: float = 1.0) -> float:
        """By what share the point breaks the limits; 0 if it keeps them, with `margin` on its clock."""
        slow = self.min_mhz * margin / point.mhz - 1 if self.min_mhz else 0
        large = point.area.luts / self.max_luts - 1 if self.max_luts else 0
        return max(slow, 0) + max(large, 0)

    def rank(self, point: Point) -> tuple[float, float, int]:
        return self.miss(point), point.time_us, point.area.luts

    def __str__(self) -> str:
        clock = [f"at least {self.min_mhz:g} MHz"] if self.min_mhz else []
        return " and ".join([*clock, *([f"at most {self.max_luts:,} LUTs"] if self.max_luts else [])])


def non_dominated(points: Sequence[Point]) -> list[Point]:
    return [point for point in points if not any(other.dominates(point) for other in points)]
