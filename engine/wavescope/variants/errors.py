"""Expected failures of the variants engine."""

from wavescope.errors import WavescopeError


class SearchError(WavescopeError):
    """A model, its examples or a setting cannot be used."""


class ShapeError(SearchError):
    """The model takes no input of this shape."""

    of_input = True


class CaptureError(SearchError):
    """The model cannot be turned into a graph."""


class PlanError(SearchError):
    """A saved plan is damaged, or was made for another model."""


class TrainingError(CaptureError):
    """The model is in training mode."""


class UnservedError(SearchError):
    """A call would run the original model, and that is not allowed."""
