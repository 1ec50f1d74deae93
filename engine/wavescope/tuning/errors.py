"""The tuning engine's expected failure."""

from wavescope.errors import WavescopeError


class TuningError(WavescopeError):
    """Timings, a shape or a mapping that the user must correct."""


class TooThinError(TuningError):
    """The timings can be browsed, but not fitted."""
