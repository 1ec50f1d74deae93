"""Run a kernel's worker on every core, on the threads that torch already keeps spinning.

A second pool would fight torch's for the cores. Workers draw tiles from a shared counter, as a
GPU hands blocks to free SMs, so any number of them gives the same result.
"""

import ctypes
import functools
import os
from array import array
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch

_SIGNATURE = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_PAUSE_HARD = 2  # omp_pause_hard


def launch(worker: int, arguments: tuple[int, ...], threads: int) -> None:
    """Call `worker([0, *arguments])` on `threads` threads and wait. The leading 0 is the tile counter.

    `worker` is the address of a C function that takes a pointer to 64-bit integers.
    Pass 1 or `torch.get_num_threads()`: OpenMP ends the threads that a smaller team leaves idle.
    """
    block = array("q", (0, *arguments))
    run(worker, block.buffer_info()[0], threads)


def run(worker: int, address: int, threads: int) -> None:
    if threads == 1:
        _SIGNATURE(worker)(address)
    elif parallel := openmp():
        parallel(worker, address, threads, 0)
    else:
        call = _SIGNATURE(worker)
        others = [_pool().submit(call, address) for _ in range(threads - 1)]
        try:
            call(address)
        finally:
            for other in others:
                other.result()


@functools.cache
def openmp() -> Callable[[int, int, int, int], None] | None:
    """`GOMP_parallel` of the runtime that torch links to; GNU, LLVM and Intel OpenMP all export it."""
    if parallel := _exported("GOMP_parallel"):
        parallel.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint]
        parallel.restype = None
    return parallel  # type: ignore[no-any-return]


@functools.cache
def _exported(name: str) -> Any:
    paths = (Path(torch.__file__).parent / "lib").glob("libtorch_cpu.*")
    return next(filter(None, (getattr(ctypes.CDLL(str(path)), name, None) for path in paths)), None)


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_name_prefix="wavescope-kernel")


def _end_team() -> None:
    """A forked child has none of the parent's threads, and GNU OpenMP would wait for them for ever."""
    if pause := _exported("omp_pause_resource_all"):
        pause(_PAUSE_HARD)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_end_team, after_in_child=_pool.cache_clear)
