"""Whether scattered runs of memory still hold what they held, in one native call."""

import ctypes
import functools
from array import array
from collections.abc import Callable, Sequence
from itertools import accumulate, chain
from typing import Any

from llvmlite import ir

from wavescope.kernels.cpu.codegen import jit
from wavescope.kernels.cpu.codegen.ir import INT, POINTER, Function

_AHEAD = 48  # runs

Run = tuple[int, int]
"""An address, and a number of bytes."""


def read(runs: Sequence[Run]) -> bytes:
    return b"".join([ctypes.string_at(address, size) for address, size in runs])


class Copy:
    """Runs are compared in order, up to the first difference. Those up to there must still be readable."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self.held = read(runs)
        start = ctypes.cast(ctypes.c_char_p(self.held), ctypes.c_void_p).value or 0
        copies = accumulate((size for _, size in runs), initial=start)
        self._table = array(
            "q", chain.from_iterable((*run, at) for run, at in zip(runs, copies, strict=False))
        )
        self._arguments = (0, self._table.buffer_info()[0], len(runs))

    def differs(self) -> bool:
        block = array("q", self._arguments)
        _worker()(block.buffer_info()[0])
        return bool(block[0])


@functools.cache
def _worker() -> Callable[[int], None]:
    # It keeps the interpreter's lock, so that no Python thread frees the memory meanwhile.
    return ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(jit.load(generate, jit.host().vectors))


def generate(module: Any, vectors: jit.Vectors) -> None:
    with Function(module, "worker", [POINTER], vectors.lanes) as code:
        (block,) = code.arguments
        table, count = block.integer(1).to_pointer(), block.integer(2)
        with code.loop(0, count) as index:
            # The runs are far apart, so their cache misses should overlap.
            table.integer((index + _AHEAD).min(count - 1) * 3).to_pointer().prefetch()
            address, size, copy = (table.integer(index * 3 + field) for field in range(3))
            operands = address.to_pointer().raw, copy.to_pointer().raw, size.raw
            order = code.external("memcmp", ir.IntType(32), *operands)
            with code.when(code.emit("icmp_signed", "!=", order.raw, ir.IntType(32)(0))):
                code.builder.store(INT(1), block.raw, align=8)
                code.builder.ret_void()
