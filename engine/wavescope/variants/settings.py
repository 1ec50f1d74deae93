"""What the user can set about a search."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real

from wavescope.errors import LimitError
from wavescope.variants.errors import SearchError

MAX_BUDGET_S = 86_400
NAMED_PINS = ("fixed", "smallest", "original")


def as_pins(pin: str | Sequence[str]) -> tuple[str, ...]:
    return tuple(str(name).strip().lower() for name in ([pin] if isinstance(pin, str) else pin))


@dataclass(frozen=True, slots=True)
class Settings:
    budget_s: float | None = None
    """None sizes the budget to the model."""
    seed: int = 0
    max_weight_mb: float | None = None
    pin: tuple[str, ...] = ()
    max_error: float | None = None
    """None keeps every weight and activation as exact as the model has it."""
    free_weights: bool = False

    def __post_init__(self) -> None:
        for name, number in (("time budget", self.budget_s), ("memory cap", self.max_weight_mb)):
            if number is not None and not (isinstance(number, int | float) and 0 < number < math.inf):
                raise SearchError(f"The {name} must be a positive number, not {number!r}.")
        if (self.budget_s or 0) > MAX_BUDGET_S:
            raise LimitError(
                f"The time budget can be up to {MAX_BUDGET_S:,} seconds, not {self.budget_s:,.0f}."
            )
        if self.max_error is not None and not (isinstance(self.max_error, Real) and 0 < self.max_error < 1):
            raise SearchError(
                f"The error bound must be between 0 and 1, such as 0.02 for 2%, not {self.max_error!r}."
            )
        if not isinstance(self.seed, int) or self.seed < 0:
            raise SearchError(f"The seed must be a whole number, zero or more, not {self.seed!r}.")

    def require_named_pins(self) -> None:
        """A variant's id means nothing before the search that gives it."""
        if unknown := [pin for pin in self.pin if pin not in NAMED_PINS]:
            raise SearchError(
                f"Cannot pin {unknown[0]!r} in a new search. Use {', '.join(NAMED_PINS)}, "
                "or load the plan of the search that found that variant."
            )
