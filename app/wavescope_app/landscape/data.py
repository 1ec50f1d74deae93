"""What the landscape page reads of a run, loaded once for each revision of it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ParamSpec, TypeVar

from wavescope.store.runs import Run
from wavescope.tuning.run.face import Landscape, Results, Timed, results, timed
from wavescope_app.common import theme
from wavescope_app.common.data import cached

Params = ParamSpec("Params")
Value = TypeVar("Value")


@dataclass(frozen=True, slots=True)
class Fitted:
    run: Run
    results: Results
    landscape: Landscape

    def compute(self, method: Callable[Params, Value], *args: Params.args, **kwargs: Params.kwargs) -> Value:
        """A method of the landscape, whose result is kept until the run changes."""
        return cached(lambda *_: method(*args, **kwargs), self.run, method.__qualname__, args, kwargs)

    @property
    def colours(self) -> dict[str, str]:
        """One colour a config across a run's charts, the most distinct going to those that win most."""
        return theme.colours(self.compute(self.landscape.labels_by_importance))

    @property
    def timed(self) -> Timed:
        return cached(timed, self.run)


def fitted(run: Run) -> Fitted | None:
    stored = cached(results, run)
    return Fitted(run, stored, stored.landscape) if stored and stored.landscape else None
