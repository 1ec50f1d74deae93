"""What is found in a trace that is not Calyx's.

A count is in cycles of the clock that the bus or register runs on. A `cycle`, `start_cycle` or `end_cycle` is
a place on the timeline, which counts cycles of the trace's main clock.
"""

from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Handshake:
    """One channel of a bus. For go and done, a transfer is a completion and a stall is the wait for it."""

    channel: str
    protocol: str
    transfers: int
    stall_cycles: int
    starved_cycles: int | None
    longest_stall: int
    idle_cycles: int
    bus: str


@dataclass(frozen=True, slots=True)
class Latency:
    """From the accepted address to the accepted last beat or response."""

    bus: str
    kind: str
    count: int
    min: int | None
    median: float | None
    max: int | None
    mean: float | None
    most_outstanding: int
    unanswered: int


@dataclass(frozen=True, slots=True)
class Bus:
    """Each of its `cycles` is transferring, stalled, starved or idle. An end that is not known is None.

    On AXI, one channel can be stalled while another transfers, and `stall_cycles` counts those too.
    """

    name: str
    protocol: str
    clock: str | None
    reset: str | None
    source: str | None
    sink: str | None
    cycles: int
    transfers: int
    transfer_cycles: int
    stall_cycles: int
    starved_cycles: int
    idle_cycles: int
    bytes: int | None
    violations: int


@dataclass(frozen=True, slots=True)
class Transaction:
    bus: str
    kind: str
    id: int | None
    address: str | None
    latency: int
    start_cycle: int
    end_cycle: int


@dataclass(frozen=True, slots=True)
class Violation:
    bus: str
    rule: str
    signal: str
    cycle: int


@dataclass(frozen=True, slots=True)
class Bar:
    """Of a histogram. `subject` is a bus, or the instance of a FIFO."""

    subject: str
    measure: str
    value: int
    count: int


@dataclass(frozen=True, slots=True)
class Point:
    """A measure's mean and peak over a stretch of the timeline."""

    subject: str
    measure: str
    start_cycle: int
    end_cycle: int
    mean: float
    peak: float | None


@dataclass(frozen=True, slots=True)
class Stage:
    """Shares of the time in which the design has traffic. It is `busy` when neither starved nor blocked."""

    instance: str
    inputs_wait: float
    starved: float
    blocked: float
    busy: float


@dataclass(frozen=True, slots=True)
class Phase:
    start_cycle: int
    end_cycle: int
    bottleneck: str | None


@dataclass(frozen=True, slots=True)
class Wait:
    """It lasts to the end of the trace."""

    waiter: str
    waits_on: str
    bus: str
    waits_for: str
    cycle: int


@dataclass(frozen=True, slots=True)
class State:
    register: str
    state: str
    total_cycles: int
    visits: int
    longest_cycles: int


@dataclass(frozen=True, slots=True)
class Transition:
    register: str
    state: str
    next_state: str
    count: int


@dataclass(slots=True)
class Findings:
    """Each list is stored as the table of its name."""

    answer: str = ""
    bottleneck: str | None = None
    reset: str | None = None
    reset_cycles: int = 0
    buses: list[Bus] = field(default_factory=list)
    handshakes: list[Handshake] = field(default_factory=list)
    latencies: list[Latency] = field(default_factory=list)
    transactions: list[Transaction] = field(default_factory=list)
    violations: list[Violation] = field(default_factory=list)
    histograms: list[Bar] = field(default_factory=list)
    series: list[Point] = field(default_factory=list)
    stages: list[Stage] = field(default_factory=list)
    phases: list[Phase] = field(default_factory=list)
    waits: list[Wait] = field(default_factory=list)
    states: list[State] = field(default_factory=list)
    transitions: list[Transition] = field(default_factory=list)
