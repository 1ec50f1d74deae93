"""A Calyx trace on its own axis: only the cycles in which the entry component is running."""

from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from wavescope.cycles.petal.hierarchy import Instance
from wavescope.cycles.records import Execution
from wavescope.cycles.spans import Ints, Mask, Spans, any_of, bits_of
from wavescope.cycles.waveforms.sampling import Series

_CACHE_BYTES = 64 << 20


class Activity:
    """Gives each net's high cycles as the bits of an `int`."""

    def __init__(self, entry: Instance, series: dict[int, Series], samples: int) -> None:
        """Takes `series` over."""

        def level(port: str) -> Mask:
            net = entry.ports.get(port)
            return np.zeros(samples, np.bool_) if net is None else series[net].high(samples)

        done = level("done")
        self.running = level("go") & ~done & ~level("reset")
        self.running[:1] = False  # no edge has started that sample
        self._series = series
        self._cycles_before = np.zeros(samples + 2, np.int32)
        np.cumsum(self.running, out=self._cycles_before[1:-1])
        self._cycles_before[-1] = self.cycles = int(self._cycles_before[-2])
        self.always = (1 << self.cycles) - 1
        runs = Spans.from_bits(bits_of(self.running))
        finished = np.append(done, False)[runs.ends] | ("done" not in entry.ports and runs.ends < samples)
        starts, ends = self._cycles_before[runs.starts], self._cycles_before[runs.ends]
        self.executions = tuple(map(Execution, starts.tolist(), ends.tolist(), finished.tolist()))
        self.restarts: Ints = starts[1:]
        self._packed: dict[int, int] = {}
        # A net that changes often is smaller as bits. A register's data is wanted by value.
        data = {register.data for instance in entry.walk() for register in instance.registers.values()}
        for net in [net for net in series if net not in data and 8 * series[net].at.nbytes > self.cycles]:
            self._packed[net] = self._high(net)
            del series[net]
        self.high = lru_cache(_CACHE_BYTES // (self.cycles // 8 + 1) + 1)(self._high)

    def series(self, net: int) -> Series:
        sampled = self._series[net]
        return Series(self._cycles_before.take(sampled.at), sampled.value)

    def _high(self, net: int | None) -> int:
        if net is None:
            return 0
        return self._packed[net] if net in self._packed else bits_of(self.series(net).high(self.cycles))

    def any_high(self, nets: Iterable[int]) -> int:
        return any_of(map(self.high, nets))

    def busy(self, instance: Instance) -> int:
        return self.high(instance.ports.get("go")) & ~self.high(instance.ports.get("done"))

    def spans(self, bits: int) -> Spans:
        """Activations: no span runs on from one execution into the next."""
        return Spans.from_bits(bits).split(self.restarts)
