"""The tuning engine's expected failures, and the reason that is kept of a kernel's."""

import traceback
from pathlib import Path

from wavescope.errors import WavescopeError

_REASON_CHARS = 300


class TuningError(WavescopeError):
    """Timings, a shape or a mapping that the user must correct."""


class NotLaunchedError(ValueError):
    """A kernel's wrapper took another path. This is a trial's reason, and does not end a run."""


class TooThinError(TuningError):
    """The timings can be browsed, but not fitted."""


def first_line(error: BaseException) -> str:
    interpreted = type(error).__name__ == "InterpreterError"
    while error.__cause__:
        error = error.__cause__
    # The interpreter's fault may be in any kernel of the wrapper, and its message names none.
    frames = traceback.extract_tb(error.__traceback__) if interpreted else []
    own = [frame for frame in frames if Path(frame.filename).parts[-3:-2] != ("triton",)]
    where = f"in {own[-1].name}, line {own[-1].lineno}, interpreted: " if own else ""
    # Triton's compile errors quote the source first, and keep the cause apart.
    lines = str(getattr(error, "error_message", None) or error).strip().splitlines()
    return f"{where}{type(error).__name__}: {lines[0] if lines else ''}"[:_REASON_CHARS].rstrip(": ")
