"""What can go wrong between a Calyx program and its results."""

from wavescope.errors import WavescopeError


class SourceError(WavescopeError):
    """The program cannot be read, or the compiler refuses it."""

    of_input = True


class DataError(WavescopeError):
    """The memory contents do not fit the program."""

    of_input = True


class ToolchainError(WavescopeError):
    """The compiler or a simulator is missing, or could not be installed."""


class SimulationError(WavescopeError):
    """The simulator refused the design, or stopped before the design did."""

    of_input = True


class FpgaError(WavescopeError):
    """The design could not be synthesised, or not placed and routed."""
