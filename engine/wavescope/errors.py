"""Expected failures. Anything else is a bug and keeps its traceback."""

from collections.abc import Iterator
from contextlib import contextmanager


class WavescopeError(Exception):
    """A failure that the user can act on: the message says what, where and what next."""

    of_input = False  # whether the same input is known to fail again


class LimitError(WavescopeError):
    """Input is past a documented limit."""

    of_input = True


@contextmanager
def reading_input() -> Iterator[None]:
    """Around a step whose expected failures are all the input's fault."""
    try:
        yield
    except WavescopeError as error:
        error.of_input = True
        raise
