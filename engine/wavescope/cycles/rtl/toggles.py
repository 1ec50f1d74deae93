"""Activity of every signal and module, tallied a batch at a time so that no history need be kept."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from wavescope.cycles import errors
from wavescope.cycles.errors import within
from wavescope.cycles.records import Frame, SignalActivity
from wavescope.cycles.spans import NEVER, Ints, Mask, Spans
from wavescope.cycles.waveforms.sampling import Changes
from wavescope.cycles.waveforms.signals import UNKNOWN, Scope, Variable

MAX_SIGNAL_SPANS = 4_000_000  # each span is a stored row, so these two bound the database
MAX_MODULE_SPANS = 12_000_000
_SPARSE = 16  # cycles for each change, past which sorting them is quicker than marking them
_ROOT = "(trace)"  # above signals that are in no one module


class Toggles:
    """A change is a cycle in which a signal differs from the cycle before. A module is active when a
    signal in or below it changes. Cycles count only while the net in `running` is at the level beside it."""

    def __init__(self, variables: Sequence[Variable], running: tuple[int, int] | None = None) -> None:
        self._running = running
        self._counted = (0, 0, running is None)  # a cycle, those counted before it, and whether it counts
        self._variables = variables
        self._names = np.bincount([variable.net for variable in variables])
        nets = len(self._names)
        self._changes = np.zeros(nets, np.int64)
        self._shares = np.zeros(nets)
        self._held = np.full(nets, UNKNOWN, np.int64)
        # The cycles at a value are the sum of the cycles at which it ends, less those at which it starts.
        self._high, self._unknown = np.zeros(nets), np.zeros(nets)
        self._own_nets: dict[Scope, set[int]] = defaultdict(set)
        for variable in variables:
            self._own_nets[variable.scope].add(variable.net)
        prefixes = (scope[:depth] for scope in self._own_nets for depth in range(len(scope) + 1))
        self._scopes = list(dict.fromkeys(prefixes))
        within(len(self._scopes), errors.MAX_FRAMES, "modules")
        self._module_spans: dict[Scope, list[Spans]] = defaultdict(list)
        self._signal_spans: dict[int, list[Spans]] = defaultdict(list)
        self._span_count = 0
        self._module_cycles = Counter[Scope]()
        self._spans_at_depth = [0] * (max(map(len, self._scopes)) + 1)  # of the levels that still have lanes

    def notes(self) -> Iterator[str]:
        if not self.has_signal_spans:
            yield f"With over {MAX_SIGNAL_SPANS:,} bursts of change, signals are counted but have no lanes."
        if (depth := len(self._spans_at_depth) - 1) < max(map(len, self._scopes)):
            yield f"Modules more than {depth} deep are counted but have no lanes, as they would be too long."

    @property
    def has_signal_spans(self) -> bool:
        return self._span_count <= MAX_SIGNAL_SPANS

    def add(self, changes: Changes) -> None:
        if not len(changes.net):
            return
        before, counts = self._counted_before(changes)
        self._add_levels(Changes(changes.net, before, changes.value))
        if not (counts := counts & (changes.at > 0)).all():
            changes = changes.where(counts)
        if not len(changes.net):
            return
        first = int(changes.at.min())
        rows_of = dict(changes.by_net())
        nets, firsts = list(rows_of), [rows.start for rows in rows_of.values()]
        counts = np.diff(firsts, append=len(changes.net))
        cycles = np.subtract(changes.at, first, dtype=np.intp)
        leaves = np.bincount(cycles, self._names[nets].astype(float).repeat(counts))
        self._changes[nets] += counts
        self._shares[nets] += np.add.reduceat(1 / leaves.take(cycles), firsts)
        when = {net: changes.at[rows] for net, rows in rows_of.items()}
        self._add_modules(when)
        for net, at in when.items() if self.has_signal_spans else ():
            self._signal_spans[net].append(Spans.from_cycles(at))
            self._span_count += len(self._signal_spans[net][-1]) * int(self._names[net])
        if not self.has_signal_spans:
            self._signal_spans.clear()

    def _counted_before(self, changes: Changes) -> tuple[Ints, Mask | bool]:
        """For each change, how many cycles count before its own, and whether that one does."""
        cycle, total, counts = self._counted
        net, level = self._running or (-1, 0)
        rows = slice(*np.searchsorted(changes.net, np.array([net, net + 1], changes.net.dtype)))
        if counts and rows.start == rows.stop:
            return changes.at + (total - cycle), True
        starts, counting = np.append(cycle, changes.at[rows]), np.append(counts, changes.value[rows] == level)
        totals = total + np.append(0, np.cumsum(np.diff(starts) * counting[:-1]))
        self._counted = int(starts[-1]), int(totals[-1]), bool(counting[-1])
        piece = np.searchsorted(starts, changes.at, "right") - 1
        return totals[piece] + (changes.at - starts[piece]) * counting[piece], counting[piece]

    def _add_levels(self, changes: Changes) -> None:
        previous = np.roll(changes.value, 1)
        rows_of = dict(changes.by_net())
        nets, firsts = list(rows_of), [rows.start for rows in rows_of.values()]
        previous[firsts] = self._held[nets]
        self._held[nets] = changes.value[[rows.stop - 1 for rows in rows_of.values()]]
        for total, level in ((self._high, 1), (self._unknown, UNKNOWN)):
            sign = (previous == level).view(np.int8) - (changes.value == level).view(np.int8)
            if sign.any():
                total[nets] += np.add.reduceat(sign * changes.at, firsts, dtype=np.int64)

    def _add_modules(self, when: dict[int, Ints]) -> None:
        below: dict[Scope, list[Ints]] = defaultdict(list)
        for scope in sorted(self._scopes, key=len, reverse=True):
            parts = below.pop(scope, []) + [when[net] for net in self._own_nets.get(scope, ()) if net in when]
            if parts:
                cycles = parts[0] if len(parts) == 1 else _distinct(np.concatenate(parts))
                below[scope[:-1]].append(cycles)
                self._module_cycles[scope] += len(cycles)
                if len(scope) < len(self._spans_at_depth):
                    self._module_spans[scope].append(Spans.from_cycles(cycles))
                    self._spans_at_depth[len(scope)] += len(self._module_spans[scope][-1])
        while sum(self._spans_at_depth) > MAX_MODULE_SPANS and len(self._spans_at_depth) > 2:
            self._spans_at_depth.pop()
            for scope in [scope for scope in self._module_spans if len(scope) == len(self._spans_at_depth)]:
                del self._module_spans[scope]

    def signals(self, cycles: int) -> Iterator[SignalActivity]:
        cycle, total, counts = self._counted
        cycles = total + (cycles - cycle) * counts
        high = (self._high + cycles * (self._held == 1)).astype(np.int64).tolist()
        unknown = (self._unknown + cycles * (self._held == UNKNOWN)).astype(np.int64).tolist()
        changes = self._changes.tolist()
        for v in self._variables:
            totals = changes[v.net], high[v.net] if v.is_bit else None, unknown[v.net]
            yield SignalActivity(v.path, self._path(v.scope), v.width_bits, *totals)

    def frames(self) -> list[Frame]:
        """The module tree, with the signals that changed as its leaves. Call it once."""
        modules: dict[Scope, Frame] = {}
        single_top = () not in self._own_nets and sum(len(scope) == 1 for scope in self._scopes) == 1
        for scope in self._scopes[single_top:]:
            label = scope[-1] if scope else _ROOT
            parent = modules.get(scope[:-1])
            modules[scope] = Frame("calls", "module", label, parent, label, self._path(scope))
            modules[scope].active = _joined(self._module_spans.pop(scope, []))
            modules[scope].counted = self._module_cycles[scope]
        spans = {net: _joined(parts) for net, parts in self._signal_spans.items()}
        leaves = []
        for v in self._variables:
            if self._changes[v.net]:
                leaf = Frame("calls", "signal", v.name, modules[v.scope], v.name, self._path(v.scope))
                leaf.active = leaf.own = spans.get(v.net, NEVER)
                leaf.counted = leaf.flat = int(self._changes[v.net])
                leaf.scaled = float(self._shares[v.net])
                leaves.append(leaf)
        return [*modules.values(), *leaves]

    def _path(self, scope: Scope) -> str:
        return ".".join(scope) or _ROOT


def _distinct(cycles: Ints) -> Ints:
    first, last = int(cycles.min()), int(cycles.max())
    if last - first > _SPARSE * len(cycles):
        ordered = np.sort(cycles)
        return ordered.compress(np.append(True, ordered[1:] != ordered[:-1]))
    present = np.zeros(last - first + 1, np.bool_)
    present[cycles - first] = True
    return (np.flatnonzero(present) + first).astype(np.int32)


def _joined(parts: list[Spans]) -> Spans:
    """A span that goes on in the next part becomes one."""
    edges = np.concatenate([NEVER.edges, *(part.edges for part in parts)])
    seams = np.cumsum([len(part.edges) for part in parts[:-1]], dtype=np.int64)
    seams = seams[edges[seams - 1] == edges[seams]]
    return Spans(np.delete(edges, np.concatenate([seams - 1, seams])))
