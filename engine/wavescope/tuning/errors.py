"""The tuning engine's expected failures, and the reason that is kept of a kernel's."""

from wavescope.errors import WavescopeError

_REASON_CHARS = 300


class TuningError(WavescopeError):
    """Timings, a shape or a mapping that the user must correct."""


class TooThinError(TuningError):
    """The timings can be browsed, but not fitted."""


def first_line(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    # Triton's compile errors quote the source first, and keep the cause apart.
    lines = str(getattr(error, "error_message", None) or error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0] if lines else ''}"[:_REASON_CHARS].rstrip(": ")
