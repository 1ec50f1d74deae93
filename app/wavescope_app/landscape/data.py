"""What the landscape page reads of a run, loaded once for each revision of it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Concatenate, ParamSpec, TypeVar

import pandas as pd

from wavescope.store.runs import Run
from wavescope.store.store import Store
from wavescope.tuning.model.model import Model
from wavescope.tuning.model.observations import Observations
from wavescope.tuning.run import runs
from wavescope.tuning.trials import Setup
from wavescope_app.common.data import cached
from wavescope_app.landscape.report import config_colours

Params = ParamSpec("Params")
Value = TypeVar("Value")


@dataclass(frozen=True, slots=True)
class Fitted:
    run: Run
    setup: Setup
    model: Model

    def compute(
        self,
        function: Callable[Concatenate[Model, Params], Value],
        *args: Params.args,
        **kwargs: Params.kwargs,
    ) -> Value:
        """`function(model, ...)`, kept until the run changes."""

        def query(store: Store, run_id: str, *identity: Any) -> Value:
            return function(self.model, *args, **kwargs)

        return cached(query, self.run, function.__qualname__, args, kwargs)

    @property
    def colours(self) -> dict[str, str]:
        return self.compute(config_colours)

    @property
    def observed(self) -> Observations | None:
        return observations(self.run, self.setup)


@dataclass(frozen=True, slots=True)
class Stored:
    setup: Setup | None
    model: Model | None
    resources: pd.DataFrame
    baselines: pd.DataFrame


def stored(run: Run) -> Stored:
    return cached(_stored, run)


def _stored(store: Store, run_id: str) -> Stored:
    return Stored(
        runs.find_setup(store, run_id),
        runs.find_model(store, run_id),
        runs.stored_resources(store, run_id),
        runs.stored_baselines(store, run_id),
    )


def fitted(run: Run) -> Fitted | None:
    held = stored(run)
    return Fitted(run, held.setup, held.model) if held.setup and held.model else None


def trials(run: Run) -> pd.DataFrame:
    return cached(runs.stored_trials, run)


def observations(run: Run, setup: Setup) -> Observations | None:
    rows = trials(run)

    def query(store: Store, run_id: str) -> Observations | None:
        return Observations.of(rows, setup.mapping) if len(rows) else None

    return cached(query, run)
