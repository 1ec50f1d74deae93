"""How densely a run samples."""

from dataclasses import dataclass

from wavescope.tuning.errors import TuningError


@dataclass(frozen=True, slots=True)
class Effort:
    screening_shapes: int
    """Shapes on which micros compete before the sweep."""
    micros: int
    """The most that a macro keeps."""
    wave_edges: tuple[int, ...]
    """The first wave of each bucket; the last bucket has no end."""
    wide: bool
    """More GPU configs, the middle of each wave too, and each grid size at every L anchor."""
    refinement_shapes: int
    """Fresh shapes on which the `top_k` configs of the fit so far are timed."""
    top_k: int
    timing_ms: float
    """Time spent repeating one config on one shape."""


EFFORTS = {
    "quick": Effort(3, 2, (1, 2, 3, 5, 17), wide=False, refinement_shapes=54, top_k=5, timing_ms=4),
    "full": Effort(3, 3, (1, 2, 3, 4, 5, 9, 17, 33), wide=True, refinement_shapes=180, top_k=8, timing_ms=15),
}


def effort_named(name: str) -> Effort:
    if name not in EFFORTS:
        raise TuningError(f"The effort is {' or '.join(EFFORTS)}, not {name!r}.")
    return EFFORTS[name]
