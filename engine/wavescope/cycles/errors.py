"""What can be wrong with a trace, and the limits on one."""

from wavescope.errors import LimitError, WavescopeError

# Each bounds the memory that a trace can take, so that a huge or damaged one is refused and not killed.
MAX_CYCLES = 50_000_000
MAX_FST_STAMPS = 400_000_000
MAX_VARIABLES = 2_000_000
MAX_WIDTH_BITS = 1 << 20
MAX_NESTING = 100
MAX_PATH_CHARS = 20_000
MAX_FRAMES = 200_000
MAX_HEADER_BYTES = 256 << 20
MAX_STEP_BYTES = 256 << 20
MAX_SIDECAR_BYTES = 64 << 20


class TraceError(WavescopeError):
    """A trace, or a file that goes with it, cannot be profiled."""

    of_input = True


def within(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise LimitError(f"The trace has more than the limit of {limit:,} {what}.")
