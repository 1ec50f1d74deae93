"""Memory for packed weights on huge pages, which stream a tenth to a third faster. Linux only."""

import ctypes
import mmap
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

_HUGE_PAGES = Path("/sys/kernel/mm/transparent_hugepage")
_HUGE_BYTES, _SLAB_BYTES = 2 << 20, 64 << 20  # most weights are smaller than one huge page
_MADV_COLLAPSE = 25  # since Linux 6.1
_PROBES, _SLOW_FAULT_S = 3, 0.0015  # small pages take a millisecond for as many bytes
_DELAY_S = 1.0  # for the first answer

_PUT_OFF: ContextVar[list[mmap.mmap] | None] = ContextVar("put off", default=None)


class Slabs:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._slab: mmap.mmap | None = None
        self._used = 0

    def take(self, words: int) -> Tensor:
        size = -(-words * 4 // mmap.PAGESIZE) * mmap.PAGESIZE
        with self._lock:
            if self._slab is None or self._used + size > len(self._slab):
                self._slab, self._used = _new_slab(max(size, _SLAB_BYTES)), 0
            slab, start = self._slab, self._used
            self._used += size
        memory = np.frombuffer(slab, np.int32, words, start)
        # Other weights keep the slab mapped, so this one's pages are handed back by themselves.
        weakref.finalize(memory, slab.madvise, mmap.MADV_DONTNEED, start, size).atexit = False
        return torch.from_numpy(memory)


@contextmanager
def in_a_hurry() -> Iterator[None]:
    """Where huge pages are slow to come, take small ones now, and have a thread merge them a second later.

    A virtual machine may have handed its free huge pages back to the host. Each then takes six times as long
    to touch as the same bytes in small pages.
    """
    slabs: list[mmap.mmap] = []
    token = _PUT_OFF.set(slabs)
    try:
        yield
    finally:
        _PUT_OFF.reset(token)
        if slabs:
            merger = threading.Timer(_DELAY_S, _merge, [slabs])
            merger.daemon = True
            merger.start()


def _new_slab(size: int) -> mmap.mmap:
    slab = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    if _HUGE_PAGES.is_dir():
        slab.madvise(mmap.MADV_HUGEPAGE)
        put_off = _PUT_OFF.get()
        if put_off is not None and _collapse(slab, 0, 0) and _faults_slowly(slab):
            slab.madvise(mmap.MADV_NOHUGEPAGE)
            put_off.append(slab)
    return slab


def _faults_slowly(slab: mmap.mmap) -> bool:
    start = time.perf_counter()
    for page in range(_PROBES):
        slab[page * _HUGE_BYTES] = 0
    return time.perf_counter() - start > _PROBES * _SLOW_FAULT_S


def _merge(slabs: list[mmap.mmap]) -> None:
    for slab in slabs:
        slab.madvise(mmap.MADV_HUGEPAGE)
        for start in range(-_address(slab) % _HUGE_BYTES, len(slab) - _HUGE_BYTES + 1, _HUGE_BYTES):
            _collapse(slab, start, _HUGE_BYTES)  # where it fails, the pages stay as they are


def _address(slab: mmap.mmap) -> int:
    return int(np.frombuffer(slab, np.uint8).ctypes.data)


def _collapse(slab: mmap.mmap, start: int, size: int) -> bool:
    """Addresses and contents stay the same. `mmap.madvise` would hold the interpreter's lock meanwhile."""
    address = ctypes.c_void_p(_address(slab) + start)
    return not ctypes.CDLL(None).madvise(address, ctypes.c_size_t(size), _MADV_COLLAPSE)
