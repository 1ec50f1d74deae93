"""Calls that the original model must run: why, how many, and the warning for the first of each kind."""

import inspect
import warnings
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from wavescope.variants.accuracy import Accuracy
from wavescope.variants.errors import UnservedError
from wavescope.variants.locks import Lock

_MAX_REASONS = 100  # a reason can name an argument, and callers can make up any number of those
_OTHERS = "other reasons"
_LIBRARIES = (Path(torch.__file__).parent, Path(__file__).parents[2])


class Unserved(Exception):
    """Raised before anything has changed. Calls are counted by `reason`, so values belong in `detail`."""

    def __init__(self, reason: str, detail: str = "") -> None:
        super().__init__(reason, detail)
        self.reason = reason
        self.detail = detail

    def __str__(self) -> str:
        return f"{self.reason} ({self.detail})" if self.detail else self.reason


class OtherKind(Unserved):
    """Another capture of the same module may serve the call."""


@dataclass(frozen=True)
class Report:
    """How many calls ran the searched graph, and how many ran the original, by reason."""

    served: int
    unserved: int
    reasons: Mapping[str, int]
    accuracy: Mapping[str, Accuracy] = field(default_factory=dict)
    """With `max_error`: what the search measured for each module, on calls that it held out."""

    def __str__(self) -> str:
        lines = [f"{count:8,}  {reason}" for reason, count in self.reasons.items()]
        lines += [f"{name}: {found}. {found.caveat or ''}".strip() for name, found in self.accuracy.items()]
        return "\n".join(
            [f"Calls served: {self.served:,}. Calls that ran the original: {self.unserved:,}.", *lines]
        )


class Ledger:
    """Counts calls. Threads can share one."""

    def __init__(self, strict: bool = False) -> None:
        self.refusal = "strict=True forbids running the original" if strict else None
        """Why an unserved call raises, if it does."""
        self._served = 0
        self._reasons: Counter[str] = Counter()
        self._lock = Lock()

    def served(self) -> None:
        with self._lock:
            self._served += 1

    def unserved(self, module: str, why: Unserved) -> None:
        """Returns if the original may run."""
        reason = f"{module}: {why.reason}"
        with self._lock:
            if reason not in self._reasons and len(self._reasons) >= _MAX_REASONS:
                reason = _OTHERS
            self._reasons[reason] += 1
            first = self._reasons[reason] == 1
        if self.refusal:
            raise UnservedError(
                f"Wavescope cannot serve this call of {module}: {why}. {self.refusal}."
            ) from None
        if first:
            warn(f"Wavescope runs the original {module} for this call and others like it: {why}.")

    def report(self, accuracy: Mapping[str, Accuracy | None]) -> Report:
        measured = {name: found for name, found in accuracy.items() if found}
        with self._lock:
            return Report(self._served, self._reasons.total(), dict(self._reasons.most_common()), measured)


def warn(message: str) -> None:
    """Warn from the nearest line outside Wavescope and PyTorch, even if that line has warned before."""
    frame: Any = inspect.currentframe()
    while frame.f_back and any(map(Path(frame.f_code.co_filename).is_relative_to, _LIBRARIES)):
        frame = frame.f_back
    module = frame.f_globals.get("__name__", "")
    warnings.warn_explicit(message, UserWarning, frame.f_code.co_filename, frame.f_lineno, module)
