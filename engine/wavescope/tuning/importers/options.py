"""What a user can tell the importers that a file does not."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields
from typing import Any


@dataclass(frozen=True, slots=True)
class ImportOptions:
    gpu: str | None = None
    sms: int | None = None
    kernel: str | None = None
    """Which kernel to read, from files that hold several."""
    keys: str | None = None
    """Comma-separated names of the shape's sizes: a table's columns, or a Triton cache's key in order."""
    grid: str | None = None
    loops: str | None = None
    column: Mapping[str, str] = field(default_factory=dict)
    """A table's column to the name it should have."""
    shape: Mapping[str, str] = field(default_factory=dict)
    """Values for what the files leave out of every shape."""
    decimal: str | None = None
    """A table's decimal mark: "point" or "comma"."""

    @classmethod
    def from_params(cls, params: Mapping[str, Any]) -> "ImportOptions":
        return cls(**{f.name: params[f.name] for f in fields(cls) if params.get(f.name)})

    def arguments(self) -> Iterator[str]:
        for option in fields(self):
            value = getattr(self, option.name)
            pairs = [f"{k}={v}" for k, v in value.items()] if isinstance(value, Mapping) else [value]
            for text in filter(None, pairs):
                yield from (f"--{option.name}", str(text))
