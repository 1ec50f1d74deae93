"""The bytes of a dict, an object or a tensor that change when it does, for one native call to watch.

Asking each of a model's thousands of objects from Python takes a tenth of a decoding step. These layouts are
private to CPython and PyTorch, so each is tried on a sample first. If that fails, callers ask from Python.
"""

import ctypes
import functools
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from wavescope.kernels.cpu.comparing import Copy, Run

_WORD = 8
_CLASS, _DICT_TAG = 8, 24  # in a Python object, and in a dict up to Python 3.13
_IMPL = 16  # in a Python tensor
_FIELDS, _COUNTER, _FIELDS_END = 16, 40, 168  # in a TensorImpl: past its reference counts, up to its dtype
_PAYLOAD = 16  # in a version counter and in a storage: the version, and the address of the data


def class_run(value: Any) -> Run:
    return id(value) + _CLASS, _WORD


def dict_run(holder: dict[Any, Any]) -> Run:
    return id(holder) + _DICT_TAG, _WORD


def tensor_runs(tensor: Tensor, has_storage: bool) -> list[Run]:
    """Each run holds the addresses of later ones, so compare in order and stop at the first difference."""
    impl = tensor._cdata
    runs = [(id(tensor) + _IMPL, _WORD), (impl + _FIELDS, _FIELDS_END - _FIELDS)]
    if counter := _word(impl + _COUNTER):
        runs.append((counter + _PAYLOAD, 4))
    if has_storage:
        runs.append((tensor.untyped_storage()._cdata + _PAYLOAD, _WORD))
    return runs


def _word(address: int) -> int:
    return ctypes.c_uint64.from_address(address).value


@functools.cache
def dicts_known() -> bool:
    sample: dict[str, int] = {"key": 0}
    if sys.implementation.name != "cpython" or sys.version_info >= (3, 14) or sys.abiflags == "t":
        return False
    copy = Copy([dict_run(sample)])
    sample["key"] = 1
    return copy.differs() and _word(class_run(sample)[0]) == id(dict)


@functools.cache
@torch.inference_mode(False)
def tensors_known() -> bool:
    sample = torch.zeros(4, 4, device="cpu")
    # `detach` shares the version counter and `data` does not, which shows the pointer before it is followed.
    relatives = sample, sample.detach(), sample.data
    own, shared, apart = (_word(x._cdata + _COUNTER) for x in relatives)
    if _word(id(sample) + _IMPL) != sample._cdata or not own == shared != apart:
        return False
    if _word(sample.untyped_storage()._cdata + _PAYLOAD) != sample.data_ptr():
        return False
    changes: list[Callable[[], Any]] = [
        sample.neg_,
        lambda: setattr(sample, "data", sample.data.T),
        lambda: setattr(sample, "data", sample.data[:2]),
        lambda: setattr(sample, "data", sample.data.as_strided(sample.shape, sample.stride(), 1)),
    ]
    for change in changes:
        copy = Copy(tensor_runs(sample, True))
        change()
        if not copy.differs():
            return False
    return True
