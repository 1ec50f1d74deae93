"""The options that say how to read a source of shapes."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

from wavescope.tuning.errors import TuningError

_WHAT_TAKES = {"tokens": "a preset or hf:NAME", "tp": "hf:NAME", "dtype": "hf:NAME", "decimal": "a table"}


@dataclass(frozen=True, slots=True)
class SourceChoices:
    tokens: Sequence[int] | None = None
    tp: int | None = None
    dtype: str | None = None
    decimal: str | None = None
    rank: int | None = None
    device: str | None = None
    gpu: str | None = None

    def allow(self, *names: str) -> None:
        """An option that would change nothing is refused, rather than passed over."""
        for name, value in asdict(self).items():
            if name not in names and value is not None:
                option = "A trace's device" if name == "device" else f"--{name}"
                raise TuningError(
                    f"{option} goes with {_WHAT_TAKES.get(name, 'the file of a profiler trace')}."
                )

    def arguments(self, device_flag: str = "--device") -> list[str]:
        given = [
            (name, value) for name, value in asdict(self).items() if name != "tokens" and value is not None
        ]
        given += [("tokens", count) for count in self.tokens or ()]
        return [
            word
            for name, value in given
            for word in (device_flag if name == "device" else f"--{name}", str(value))
        ]
