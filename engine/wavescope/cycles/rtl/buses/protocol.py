"""What a protocol's module says: the names of its signals, and what they mean in each cycle."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from wavescope.cycles.rtl.domains import Beat, Domain
from wavescope.cycles.rtl.history import History, Wire
from wavescope.cycles.spans import Ints, Mask

PAYLOAD = "payload:"  # starts the role of each signal that a protocol's `payload` finds


class Levels:
    """Bits, sampled once for all the names of a net, and kept at a bit a cycle."""

    def __init__(self, history: History) -> None:
        self.history = history
        self._packed: dict[tuple[Wire, int, Beat], bytes] = {}
        self._shared: dict[bytes, bytes] = {}

    def equals(self, wire: Wire, level: int, clock: Beat) -> Mask:
        if (key := (wire, level, clock)) not in self._packed:
            packed = np.packbits(self.history.read(wire).equals(level, clock.edges)).tobytes()
            self._packed[key] = self._shared.setdefault(packed, packed)
        return np.unpackbits(np.frombuffer(self._packed[key], np.uint8), count=len(clock.edges)).view(
            np.bool_
        )


@dataclass(frozen=True, slots=True)
class Signals:
    """One bus's signals by role, sampled on its clock."""

    wires: Mapping[str, Wire]
    domain: Domain
    levels: Levels

    def __contains__(self, role: str) -> bool:
        return role in self.wires

    def equals(self, role: str, value: int, *, absent: bool = False) -> Mask:
        if role not in self.wires:
            return np.full(len(self.domain.running), absent)
        return self.levels.equals(self.wires[role], value, self.domain.clock)

    def high(self, role: str, *, absent: bool = False) -> Mask:
        return self.equals(role, 1, absent=absent)

    def values(self, role: str, cycles: Ints) -> Ints:
        return self.levels.history.read(self.wires[role]).before(self.domain.clock.edges.take(cycles))

    @property
    def payload(self) -> list[str]:
        return [role for role in self.wires if role.startswith(PAYLOAD)]


@dataclass(frozen=True, slots=True)
class Channel:
    """One handshake, cycle by cycle. `roles` are those of its offer and of its acceptance."""

    roles: tuple[str, str]
    moved: Mask
    stalled: Mask
    starved: Mask | None
    offered: Mask | None = None  # given if an offer must stand until it is taken
    stable: Sequence[str] = ()  # the roles that must not change meanwhile
    data: Sequence[str] | None = ()  # the roles that give its width; None if it carries no data
    last: Mask | None = None  # ends a burst. Without it, a burst is transfers in a row
    first: Mask | None = None  # or starts one
    setup: Mask | None = None  # further cycles that a transfer takes
    response: bool = False  # goes from the bus's sink back to its source


@dataclass(frozen=True, slots=True)
class Requests:
    """The cycles in which requests of one kind are accepted, and answered in order for each id."""

    kind: str
    asked: Mask
    answered: Mask
    ids: tuple[str, str] = ("", "")
    address: str = ""
    writes: Mask | None = None  # where reads and writes share one order: which requests are writes
    open: Mask | None = None  # where a manager can give its requests up: the cycles in which it does not


@dataclass(frozen=True, slots=True)
class Traffic:
    channels: Sequence[Channel]
    requests: Sequence[Requests] = ()


@dataclass(frozen=True, slots=True, eq=False)
class Protocol:
    """`forward` and `backward` give each role's spellings, for signals from the source and from the sink.

    A bus needs all the roles of one set in `needs`, the first of which is one bit wide. Where two protocols
    match the same signal, that of the lower `rank` has it.
    """

    name: str
    forward: Mapping[str, str]
    backward: Mapping[str, str]
    needs: Sequence[Sequence[str]]
    read: Callable[[Signals], Traffic]
    rank: int = 1
    payload: str = ""  # a pattern for further words that name signals from the source
    mid_word: bool = False  # whether `xvalid` and `xready` count, like `x_valid` and `x_ready`
    kind: Literal["stream", "memory", "call"] = "stream"
    fifo_side: Literal["write", "read", None] = None
    spellings: Mapping[str, Sequence[str]] = field(init=False)

    def __post_init__(self) -> None:
        spelled = {role: text.split() for role, text in {**self.forward, **self.backward}.items()}
        object.__setattr__(self, "spellings", spelled)


def handshake(signals: Signals, valid: str, ready: str, **more: object) -> Channel:
    """Both high is a transfer, and an offer stands until it is taken."""
    offered, accepted = signals.high(valid), signals.high(ready, absent=True)
    masks = offered & accepted, offered & ~accepted, accepted & ~offered
    return Channel((valid, ready), *masks, **{"offered": offered, **more})  # type: ignore[arg-type]


def delayed(mask: Mask) -> Mask:
    return np.append(False, mask[:-1])


def latest(mask: Mask) -> Ints:
    """For each cycle, the last one up to it in which the mask held, or -1."""
    return np.maximum.accumulate(np.where(mask, np.arange(len(mask), dtype=np.int32), -1))
