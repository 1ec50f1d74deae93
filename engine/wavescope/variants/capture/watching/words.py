"""Notice writes to weights by any route, from a few words of each: `.data` and NumPy leave no other mark."""

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from wavescope.kernels.cpu.comparing import Copy, Run, read
from wavescope.variants.adapters import layouts
from wavescope.variants.adapters.aten import version

ALL_BYTES = 1 << 20  # weights up to this size together are compared whole
WHOLE_BYTES = 4096  # and so is one up to this size
RUNS, RUN_BYTES = 8, 32  # of any other
_GOLDEN = 0.6180339887  # so that the runs fall on different columns


class Words:
    """Holds the tensors and arrays, so that their memory stays."""

    def __init__(self, tensors: Sequence[Tensor], arrays: Sequence[Any] = ()) -> None:
        self._all = list(tensors)
        self._dense = list(filter(_is_dense, tensors))
        self._counted = [x for x in tensors if not x.is_inference()]
        self._kept = [*arrays, *(x.untyped_storage() for x in self._dense)]
        self._marks = self._read_marks()
        extents = list(map(_extent, (*self._dense, *arrays)))
        whole = sum(size for _, size in extents) <= ALL_BYTES
        self._runs = [run for extent in extents for run in ([extent] if whole else _runs(*extent)) if run[1]]
        self._copy = Copy(self._runs)

    def _read_marks(self) -> list[Any]:
        readers: tuple[Any, ...] = (Tensor.data_ptr, Tensor.size, Tensor.stride)
        return [*map(version, self._counted), *(mark for read in readers for mark in map(read, self._dense))]

    def changed(self) -> bool:
        # The addresses come first: memory that a tensor has left may be gone.
        return self._read_marks() != self._marks or self._copy.differs()

    def runs(self) -> list[Run]:
        """Memory that differs whenever `changed` is true. It needs `layouts.tensors_known()`."""
        return [run for x in self._all for run in layouts.tensor_runs(x, _is_dense(x))] + self._runs

    @property
    def stamp(self) -> int:
        return zlib.crc32(self._copy.held)


def content(value: Any) -> str:
    """A digest of a tensor or an array that the model reads as numbers, and not as a weight."""
    if isinstance(value, Tensor) and not (_is_dense(value) and value.is_cpu):
        return f"written {0 if value.is_inference() else version(value)} times"
    extent = _extent(value)
    return f"holding {zlib.crc32(read([extent] if extent[1] <= ALL_BYTES else _runs(*extent))):08x}"


def _is_dense(tensor: Tensor) -> bool:
    return (
        type(tensor) in (Tensor, torch.nn.Parameter)
        and tensor.layout == torch.strided
        and not tensor.is_nested
    )


def _extent(value: Any) -> Run:
    """From the first element to the last. Reading a GPU's memory would make each call wait for the device."""
    if isinstance(value, np.ndarray):
        start, stop = np.lib.array_utils.byte_bounds(value)
        return start, (stop - start) * bool(value.size)
    if not value.is_cpu or not value.numel() or not value.untyped_storage().nbytes():
        return 0, 0
    last = sum((size - 1) * stride for size, stride in zip(value.shape, value.stride(), strict=True))
    return value.data_ptr(), (last + 1) * value.element_size()


def _runs(address: int, size: int) -> list[Run]:
    if size <= WHOLE_BYTES:
        return [(address, size)]
    shares = [(index + index * _GOLDEN % 1) / RUNS for index in range(RUNS - 1)]
    starts = [max(address, int(address + share * size) // RUN_BYTES * RUN_BYTES) for share in shares]
    return [(start, RUN_BYTES) for start in (*starts, address + size - RUN_BYTES)]
