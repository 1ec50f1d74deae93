"""What a step computes before its first kernel: masks, rotary tables and position biases.

These are dozens of tiny operators. After a step's weights have passed through the caches, each takes tens of
microseconds. Their inputs are a few sizes and integers that recur in every generation, so results are kept.
"""

import ctypes
import operator
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any

from torch import Tensor

from wavescope.variants.generation.instructions import BINDING, Instruction, Values

_MIN_INSTRUCTIONS = 2  # one takes no longer than looking it up
_MAX_BYTES = 2 << 20  # of one memo; then it keeps what it has, since later lengths recur less often
_ENTRY_BYTES = 512  # that Python takes for each kept value
_Step = Callable[[Values], None]


class Memo:
    """Instructions that depend on the same sizes and integer inputs. Threads can share one."""

    def __init__(self, steps: list[Instruction], sources: Collection[Any], results: list[int]) -> None:
        self._steps, self._results = steps, results
        self._inputs = [source for source in sources if isinstance(source, int)]
        symbols = [source for source in sources if not isinstance(source, int)]
        self._sizes = operator.itemgetter(*symbols) if symbols else len
        self._kept: dict[Hashable, list[Any]] = {}
        self._room_bytes = _MAX_BYTES

    def __call__(self, values: Values) -> None:
        contents = [_content(values[slot]) for slot in self._inputs]
        key = (self._sizes(values[BINDING]), *contents)
        if (found := self._kept.get(key)) is None:
            for step in self._steps:
                step(values)
            if self._room_bytes < 0:
                return
            # A copy, since a result may be a view of an input that the caller writes to later.
            found = [
                x.clone() if isinstance(x, Tensor) else x for x in map(values.__getitem__, self._results)
            ]
            self._room_bytes -= sum(_ENTRY_BYTES + getattr(x, "nbytes", 0) for x in found)
            self._room_bytes -= sum(len(content[-1]) for content in contents)
            self._kept[key] = found
        for slot, value in zip(self._results, found, strict=True):
            values[slot] = value


def _content(x: Tensor) -> tuple[Any, ...]:
    if not any(x.stride()):
        return x.shape, "repeated", ctypes.string_at(x.data_ptr(), x.element_size())
    x = x.contiguous()
    return x.shape, ctypes.string_at(x.data_ptr(), x.nbytes)


def memoised(
    early: Sequence[Instruction],
    sources: Mapping[int, Collection[Any]],
    read_later: Collection[int],
    fresh: Collection[int],
) -> list[_Step]:
    """`sources` gives what decides each slot that is known at the start: inputs' slots, or sizes' symbols.

    The `fresh` slots are never kept.
    """
    known = {slot: frozenset(found) for slot, found in sources.items()}
    groups: dict[frozenset[Any], list[Instruction]] = {}
    rest: list[Instruction] = []
    for step in early:
        repeatable = (step.pure or step.ahead) and step.result not in fresh
        if step.result not in known and repeatable and known.keys() >= set(step.operands):
            known[step.result] = frozenset().union(*(known[slot] for slot in step.operands))
        (groups.setdefault(known[step.result], []) if step.result in known else rest).append(step)
    steps: list[_Step] = []
    outside = {slot for step in rest for slot in step.operands}.union(read_later)
    for key in sorted(groups, key=len):  # a group reads only those with fewer sources
        group = groups.pop(key)
        made = {step.result for step in group}
        reads = {
            other: made & {x for step in later for x in step.operands} for other, later in groups.items()
        }
        readers = [other for other, slots in reads.items() if slots]
        if len(readers) == 1 and not made & outside:  # one look-up does for both
            groups[readers[0]][:0] = group
        elif len(group) >= _MIN_INSTRUCTIONS:
            steps.append(Memo(group, key, sorted((made & outside).union(*reads.values()))))
        else:
            steps += group
    return [*steps, *rest]
