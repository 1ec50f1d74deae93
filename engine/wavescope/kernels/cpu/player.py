"""The native code that plays a tape: one team of threads goes through all of its launches.

A worker returns only once every tile has been drawn, so a launch is over when the last thread leaves it.
Nobody waits for a thread that has not entered, so the team may have any size, and a member may be late.
"""

import ctypes
import functools
from array import array
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir

from wavescope.kernels.cpu import threads
from wavescope.kernels.cpu.codegen import jit
from wavescope.kernels.cpu.codegen.ir import INT, POINTER, Function, Value
from wavescope.kernels.cpu.launching import LINE_BYTES

_LINE = LINE_BYTES // 8
# The words of a launch's first cache line. Its arguments follow the counter from which tiles are drawn.
_WORKER, _LENGTH, _INSIDE, _DONE, _COUNTER = 0, 1, 2, 3, _LINE - 1
_HEADER = 7  # GOMP_parallel; the words and their count; the patches and theirs; threads; scratch bytes
SCRATCH = -1
"""The variable that holds the address of scratch memory."""
_SPINS = 1 << 14  # a few microseconds; a longer wait may be for a thread that needs this core
_START_POOL = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint)(
    lambda worker, block, team, _: threads.run(worker, block, team)
)


def begin_launch(words: list[int], worker: int, arguments: int) -> tuple[int, tuple[int, ...]]:
    """Add a launch's first line. Returns where its arguments go, and the padding to put after them."""
    padding = -arguments % _LINE
    words += (worker, _LINE + arguments + padding, *(0,) * (_LINE - 2))
    return len(words), (0,) * padding


def play(header: Sequence[int], variables: Sequence[int]) -> None:
    start_team, native = _native()
    block = array("q", (start_team, *header, 0, *variables))
    native(block.buffer_info()[0])


@functools.cache
def _native() -> tuple[int, Callable[[int], None]]:
    parallel: Any = threads.openmp() or _START_POOL
    native = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(jit.load(generate, jit.host().vectors))
    return ctypes.cast(parallel, ctypes.c_void_p).value or 0, native


def _call(address: Value, *operands: Any) -> None:
    kind = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
    address.code.builder.call(address.code.builder.inttoptr(address.raw, ir.PointerType(kind)), operands)


def _word(words: Value, index: Value | int) -> Value:
    return words + words.code.value(index) * 2


def _put(words: Value, index: Value | int, word: Value) -> None:
    words.code.builder.store(word.raw, _word(words, index).raw, align=8)


def _add(word: Value, amount: int) -> Value:
    """Atomically; gives the number that was there before."""
    return word.code.emit("atomic_rmw", "add", word.raw, INT(amount), "acq_rel")


def _is_running(launch: Value) -> Value:
    return launch.code.emit("load_atomic", _word(launch, _DONE).raw, "acquire", 8, typ=INT).equals(0)


def _member_function(module: Any, vectors: jit.Vectors) -> Function:
    """What each thread does, from the first launch to a worker of 0."""
    with Function(module, "member", [POINTER], vectors.lanes) as code:
        cursor, spins = code.variable(code.arguments[0]), code.variable(0)
        with code.repeat() as leave_unless:
            launch = cursor.get()
            leave_unless(launch.integer(_WORKER) > 0)
            cursor.set(_word(launch, launch.integer(_LENGTH)))
            for line in range(4):
                _word(cursor.get(), line * _LINE).prefetch()
            with code.when(_is_running(launch)):
                _add(_word(launch, _INSIDE), 1)
                _call(launch.integer(_WORKER), _word(launch, _COUNTER).raw)
                with code.when(_add(_word(launch, _INSIDE), -1).equals(1)):
                    _add(_word(launch, _DONE), 1)
                spins.set(0)
                with code.repeat() as wait_while:
                    wait_while(_is_running(launch))
                    spins.set(spins.get() + 1)
                    with code.when(spins.get() > _SPINS):
                        code.external("sched_yield", ir.IntType(32))
    return code


def generate(module: Any, vectors: jit.Vectors) -> None:
    member = _member_function(module, vectors)
    with Function(module, "worker", [POINTER], vectors.lanes) as code:
        (block,) = code.arguments
        start_team, words, count, patches, patch_count, team, scratch_bytes = map(
            block.integer, range(_HEADER)
        )
        variables = _word(block, _HEADER + 1)
        memory = code.external("malloc", POINTER, (count * 8 + scratch_bytes + 2 * LINE_BYTES).raw)
        start = code.emit("ptrtoint", memory.raw, INT).ceil_div(LINE_BYTES) * LINE_BYTES
        launches = start.to_pointer()
        code.external("memcpy", POINTER, launches.raw, words.to_pointer().raw, (count * 8).raw)
        _put(launches, count, code.value(0))
        _put(variables, SCRATCH, start + count * 8 + LINE_BYTES)
        with code.loop(0, patch_count, 2) as index:
            word, variable = (patches.to_pointer().integer(index + offset) for offset in range(2))
            _put(launches, word, launches.integer(word) + variables.integer(variable))
        with code.when(team > 1):
            size, flags = code.builder.trunc(team.raw, ir.IntType(32)), ir.IntType(32)(0)
            _call(start_team, member.raw, launches.raw, size, flags)
        with code.when(team <= 1):
            code.call(member, launches)
        code.external("free", ir.VoidType(), memory.raw)
