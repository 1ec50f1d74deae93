"""Record a sequence of kernel launches once for each layout of its inputs, then replay it in one native call.

Between two GEMMs the weights flush the interpreter out of the cache, so that each kernel's Python
wrapper costs tens of microseconds: at a few tokens, more than the kernels themselves.
"""

from array import array
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from wavescope.kernels.cpu import player
from wavescope.kernels.cpu.launching import (
    LINE_BYTES,
    PACKED,
    Address,
    Launch,
    Recording,
    Variable,
    recording,
)

_MAX_TAPES = 256  # on one shelf; the oldest makes way
_MAX_BYTES = 24 << 20  # of results and temporaries; the kernels of a larger call dwarf the interpreter
_CPU = torch.device("cpu")

Place = tuple[int | None, int]
"""The variable that an address moves with, if any, and that variable's value in the recording."""
FIXED: Place = (None, 0)


class Tape:
    """Launches whose arguments are numbers, or numbers added to a variable. Threads can share one."""

    __slots__ = ("_header", "_patches", "_words")

    def __init__(
        self, launches: Sequence[Launch], place: Callable[[Address], Place], temporaries: Mapping[int, int]
    ) -> None:
        """`temporaries` gives the bytes of each storage that a replay may keep in its scratch memory."""
        offsets, scratch_bytes = _arrange(launches, temporaries)
        words: list[int] = []
        patches: list[int] = []
        variable: int | None
        for worker, arguments, _ in launches:
            first, padding = player.begin_launch(words, worker, len(arguments))
            words += (*arguments, *padding)
            for word, argument in enumerate(arguments, first):
                if type(argument) is Variable:
                    variable, origin = argument.index, int(argument)
                elif type(argument) is not Address:
                    continue
                elif argument.storage in offsets:
                    variable, origin = player.SCRATCH, argument.storage - offsets[argument.storage]
                else:
                    variable, origin = place(argument)
                if variable is not None:
                    words[word] -= origin
                    patches += (word, variable)
        self._words, self._patches = array("q", words), array("q", patches)
        team = max(team for _, _, team in launches)
        self._header = (*self._words.buffer_info(), *self._patches.buffer_info(), team, scratch_bytes)

    def play(self, variables: Sequence[int]) -> None:
        player.play(self._header, variables)


class _Replay(NamedTuple):
    tape: Tape  # its variables are the addresses of the result, the inputs and the weights
    shape: torch.Size
    strides: tuple[int, ...]


class Shelf(dict[Any, _Replay | None]):
    """Tapes by the layout of their inputs. Functions that differ only in their weights can share one."""


class Taped:
    """`function`, which must do all its work through `launching`. `weights` are tensors that outlive this.

    Where it does anything else, such as copying an input into another layout, it simply runs each time.
    With a `shelf`, the tensors of packed weights must be among `weights`.
    """

    def __init__(
        self, function: Callable[..., Tensor], weights: Sequence[Tensor] = (), shelf: Shelf | None = None
    ) -> None:
        self._function = function
        self._weights = [weight.data_ptr() for weight in weights]
        self._shared = shelf is not None
        self._shelf = Shelf() if shelf is None else shelf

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
            replay = self._shelf[tuple(key)]
        except KeyError:
            return self._record(tuple(key), args)
        if replay is None:
            return self._function(*args)
        out = torch.empty_strided(replay.shape, replay.strides, dtype=torch.float32, device=_CPU)
        replay.tape.play((out.data_ptr(), *bases, *self._weights))
        return out

    def _record(self, key: Any, args: Sequence[Any]) -> Tensor:
        with recording(_MAX_BYTES) as made:
            out = self._function(*args)
        self._shelf[key] = self._replay(made, [arg for arg in args if isinstance(arg, Tensor)], out)
        for oldest in list(self._shelf)[:-_MAX_TAPES]:
            self._shelf.pop(oldest, None)
        return out

    def _replay(self, made: Recording, inputs: list[Tensor], out: Tensor) -> _Replay | None:
        buffers = {storage(buffer): buffer.nbytes for buffer in made.buffers}
        whole = buffers.pop(out.data_ptr(), None) == out.nbytes
        if not (whole and made.launches and made.room_bytes >= 0):
            return None
        spans = [(x.data_ptr(), _end(x)) for x in (out, *inputs)]
        spans += [(start, start + 1) for start in dict.fromkeys(self._weights)]
        variables = [*range(1 + len(inputs))]
        variables += [len(variables) + self._weights.index(start) for start in dict.fromkeys(self._weights)]

        def place(address: Address) -> Place:
            if address.storage == PACKED and not self._shared:
                return FIXED
            # Fails for a copy that nothing owns, and for memory that two operands share.
            [owner] = [
                (x, start) for x, (start, end) in zip(variables, spans, strict=True) if start <= address < end
            ]
            return owner

        try:
            return _Replay(Tape(made.launches, place, buffers), out.shape, out.stride())
        except ValueError:
            return None


def storage(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _end(x: Tensor) -> int:
    if x.is_contiguous():
        return x.data_ptr() + x.nbytes
    last = sum((size - 1) * stride for size, stride in zip(x.shape, x.stride(), strict=True))
    return x.data_ptr() + (last + 1) * x.element_size()


def _arrange(launches: Sequence[Launch], sizes: Mapping[int, int]) -> tuple[dict[int, int], int]:
    """An offset for each temporary, reusing the room of those that are spent, and the bytes in all."""
    uses: dict[int, list[int]] = {}
    for step, (_, arguments, _) in enumerate(launches):
        for argument in arguments:
            if type(argument) is Address and argument.storage in sizes:
                uses.setdefault(argument.storage, []).append(step)
    offsets: dict[int, int] = {}
    live: list[tuple[int, int, int]] = []  # start, end and last use
    total = 0
    for buffer, steps in uses.items():
        live = sorted(span for span in live if span[2] >= steps[0])
        start = 0
        size = -(-sizes[buffer] // LINE_BYTES) * LINE_BYTES
        for begin, end, _ in live:
            if start + size > begin:
                start = max(start, end)
        live.append((start, start + size, steps[-1]))
        offsets[buffer] = start
        total = max(total, start + size)
    return offsets, total
