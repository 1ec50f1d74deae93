"""What the operators share: starting a worker, memory for results, and passing arguments."""

import functools
import math
import struct
from collections.abc import Sequence

import numpy as np
import torch
from llvmlite import ir
from torch import Tensor

from wavescope.kernels.cpu import jit
from wavescope.kernels.cpu.ir import FLOAT, Value
from wavescope.kernels.cpu.threads import launch
from wavescope.kernels.operands import OperandError, describe

_WORTH_THREADS = 1 << 14  # floats touched
_FRESH_PAGES = 1 << 23  # floats; from here on, malloc maps new pages at every call
_LINE_BYTES = 64


def start(generate: jit.Generator, arguments: tuple[int, ...], work: int) -> None:
    launch(_worker(generate), arguments, torch.get_num_threads() if work >= _WORTH_THREADS else 1)


@functools.cache
def _worker(generate: jit.Generator) -> int:
    return jit.load(generate, jit.host().vectors)


def allocate(like: Tensor, shape: Sequence[int]) -> Tensor:
    """An empty tensor. A large one comes from numpy, which asks for huge pages and so takes far fewer faults."""
    count = math.prod(shape)
    if count < _FRESH_PAGES:
        return like.new_empty(shape)
    raw = np.empty(count + _LINE_BYTES, np.float32)
    skip = -raw.ctypes.data % _LINE_BYTES // raw.itemsize
    return torch.from_numpy(raw[skip : skip + count].reshape(shape))


def address(tensor: Tensor | None) -> int:
    if tensor is None:
        return 0
    if tensor.dtype is not torch.float32 or not tensor.is_cpu:
        raise OperandError(f"CPU kernels take fp32 tensors on the CPU; got {describe(tensor)}.")
    return tensor.data_ptr()


@functools.lru_cache(maxsize=256)
def float_bits(number: float) -> int:
    """A float as a worker's integer argument."""
    return int.from_bytes(struct.pack("<f", number), "little")


def read_float(bits: Value) -> Value:
    return bits.code.emit("bitcast", bits.code.builder.trunc(bits.raw, ir.IntType(32)), FLOAT)


def read_arguments(block: Value, pointers: int, integers: int) -> list[Value]:
    values = [block.integer(1 + index) for index in range(pointers + integers)]
    return [value.to_pointer() for value in values[:pointers]] + values[pointers:]
