"""Record a sequence of kernel launches once for each layout of its inputs, then replay it in one native call.

Between two GEMMs the weights flush the interpreter out of the cache, so that each kernel's Python
wrapper costs tens of microseconds: at a few tokens, more than the kernels themselves.
"""

import ctypes
import functools
from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from llvmlite import ir
from torch import Tensor

from wavescope.kernels.cpu import threads
from wavescope.kernels.cpu.codegen import jit
from wavescope.kernels.cpu.codegen.ir import INT, POINTER, Function, Value
from wavescope.kernels.cpu.launching import LINE_BYTES, Address, Recording, recording

_MAX_TAPES = 1024  # for one function
_MAX_BYTES = 24 << 20  # of results and temporaries; the kernels of a larger call dwarf the interpreter
_MAX_ARGUMENTS = 64  # of one launch; attention has the most, 27
# An argument is a base plus a number. After these bases come the inputs.
_ABSOLUTE, _SCRATCH, _RESULT, _FIRST_INPUT = range(4)
_HEADER = 5  # words before the bases: a counter, the tape, its length, GOMP_parallel, scratch bytes
_CPU = torch.device("cpu")


@dataclass(frozen=True, slots=True)
class _Tape:
    words: "array[int]"  # for each launch: worker, threads, number of arguments, then (base, number) pairs
    header: tuple[int, ...]
    shape: torch.Size
    strides: tuple[int, ...]


class Taped:
    """`function`, which must do all its work through `launching`. `weights` are tensors that outlive this.

    Where it does anything else, such as copying an input into another layout, it simply runs each time.
    """

    def __init__(self, function: Callable[..., Tensor], weights: Sequence[Tensor] = ()) -> None:
        self._function = function
        self._weights = {_storage(weight) for weight in weights}
        self._tapes: dict[Any, _Tape | None] = {}

    def __call__(self, *args: Any) -> Tensor:
        key: list[Any] = [torch.get_num_threads()]
        bases = []
        for arg in args:
            if isinstance(arg, Tensor):
                key += (arg.shape, arg.stride(), arg.dtype)
                bases.append(arg.data_ptr())
            else:
                key.append(type(arg))
        try:
            tape = self._tapes[tuple(key)]
        except KeyError:
            return self._record(tuple(key), args)
        if tape is None:
            return self._function(*args)
        out = torch.empty_strided(tape.shape, tape.strides, dtype=torch.float32, device=_CPU)
        block = array("q", (*tape.header, 0, 0, out.data_ptr(), *bases))
        _player()(block.buffer_info()[0])
        return out

    def _record(self, key: Any, args: Sequence[Any]) -> Tensor:
        with recording(_MAX_BYTES) as made:
            out = self._function(*args)
        if len(self._tapes) >= _MAX_TAPES:
            self._tapes = {}
        self._tapes[key] = _tape(made, [arg for arg in args if isinstance(arg, Tensor)], self._weights, out)
        return out


def _storage(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _tape(made: Recording, inputs: list[Tensor], weights: set[int], out: Tensor) -> _Tape | None:
    parallel = threads.openmp()
    buffers = {_storage(buffer): buffer.nbytes for buffer in made.buffers}
    whole = buffers.pop(out.data_ptr(), None) == out.nbytes
    if not (parallel and whole and made.launches and made.room_bytes >= 0):
        return None
    offsets, scratch_bytes = _arrange(made, buffers)
    # Each storage's base, and the address that the base stands for.
    places = dict.fromkeys(weights, (_ABSOLUTE, 0)) | {out.data_ptr(): (_RESULT, out.data_ptr())}
    places |= {start: (_SCRATCH, start - offset) for start, offset in offsets.items()}
    for index, tensor in enumerate(inputs):
        if _storage(tensor) in places:
            return None  # an address in shared memory could belong to either owner
        places[_storage(tensor)] = (_FIRST_INPUT + index, tensor.data_ptr())
    words = array("q")
    for worker, arguments, team in made.launches:
        words.extend((worker, team, len(arguments)))
        for argument in arguments:
            place = places.get(argument.storage) if isinstance(argument, Address) else (_ABSOLUTE, 0)
            if place is None:
                return None
            words.extend((place[0], argument - place[1]))
    start_team = ctypes.cast(parallel, ctypes.c_void_p).value or 0  # type: ignore[arg-type]
    header = (0, words.buffer_info()[0], len(made.launches), start_team, scratch_bytes)
    return _Tape(words, header, out.shape, out.stride())


def _arrange(made: Recording, sizes: dict[int, int]) -> tuple[dict[int, int], int]:
    """An offset for each temporary, reusing the room of those that are spent, and the bytes in all."""
    uses: dict[int, list[int]] = {}
    for step, (_, arguments, _) in enumerate(made.launches):
        for argument in arguments:
            if isinstance(argument, Address) and argument.storage in sizes:
                uses.setdefault(argument.storage, []).append(step)
    spans: dict[int, tuple[int, int]] = {}
    for storage, steps in uses.items():
        start = 0
        size = -(-sizes[storage] // LINE_BYTES) * LINE_BYTES
        for begin, end in sorted(span for other, span in spans.items() if uses[other][-1] >= steps[0]):
            if start + size > begin:
                start = max(start, end)
        spans[storage] = (start, start + size)
    offsets = {storage: start for storage, (start, _) in spans.items()}
    return offsets, max((end for _, end in spans.values()), default=0)


@functools.cache
def _player() -> Callable[[int], None]:
    return ctypes.CFUNCTYPE(None, ctypes.c_void_p)(jit.load(generate, jit.host().vectors))


def _call(address: Value, *operands: Any) -> None:
    kind = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
    address.code.builder.call(address.code.builder.inttoptr(address.raw, ir.PointerType(kind)), operands)


def _put(words: Value, index: Value | int, word: Value) -> None:
    words.code.builder.store(word.raw, (words + words.code.value(index) * 2).raw, align=8)


def generate(module: Any, vectors: jit.Vectors) -> None:
    with Function(module, "worker", [POINTER], vectors.lanes) as code:
        (block,) = code.arguments
        words, launches, start_team, scratch_bytes = (block.integer(index) for index in range(1, _HEADER))
        memory = code.external("malloc", POINTER, (scratch_bytes + LINE_BYTES).raw)
        scratch = code.emit("ptrtoint", memory.raw, INT).ceil_div(LINE_BYTES) * LINE_BYTES
        _put(block, _HEADER + _SCRATCH, scratch)
        arguments = code.stack(INT, 1 + _MAX_ARGUMENTS)
        cursor = code.variable(words.to_pointer())
        with code.loop(0, launches):
            launch = cursor.get()
            worker, team, count = (launch.integer(index) for index in range(3))
            _put(arguments, 0, code.value(0))
            with code.loop(0, count) as index:
                base = block.integer(launch.integer(index * 2 + 3) + _HEADER)
                _put(arguments, index + 1, base + launch.integer(index * 2 + 4))
            with code.when(team > 1):
                size, flags = code.builder.trunc(team.raw, ir.IntType(32)), ir.IntType(32)(0)
                _call(start_team, worker.to_pointer().raw, arguments.raw, size, flags)
            with code.when(team <= 1):
                _call(worker, arguments.raw)
            cursor.set(launch + (count * 2 + 3) * 2)
        code.external("free", ir.VoidType(), memory.raw)
