"""The statistics, broken rules and timeline marks of one bus."""

from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np

from wavescope.cycles.records import Frame
from wavescope.cycles.rtl.buses.distributions import histogram, over_time
from wavescope.cycles.rtl.buses.identity import Found, read
from wavescope.cycles.rtl.buses.protocol import Channel, Requests, delayed
from wavescope.cycles.rtl.buses.transactions import Matched, match
from wavescope.cycles.rtl.results import Bus, Findings, Handshake, Latency, Transaction, Violation
from wavescope.cycles.spans import Ints, Mask
from wavescope.cycles.waveforms.signals import HASH_BIT, UNKNOWN

SLOWEST_KEPT = 50  # of each kind of transaction on a bus
VIOLATIONS_KEPT = 100  # of each rule and signal; all are counted
_OVERDUE = 2  # times the longest latency that was answered. Younger requests are just cut off by the end
_OVERDUE_CYCLES = 8  # at least


def _count(mask: Mask) -> int:
    return int(np.count_nonzero(mask))


class Measurement:
    """Adds a bus to the findings. What remains afterwards is for the search for the bottleneck."""

    def __init__(self, name: str, found: Found, findings: Findings) -> None:
        self.name = name
        self.port = found.port
        self.signals = found.signals
        self.domain = found.signals.domain
        self._findings = findings
        self._violations = 0
        self._none = np.zeros(len(self.domain.counted), np.bool_)
        traffic = read(self.port, self.signals)
        self.channels = traffic.channels
        self.requests = traffic.requests
        self.unanswered = self._none.copy()  # cycles in which a request awaits its answer
        self.moving = self.either(
            [each.moved for each in self._carriers] + [each.setup for each in self.channels]
        )

    @property
    def _carriers(self) -> Sequence[Channel]:
        return [channel for channel in self.channels if channel.data is not None] or self.channels

    def either(self, masks: Sequence[Mask | None]) -> Mask:
        """The counted cycles in which any holds."""
        return (
            reduce(np.logical_or, (mask for mask in masks if mask is not None), self._none)
            & self.domain.counted
        )

    def measure(self, source: str | None, sink: str | None) -> None:
        for channel in self.channels:
            self._channel(channel)
            self._check(channel)
        for requests in self.requests:
            for kind, matched in self._kinds(requests):
                self._transactions(kind, matched, requests.address)
        domain = self.domain
        stalled = self.either([channel.stalled for channel in self.channels])
        starved = self.either([channel.starved for channel in self._carriers]) & ~(self.moving | stalled)
        transfers, size_bytes = self._bandwidth()
        self._findings.series += over_time(self.name, "stalled", stalled, domain)
        cycles = _count(domain.counted)
        idle = cycles - _count(self.moving | stalled | starved)
        about = (
            self.name,
            self.port.protocol.name,
            domain.clock.path or None,
            str(domain.reset) if domain.reset else None,
        )
        counts = cycles, transfers, _count(self.moving), _count(stalled), _count(starved), idle
        self._findings.buses.append(Bus(*about, source, sink, *counts, size_bytes, self._violations))

    def frames(self) -> Iterator[Frame]:
        labels = ("done", "busy") if self.port.protocol.kind == "call" else ("transfer", "stall")
        for channel in self.channels:
            where = self._channel_name(channel), ".".join(self.port.scope)
            for kind, label, mask in zip(
                ("transfer", "stall"), labels, (channel.moved, channel.stalled), strict=True
            ):
                if len(spans := self.domain.spans(self.either([mask]))):
                    yield Frame("handshakes", kind, label, None, *where, active=spans)

    def _path(self, role: str) -> str:
        return ".".join((*self.port.scope, self.port.names[role]))

    def _channel_name(self, channel: Channel) -> str:
        offer, acceptance = channel.roles
        return " / ".join([self._path(offer), *filter(None, [self.port.names.get(acceptance)])])

    def _channel(self, channel: Channel) -> None:
        moved, stalled = self.either([channel.moved]), self.either([channel.stalled])
        starved = None if channel.starved is None else _count(self.either([channel.starved]))
        used = self.either([moved, stalled, channel.starved, channel.setup])
        counts = _count(moved), _count(stalled), starved, int(_run_lengths(stalled).max(initial=0))
        idle = _count(self.domain.counted) - _count(used)
        name = self._channel_name(channel)
        self._findings.handshakes.append(Handshake(name, self.port.protocol.name, *counts, idle, self.name))
        if channel.data is not None:
            side = ("read " if channel.response else "write ") * (len(self.channels) > 1)
            self._findings.histograms += histogram(self.name, f"{side}burst length", _bursts(channel, moved))

    def _bandwidth(self) -> tuple[int, int | None]:
        """Bytes are counted at the full width of the data, whatever the strobes say."""
        transfers, sizes = 0, []
        for channel in self._carriers:
            widths = [self.port.wires[role].width_bits for role in channel.data or () if role in self.signals]
            width_bits = sum(widths) if self.port.protocol.kind == "stream" else max(widths, default=0)
            moved = self.either([channel.moved])
            transfers += _count(moved)
            sizes += [_count(moved) * width_bits // 8] if widths else []
            side = ("read " if channel.response else "write ") * (len(self.channels) > 1)
            unit, scale = ("bytes", width_bits / 8) if widths else ("transfers", 1)
            self._findings.series += over_time(self.name, side + unit, moved, self.domain, scale=scale)
        return transfers, sum(sizes) if sizes else None

    def _check(self, channel: Channel) -> None:
        if channel.offered is None:
            return
        after_stall = delayed(channel.stalled & self.domain.running) & self.domain.counted
        dropped = np.flatnonzero(after_stall & ~channel.offered)
        self._report("valid dropped during a stall", self._path(channel.roles[0]), dropped)
        held = after_stall & channel.offered
        stable = {self.port.wires[role]: role for role in channel.stable if role in self.signals}
        edges = self.domain.clock.edges
        for wire, role in stable.items() if held.any() else ():
            changes = self.signals.levels.history.read(wire)
            # A value may be written again, or glitch and come back, so these are only suspects.
            cycles = np.searchsorted(edges, changes.times, "right")
            cycles = cycles[np.append(held, False).take(cycles) & (np.diff(cycles, prepend=-1) > 0)]
            changed = changes.before(edges.take(cycles)) != changes.before(edges.take(cycles - 1))
            self._report("payload changed during a stall", self._path(role), cycles[changed])

    def _report(self, rule: str, signal: str, cycles: Ints) -> None:
        self._violations += len(cycles)
        places = self.domain.to_timeline(cycles[:VIOLATIONS_KEPT]).tolist()
        self._findings.violations += [Violation(self.name, rule, signal, place) for place in places]

    def _kinds(self, requests: Requests) -> list[tuple[str, Matched]]:
        matched = match(requests, self.signals)
        if requests.writes is None:
            return [(requests.kind, matched)]
        writes = requests.writes.take(matched.asked)
        return [("read", matched.where(~writes)), ("write", matched.where(writes))]

    def _transactions(self, kind: str, matched: Matched, address: str) -> None:
        domain, findings = self.domain, self._findings
        cycles = len(domain.counted)
        outstanding = matched.outstanding(cycles)
        self.unanswered |= outstanding > 0
        matched = matched.where(domain.counted.take(matched.asked))
        done = matched.where(matched.answered)
        latencies = done.ended - done.asked
        left = matched.asked[~matched.answered & (matched.ended == cycles - 1)]
        overdue = left[cycles - left > max(_OVERDUE * latencies.max(initial=0), _OVERDUE_CYCLES)]
        asking = address if address in self.signals else self.port.anchor
        self._report(f"{kind} never answered", self._path(asking), overdue)
        most = int(outstanding[domain.clock.first :].max(initial=0))
        findings.latencies.append(
            Latency(self.name, kind, len(latencies), *_spread(latencies), most, len(left))
        )
        if not len(matched.asked):
            return
        findings.histograms += histogram(self.name, f"{kind} latency", latencies)
        findings.series += over_time(self.name, f"{kind}s outstanding", outstanding, domain, peaks=True)
        slowest = np.argsort(-latencies, kind="stable")[:SLOWEST_KEPT]
        asked = done.asked[slowest]
        nothing = [UNKNOWN] * len(asked)
        ids = nothing if done.ids is None else done.ids[slowest].tolist()
        addresses = self.signals.values(address, asked).tolist() if address in self.signals else nothing
        places = domain.to_timeline(asked).tolist(), domain.to_timeline(done.ended[slowest] + 1).tolist()
        for tag, where, *rest in zip(ids, addresses, latencies[slowest].tolist(), *places, strict=True):
            shown = None if where >> HASH_BIT else hex(where)
            findings.transactions.append(
                Transaction(self.name, kind, None if tag >> HASH_BIT else tag, shown, *rest)
            )


def _spread(values: Ints) -> tuple[int | None, float | None, int | None, float | None]:
    if not len(values):
        return None, None, None, None
    return int(values.min()), float(np.median(values)), int(values.max()), float(values.mean())


def _run_lengths(mask: Mask) -> Ints:
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    return edges[1::2] - edges[::2]


def _bursts(channel: Channel, moved: Mask) -> Ints:
    """The transfers in each."""
    if channel.last is not None:
        return np.diff(np.flatnonzero(channel.last[moved]), prepend=-1)
    if channel.first is not None:
        lengths = np.diff(
            np.searchsorted(np.flatnonzero(moved), np.flatnonzero(channel.first)), append=_count(moved)
        )
        return lengths[lengths > 0]
    return _run_lengths(moved if channel.setup is None else moved[~channel.setup & ~channel.stalled])
