"""Activity of every signal and module, tallied a batch at a time so that no history need be kept."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from wavescope.cycles import errors
from wavescope.cycles.errors import within
from wavescope.cycles.records import Frame, SignalActivity
from wavescope.cycles.spans import NEVER, Ints, Spans
from wavescope.cycles.waveforms.sampling import Changes
from wavescope.cycles.waveforms.signals import UNKNOWN, Scope, Variable

MAX_SIGNAL_SPANS = 4_000_000  # each span is a stored row, so these two bound the database
MAX_MODULE_SPANS = 12_000_000
_ROOT = "(trace)"  # above signals that are in no one module


class Toggles:
    """A change is a cycle in which a signal differs from the cycle before. A module is active when a
    signal in or below it changes."""

    def __init__(self, variables: Sequence[Variable]) -> None:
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
        self._add_levels(changes)
        changes = changes.where(changes.at > 0)
        if not len(changes.net):
            return
        first = int(changes.at.min())
        nets = len(self._names)
        leaves = np.bincount(changes.at - first, self._names[changes.net])
        self._changes += np.bincount(changes.net, minlength=nets)
        self._shares += np.bincount(changes.net, 1 / leaves[changes.at - first], nets)
        when = {net: changes.at[rows] for net, rows in changes.by_net()}
        self._add_modules(when)
        for net, cycles in when.items() if self.has_signal_spans else ():
            self._signal_spans[net].append(Spans.from_cycles(cycles))
            self._span_count += len(self._signal_spans[net][-1]) * int(self._names[net])
        if not self.has_signal_spans:
            self._signal_spans.clear()

    def _add_levels(self, changes: Changes) -> None:
        previous = np.roll(changes.value, 1)
        for net, rows in changes.by_net():
            previous[rows.start] = self._held[net]
            self._held[net] = changes.value[rows.stop - 1]
        for total, level in ((self._high, 1), (self._unknown, UNKNOWN)):
            sign = (previous == level).astype(np.int8) - (changes.value == level)
            total += np.bincount(changes.net, sign * changes.at, len(total))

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
        high = (self._high + cycles * (self._held == 1)).astype(np.int64).tolist()
        unknown = (self._unknown + cycles * (self._held == UNKNOWN)).astype(np.int64).tolist()
        changes = self._changes.tolist()
        for v in self._variables:
            counts = changes[v.net], high[v.net] if v.is_bit else None, unknown[v.net]
            yield SignalActivity(v.path, self._path(v.scope), v.width_bits, *counts)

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
    ordered = np.sort(cycles)
    return ordered.compress(np.append(True, ordered[1:] != ordered[:-1]))


def _joined(parts: list[Spans]) -> Spans:
    whole = Spans(np.concatenate([NEVER.edges, *(part.edges for part in parts)]))
    return Spans.of(whole.starts, whole.ends)
