"""What a user can say about a trace that is not Calyx's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

_FLAGS = {"clock": "--clock", "reset": "--reset", "start": "--from", "end": "--to"}


@dataclass(frozen=True, slots=True)
class TraceOptions:
    """Each is text as on the command line, or empty for what is found by itself."""

    clock: str = ""
    reset: str = ""
    start: str = ""
    end: str = ""
    buses: Sequence[str] = ()

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        """From a run's parameters."""
        texts = {name: "" if given.get(name) is None else str(given[name]).strip() for name in _FLAGS}
        buses = given.get("buses") or ()
        buses = [buses] if isinstance(buses, str) else buses
        return cls(**texts, buses=tuple(str(bus).strip() for bus in buses if str(bus).strip()))

    def params(self) -> dict[str, object]:
        given = {name: getattr(self, name) for name in _FLAGS} | {"buses": list(self.buses)}
        return {"clock": None} | {name: value for name, value in given.items() if value}

    def flags(self) -> list[str]:
        pairs = [(flag, getattr(self, name)) for name, flag in _FLAGS.items()]
        return [part for pair in pairs + [("--bus", bus) for bus in self.buses] if pair[1] for part in pair]

    @staticmethod
    def without_flags(command: Sequence[str]) -> list[str]:
        ours = {place for place, part in enumerate(command) if part in (*_FLAGS.values(), "--bus")}
        return [part for place, part in enumerate(command) if not {place, place - 1} & ours]
