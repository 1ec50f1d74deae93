"""Expected failures. Anything else is a bug and keeps its traceback."""


class WavescopeError(Exception):
    """A failure that the user can act on: the message says what, where and what next."""


class LimitError(WavescopeError):
    """Input is past a documented limit."""
