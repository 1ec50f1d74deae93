"""Examples for a search, cut from the calls of a workload.

A workload of one large batch would have the search spend its budget on a few passes, and learn nothing of
the single short inputs that are served too.
"""

import math
import time
from dataclasses import replace

import torch
from torch import Tensor

from wavescope.variants.capture.samples import Captured

_SHORTEST = 8  # of a length or a side
_SHRINK = 8  # the short example has this many times fewer elements than the smallest call's first row


def for_search(captured: Captured, seconds: float) -> Captured:
    """No example keeps more rows than the model runs in `seconds`. One row, and a short one, are added."""
    examples, held_out = sorted(captured.examples, key=_elements), captured.held_out
    if not held_out:  # an error bound is checked on rows that the search has not seen
        halves = [_halves(captured, tensors) for tensors in examples]
        examples, held_out = [first for first, _ in halves], [rest for _, rest in halves if rest]
    if captured.device.type == "cpu":
        most = _affordable(captured, examples[-1], seconds)
        rows = [max(1, _rows(captured, tensors) * most // _elements(tensors)) for tensors in examples]
        examples = [_cut(captured, x, slice(count)) or x for x, count in zip(examples, rows, strict=True)]
    small = [_cut(captured, examples[0], slice(1), shrink) for shrink in (_SHRINK, 1)]
    found = {tuple(x.shape for x in tensors): tensors for tensors in (*small, *examples) if tensors}
    return replace(captured, examples=list(found.values()), held_out=held_out)


def _halves(captured: Captured, tensors: list[Tensor]) -> tuple[list[Tensor], list[Tensor] | None]:
    middle = _rows(captured, tensors) // 2
    first, rest = (_sliced(captured, tensors, rows) for rows in (slice(middle), slice(middle, None)))
    return (first, rest) if middle > 1 and first and rest else (tensors, None)


def _elements(tensors: list[Tensor]) -> int:
    return max(1, sum(tensor.numel() for tensor in tensors))


def _rows(captured: Captured, tensors: list[Tensor]) -> int:
    free = captured.program.sizes.free_dims
    return max((len(x) for index, x in enumerate(tensors) if 0 in free(index)), default=1)


def _affordable(captured: Captured, tensors: list[Tensor], seconds: float) -> int:
    """How many elements of the largest example run in that time, found without running many more."""
    for power in range(int(math.log(_rows(captured, tensors), 4)) + 1):
        start = time.perf_counter()
        part = _cut(captured, tensors, slice(4**power))
        taken = time.perf_counter() - start
        if part and taken > seconds / 4:
            return int(_elements(part) * seconds / taken)
    return _elements(tensors)


def _sliced(captured: Captured, tensors: list[Tensor], rows: slice, shrink: int = 1) -> list[Tensor] | None:
    """Some rows, with the other free sizes shortened. None unless that is less, and the graph takes it."""
    parts = {}
    for index, tensor in enumerate(tensors):
        free = captured.program.sizes.free_dims(index)
        factor = shrink ** (1 / max(1, len(set(free) - {0})))
        kept = [
            slice(max(_SHORTEST, round(size / factor))) if dim else rows
            for dim, size in enumerate(tensor.shape)
        ]
        parts[id(tensor)] = tensor[
            tuple(x if dim in free else slice(None) for dim, x in enumerate(kept))
        ].contiguous()
    cut = [parts[id(tensor)] for tensor in tensors]
    return cut if _elements(cut) < _elements(tensors) and captured.sample(cut) else None


def _cut(captured: Captured, tensors: list[Tensor], rows: slice, shrink: int = 1) -> list[Tensor] | None:
    """As `_sliced`, if the model runs on it too."""
    cut = _sliced(captured, tensors, rows, shrink)
    try:
        with torch.no_grad():
            return cut if cut and captured.eager(cut) else None
    except Exception:  # the user's code
        return None
