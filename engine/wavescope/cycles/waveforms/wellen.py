"""Everything that calls pywellen: whole FST and GHW files, and slices of a VCD."""

import array
import bisect
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import pywellen

from wavescope.cycles import errors
from wavescope.cycles.errors import TraceError, within
from wavescope.cycles.waveforms.signals import Block, Codes, Progress, Scope, Value, Variable, check_scope
from wavescope.errors import WavescopeError

_BLOCK_CHANGES = 500_000  # each is a Python tuple until its block is built


class RefusedError(TraceError):
    """pywellen cannot read the file."""


def damaged(name: str, reason: object) -> RefusedError:
    return RefusedError(
        f"{name} is damaged or unfinished ({reason}). An FST is readable only once its simulator has "
        "closed it; a VCD can be profiled up to where it stops."
    )


@contextmanager
def _refusals(name: str) -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, SystemExit, GeneratorExit, MemoryError, WavescopeError):
        raise
    except BaseException as error:  # a Rust panic is not an Exception
        raise damaged(name, error) from error


def _block(histories: Iterable[tuple[Variable, list[tuple[int, Value]]]], codes: Codes, end: int) -> Block:
    time, net, value = array.array("q"), array.array("i"), array.array("q")
    for variable, changes in histories:
        time.extend(map(itemgetter(0), changes))
        net.extend(array.array("i", [variable.net]) * len(changes))
        try:
            # An event has no value; giving it its time makes each trigger a change.
            value.extend(array.array("q", map(itemgetter(variable.kind != "event"), changes)))
        except (TypeError, OverflowError):
            value.extend(codes.encode(held, variable.kind) for _, held in changes)
    return Block.timed(np.asarray(time), np.asarray(net), np.asarray(value), end)


def read_slice(path: Path, wanted: Sequence[Variable], codes: Codes, last_time: int) -> Block:
    """From a VCD that names each net by its number."""
    with _refusals(path.name):
        waveform = pywellen.Waveform(str(path), multi_threaded=False)
        by_name = {var.name: var for var in waveform.all_vars()}
        signals = ((variable, by_name[f"n{variable.net}"].signal) for variable in wanted)
        return _block(((v, signal[:]) for v, signal in signals if len(signal)), codes, last_time)


class WellenFile:
    """An FST or GHW file. `names` are the true scope and name of variables that it calls `n0`, `n1`..."""

    def __init__(self, path: Path, names: Sequence[tuple[Scope, str]] = (), end_time: int = 0) -> None:
        self.name = path.name
        self.codes = Codes()
        self.notes: list[str] = []
        self.variables: list[Variable] = []
        self._nets: list[tuple[Variable, Any]] = []
        self._numbers: dict[str, int] = {}
        self._end_time = end_time
        with _refusals(self.name):
            self._waveform = pywellen.Waveform(str(path))
            self.timescale = str(self._waveform.timescale or "")
            if names:
                numbered = {var.name: var for var in self._waveform.all_vars()}
                for number, (scope, name) in enumerate(names):
                    self._add(numbered[f"n{number}"], scope, name)
            else:
                self._declare(self._waveform, ())

    def _declare(self, parent: Any, scope: Scope) -> None:
        check_scope(scope)
        for var in parent.vars():
            self._add(var, scope, var.name.removeprefix("\\"))
        for child in parent.scopes():
            self._declare(child, (*scope, child.name))

    def _add(self, var: Any, scope: Scope, name: str) -> None:
        net = self._numbers.setdefault(str(var.signal_id), len(self._numbers))
        self.variables.append(_variable(var, scope, name, net))
        within(len(self.variables), errors.MAX_VARIABLES, "signals")
        if net == len(self._nets):
            self._nets.append((self.variables[-1], var))

    def likely_rises(self, net: int) -> int:
        with _refusals(self.name):
            return len(self._nets[net][1].signal) // 2

    def blocks(self, nets: Sequence[int], progress: Progress | None = None) -> Generator[Block, None, None]:
        with _refusals(self.name):
            loaded = [(self._nets[net][0], self._nets[net][1].signal) for net in nets]
            loaded = [(variable, signal) for variable, signal in loaded if len(signal)]
            if not loaded:
                return
            busiest = max((signal for _, signal in loaded), key=len)
            count = sum(len(signal) for _, signal in loaded) // _BLOCK_CHANGES + 1
            stops = [busiest[len(busiest) * part // count][0] for part in range(1, count)]
        done = [0] * len(loaded)
        for part, stop in enumerate([*stops, 1 << 64], 1):
            with _refusals(self.name):
                upto = [bisect.bisect_left(signal, stop, key=itemgetter(0)) for _, signal in loaded]
                ranges = zip(loaded, done, upto, strict=True)
                histories = ((v, signal[a:b]) for (v, signal), a, b in ranges if a < b)
                block = _block(histories, self.codes, self._end_time if part == count else 0)
            done = upto
            if progress:
                progress(part, count)
            if len(block.net):
                yield block


def _variable(var: Any, scope: Scope, name: str, net: int) -> Variable:
    if var.is_real or var.is_string:
        return Variable(scope, name, net, 0, "real" if var.is_real else "text")
    if str(var.var_type) == "Event":
        return Variable(scope, name, net, 1, "event")
    within(var.bitwidth, errors.MAX_WIDTH_BITS, "bits in a signal")
    members = var.enum_type[1] if var.enum_type else []
    enum = tuple((int(bits, 2), label) for bits, label in members if bits and not bits.strip("01"))
    return Variable(scope, name, net, var.bitwidth, "bits", enum, str(var.var_type).lower())
