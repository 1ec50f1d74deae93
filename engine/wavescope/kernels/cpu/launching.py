"""What the operators share: starting a worker, memory for results, and passing arguments."""

import functools
import math
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

import numpy as np
import torch
from llvmlite import ir
from torch import Tensor

from wavescope.kernels.cpu.codegen import jit
from wavescope.kernels.cpu.codegen.ir import FLOAT, Value
from wavescope.kernels.cpu.threads import launch
from wavescope.kernels.operands import OperandError, describe

_MIN_PARALLEL_FLOATS = 1 << 14  # below this, waking a second core costs more than it saves
_MMAP_THRESHOLD = 1 << 23  # floats; from here on, malloc maps new pages at every call
LINE_BYTES = 64
PACKED = 0
"""Stands for the storage of any packed weight."""


class Address(int):
    """A pointer that a tape must move with its tensor."""

    storage: int


class Variable(int):
    """An argument that a tape is given anew at each replay, such as the length of a cache."""

    index: int


Launch = tuple[int, tuple[int, ...], int]
"""A worker, its arguments, and the threads that it is worth."""


@dataclass
class Recording:
    room_bytes: int
    launches: list[Launch] = field(default_factory=list)
    growing: dict[int, tuple[int, ...]] = field(default_factory=dict)  # by a tensor's id: its `layout`
    # Both are kept alive, so that a freed copy's address cannot be mistaken for a later buffer's.
    buffers: list[Tensor] = field(default_factory=list)
    operands: list[Tensor] = field(default_factory=list)


_RECORDING: ContextVar[Recording | None] = ContextVar("recording", default=None)


@contextmanager
def recording(room_bytes: int) -> Iterator[Recording]:
    """Note the launches and buffers of this thread. Past `room_bytes`, buffers are no longer kept."""
    token = _RECORDING.set(made := Recording(room_bytes))
    try:
        yield made
    finally:
        _RECORDING.reset(token)


def start(generate: jit.Generator, arguments: tuple[int, ...], work: int, *constants: int) -> None:
    """`work` counts floats touched. `constants` go to the generator, which compiles them in."""
    worker = jit.load(generate, jit.host().vectors, *constants)
    start_team(worker, arguments, torch.get_num_threads() if work >= _MIN_PARALLEL_FLOATS else 1)


def start_team(worker: int, arguments: tuple[int, ...], team: int) -> None:
    if made := _RECORDING.get():
        made.launches.append((worker, arguments, team))
    launch(worker, arguments, team)


def allocate(like: Tensor, shape: Sequence[int]) -> Tensor:
    count = math.prod(shape)
    buffer = like.new_empty(shape) if count < _MMAP_THRESHOLD else on_huge_pages(count).view(shape)
    if made := _RECORDING.get():
        made.room_bytes -= buffer.nbytes
        made.buffers += [buffer] * (made.room_bytes >= 0)
    return buffer


def on_huge_pages(count: int) -> Tensor:
    """numpy asks the system for huge pages, so filling its arrays takes far fewer page faults."""
    raw = np.empty(count + LINE_BYTES, np.float32)
    skip = -raw.ctypes.data % LINE_BYTES // raw.itemsize
    return torch.from_numpy(raw[skip : skip + count])


def address(tensor: Tensor | None) -> int:
    if tensor is None:
        return 0
    if tensor.dtype is not torch.float32 or not tensor.is_cpu:
        raise OperandError(f"CPU kernels take fp32 tensors on the CPU; got {describe(tensor)}.")
    made = _RECORDING.get()
    if not made:
        return tensor.data_ptr()
    made.operands += [tensor] * (made.room_bytes >= 0)
    pointer = Address(tensor.data_ptr())
    pointer.storage = tensor.untyped_storage().data_ptr()
    return pointer


def packed_address(tensor: Tensor) -> int:
    """Of a part of a packed weight, which outlives every call."""
    pointer = Address(tensor.data_ptr())
    pointer.storage = PACKED
    return pointer


def layout(heads: Tensor) -> tuple[int, ...]:
    """The address of [batch, heads, tokens, width], its first three strides, and its tokens.

    A kernel that takes all five from here can be replayed on a tensor that has grown.
    """
    start = address(heads)
    made = _RECORDING.get()
    return (made and made.growing.get(id(heads))) or (start, *heads.stride()[:3], heads.shape[2])


@functools.lru_cache(maxsize=256)
def float_bits(number: float) -> int:
    """A float as a worker's integer argument."""
    return int.from_bytes(struct.pack("<f", number), "little")


def read_float(bits: Value) -> Value:
    return bits.code.emit("bitcast", bits.code.builder.trunc(bits.raw, ir.IntType(32)), FLOAT)


def read_arguments(block: Value, pointers: int, integers: int) -> list[Value]:
    values = [block.integer(1 + index) for index in range(pointers + integers)]
    return [value.to_pointer() for value in values[:pointers]] + values[pointers:]
