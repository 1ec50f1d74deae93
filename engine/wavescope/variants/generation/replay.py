"""A step of generation, recorded once and then replayed at any length of the cache.

What does not wait for a kernel, such as the mask and the positions, runs first, in Python. The kernels of all
layers are then one tape. An operator that only PyTorch has runs where it stands, and cuts the tape in two.
"""

import operator
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from wavescope.kernels.cpu.launching import PACKED, Address, Launch, Recording, Variable, recording
from wavescope.kernels.cpu.operators.decoding import concatenate
from wavescope.kernels.cpu.tape import FIXED, Place, Tape, storage
from wavescope.kernels.operands import OperandError
from wavescope.variants.adapters.aten import pytree
from wavescope.variants.capture.nodes import aten
from wavescope.variants.capture.program import Program
from wavescope.variants.generation.caches import Rooms
from wavescope.variants.generation.instructions import RUNNERS, Instruction, Listing, Slot, Values
from wavescope.variants.generation.prologue import memoised
from wavescope.variants.runtime.binding import Runner
from wavescope.variants.runtime.lowering import own_kernel

_LIGHT = ("activation", "add", "gain", "mul", "scale", "shift")
_ROOM_BYTES = 1 << 62
_ROOM_WORDS = 4  # three strides and the length, which the rooms of one input share


class DivergedError(Exception):
    """A value is not of the kind that was recorded, as when a mask that hid nothing begins to."""


class Replay:
    """Threads can share one."""

    def __init__(
        self, steps: list[Callable[[Values], None]], constants: dict[int, Any], alive: list[Any], result: int
    ) -> None:
        """`constants` are read in Python. The tapes hold only the addresses of what is in `alive`."""
        self.steps = steps
        self._constants, self._alive = constants, alive
        self._result = result

    def __call__(self, given: Sequence[Any]) -> list[Any]:
        # Not a list of all slots: only touching thousands of them would take long, with cold caches.
        values = dict(enumerate(given)) | self._constants
        for step in self.steps:
            step(values)
        return values[self._result]  # type: ignore[no-any-return]


class Segment:
    """Launches with no Python between them."""

    def __init__(self) -> None:
        self.launches: list[Launch] = []
        self.buffers: dict[int, Tensor] = {}  # by storage
        self.exports: dict[int, Tensor] = {}  # by slot: what is read after the segment
        self.places: dict[int, Place] = {PACKED: FIXED}
        self.read_at: dict[int, tuple[int, list[int]]] = {}  # by slot: its first variable, and their values
        self._readers: list[Callable[[Values], Sequence[int]]] = []
        self._count = 0

    def read(self, slot: int, reader: Callable[[Values], Sequence[int]], values: Values) -> list[Variable]:
        """At each replay, `reader` gives some of the tape's variables. Returns them as they are now."""
        if slot not in self.read_at:
            self.read_at[slot] = self._count, list(reader(values))
            self._count += len(self.read_at[slot][1])
            self._readers.append(reader)
        first, numbers = self.read_at[slot]
        variables = list(map(Variable, numbers))
        for index, variable in enumerate(variables, first):
            variable.index = index
        return variables

    def close(self) -> None:
        kept = list(dict.fromkeys(map(storage, self.exports.values())))
        wholes = [self.buffers.pop(start) for start in kept]
        self._shapes = [whole.shape for whole in wholes]
        self.places |= {start: (self._count + index, start) for index, start in enumerate(kept)}
        self._views = []
        for slot, x in self.exports.items():
            whole = wholes[index := kept.index(storage(x))]
            view = None if x.is_set_to(whole) else (x.shape, x.stride(), x.storage_offset())
            self._views.append((slot, index, view))
        temporaries = {start: buffer.nbytes for start, buffer in self.buffers.items()}
        self._tape = Tape(self.launches, lambda address: self.places[address.storage], temporaries)
        self.launches, self.buffers, self.exports = [], {}, {}

    def __call__(self, values: Values) -> None:
        variables: list[int] = []
        for reader in self._readers:
            variables += reader(values)
        results = [torch.empty(shape, dtype=torch.float32, device="cpu") for shape in self._shapes]
        self._tape.play([*variables, *map(Tensor.data_ptr, results)])
        for slot, index, view in self._views:
            values[slot] = results[index].as_strided(*view) if view else results[index]


def _read_rooms(slot: int, values: Values) -> list[int]:
    rooms: Rooms = values[slot]
    if isinstance(rooms, list):
        return [*rooms[0].stride()[:3], rooms[0].shape[2], *map(Tensor.data_ptr, rooms)]
    first, (step, *strides, _) = rooms.data_ptr(), rooms.stride()
    return [*strides, rooms.shape[3], *range(first, first + len(rooms) * step * 4, step * 4)]


def _read_growing(slot: int, values: Values) -> list[int]:
    if not isinstance(found := values[slot], Tensor):
        raise DivergedError
    values[slot] = found = found.contiguous()
    return [found.data_ptr(), *found.stride()[:3], found.shape[2]]


def _read_tensor(slot: int, shape: torch.Size, values: Values) -> list[int]:
    if not isinstance(found := values[slot], Tensor) or found.shape != shape:
        raise DivergedError
    values[slot] = found = found.contiguous()
    return [found.data_ptr()]


def _read_export(slot: int, values: Values) -> list[int]:
    return [values[slot].data_ptr()]


def _read_flag(slot: int, flag: Any, values: Values) -> list[int]:
    if isinstance(values[slot], Tensor) or values[slot] != flag:
        raise DivergedError
    return []


def record(
    program: Program,
    listing: Listing,
    given: Sequence[Any],
    fixed: Collection[Any],
    recurring: Collection[int],
) -> tuple[list[Any], Replay]:
    """Run a step. The replay is right wherever the `fixed` symbols have the same sizes.

    `recurring` are the slots of inputs whose values are likely to come again.
    """
    recorder = _Recorder(listing, given, set(fixed))
    for instruction in listing.instructions:
        if instruction.site is None:
            recorder.run(instruction)
        else:
            dims = program.sites[instruction.site].input_dims
            recorder.run_site(instruction, given[RUNNERS][instruction.site], dims)
    return recorder.values[listing.result], recorder.finish(recurring)


class _Recorder:
    def __init__(self, listing: Listing, given: Sequence[Any], symbols: set[Any]) -> None:
        self.values = [*given, *listing.values[len(given) :]]
        self._listing, self._symbols = listing, symbols
        self._fixed = set(listing.constants)  # the same at every replay
        self._growing: set[int] = set()  # of another shape at each
        self._native: set[int] = set()  # written by a tape, or a view of that
        self._rooms = dict(listing.rooms)
        self._waiting: set[int] = set()  # what follows from a launch
        self._owners: dict[int, Segment] = {}  # by storage
        self._early: list[Instruction] = []
        self._late: list[Instruction | Segment] = []
        self._ordered = False  # whether an impure instruction is among the late ones
        self._segment = Segment()
        self._alive: list[Any] = []  # so that no two tensors of the recording share an address

    def finish(self, recurring: Collection[int]) -> Replay:
        read_later: set[int] = set()
        for step in self._late:
            read_later.update(step.read_at if isinstance(step, Segment) else step.operands)
            if isinstance(step, Segment):
                step.close()
        sources: dict[int, Collection[Any]] = {slot: [int(slot)] for slot in recurring}
        sources |= {slot: getattr(size, "free_symbols", ()) for slot, size in self._listing.sizes.items()}
        sources |= dict.fromkeys(self._fixed, ())
        results = {storage(x) for x in self.values[self._listing.result] if isinstance(x, Tensor)}
        made = {step.result: self.values[step.result] for step in self._early}
        fresh = [slot for slot, x in made.items() if isinstance(x, Tensor) and storage(x) in results]
        steps = [*memoised(self._early, sources, read_later, fresh), *self._late]
        read = read_later.union(*(step.operands for step in self._early)) & self._fixed
        alive = [value for slot, value in enumerate(self.values) if slot in self._fixed]
        return Replay(steps, {slot: self.values[slot] for slot in read}, alive, self._listing.result)

    def run_site(self, call: Instruction, runner: Runner, dims: Sequence[Sequence[Any]]) -> None:
        inputs = call.operands[1:]
        for slot, sizes in zip(inputs, dims, strict=True):
            # A mask that may be simplified away has no sizes in the trace.
            if not self._is_fixed(*sizes) or getattr(self.values[slot], "ndim", 0) != len(sizes):
                self._growing.add(slot)
        rest = runner.slots(())
        slots = [*inputs, *map(Slot, range(len(self.values), len(self.values) + len(rest)))]
        self._fixed.update(slots[len(inputs) : -len(runner.steps)])
        self.values += rest
        slots[-1] = Slot(call.result)
        for node, step in zip(runner.schedule.steps, runner.untaped, strict=True):
            operands = [slots[operand] for operand in step.operands]
            instruction = Instruction(step.kernel, operands, {}, slots[step.result])
            if self._growing.intersection(operands) and not node.op.startswith("attention"):
                self._growing.add(instruction.result)
            # Arithmetic on positions had better run ahead than cut the tape.
            ahead = len(runner.steps) == 1 and node.op in _LIGHT and not self._waits(instruction)
            own = None if ahead else own_kernel(node, step.kernel)
            if not (own and self._launch(own, instruction)):
                self.run(instruction)

    def _is_fixed(self, *sizes: Any) -> bool:
        return all(isinstance(size, int) or size.free_symbols <= self._symbols for size in sizes)

    def run(self, instruction: Instruction) -> None:
        """As PyTorch does it."""
        instruction(self.values)
        result, operands = instruction.result, set(instruction.operands)
        if result in self._listing.sizes:
            same = self._is_fixed(self._listing.sizes[result])
        else:
            same = instruction.ahead and operands <= self._fixed
        if same:
            self._fixed.add(result)
        elif instruction.pure and operands - self._fixed <= self._native and self._is_view(instruction):
            self._native.add(result)
        elif result not in self._rooms and not self._concatenates(instruction):
            self._emit(instruction)

    def _concatenates(self, instruction: Instruction) -> bool:
        """Models that rotate only a part of each head join the parts again. That need not cut the tape."""
        joins = instruction.function is aten.cat.default and instruction.args[1:] in ((-1,), (3,))
        heads = joins and self.values[instruction.result].dim() == 4
        return heads and self._waits(instruction) and self._launch(concatenate, instruction)

    def _is_view(self, instruction: Instruction) -> bool:
        result = self.values[instruction.result]
        if instruction.function is aten.index.Tensor and instruction.args[0] in self._native:
            whole, (*skipped, last) = self.values[instruction.args[0]], instruction.args[1]
            # Picking the last token out of one changes nothing.
            if not any(skipped) and whole.shape == result.shape and whole.shape[len(skipped)] == 1 and last:
                result = self.values[instruction.result] = whole
        leaves = pytree.tree_leaves(result)
        return bool(leaves) and all(isinstance(x, Tensor) and storage(x) in self._owners for x in leaves)

    def _waits(self, instruction: Instruction) -> bool:
        return any(slot in self._native or slot in self._waiting for slot in instruction.operands)

    def _emit(self, instruction: Instruction) -> None:
        late = self._waits(instruction) or (self._ordered and not instruction.pure)
        self._ordered |= late and not instruction.pure
        for slot in instruction.operands:
            if slot in self._native:
                self._owners[storage(self.values[slot])].exports[slot] = self.values[slot]
            elif slot in self._rooms:  # fetched only now that Python reads it
                stacked, place = self._rooms[slot]
                self._early.append(Instruction(operator.getitem, [Slot(stacked), place], {}, slot))
        if late:
            self._segment = Segment()
            self._waiting.add(instruction.result)
        (self._late if late else self._early).append(instruction)

    def _launch(self, kernel: Callable[..., Tensor], instruction: Instruction) -> bool:
        """Whether the kernel did all of its work in launches that a tape can repeat."""
        segment = self._segment
        with recording(_ROOM_BYTES) as made:
            try:
                operands = [self._operand(slot, made) for slot in instruction.operands]
                result = kernel(*operands)
            except OperandError:
                return False
        self._alive += [operands, made]
        buffers = {storage(buffer): buffer for buffer in made.buffers}
        touched = {x.storage for _, arguments, _ in made.launches for x in arguments if type(x) is Address}
        in_place = result is operands[0] and instruction.operands[0] in self._rooms
        known = all(x in buffers or x in segment.buffers or x in segment.places for x in touched)
        if not (made.launches and known and (in_place or storage(result) in buffers)):
            return False
        if not segment.launches:
            self._late.append(segment)
        segment.launches += made.launches
        segment.buffers |= buffers
        self._owners |= dict.fromkeys(buffers, segment)
        self.values[instruction.result] = result
        if in_place:
            self._rooms[instruction.result] = self._rooms[instruction.operands[0]]
        (self._waiting if in_place else self._native).add(instruction.result)
        return True

    def _operand(self, slot: int, made: Recording) -> Any:
        """The slot's value, with the segment told where a replay will find it."""
        segment, found = self._segment, self.values[slot]
        if not isinstance(found, Tensor):
            if slot not in self._fixed:
                segment.read(slot, partial(_read_flag, slot, found), self.values)
        elif slot in self._fixed:
            segment.places[storage(found)] = FIXED
        elif slot in self._rooms:
            stacked, place = self._rooms[slot]
            variables = segment.read(stacked, partial(_read_rooms, stacked), self.values)
            made.growing[id(found)] = variables[_ROOM_WORDS + place], *variables[:_ROOM_WORDS]
        elif slot not in self._native:
            if slot not in segment.read_at:  # a copy, so that its memory is its own
                self.values[slot] = found = found.clone(memory_format=torch.contiguous_format)
            if slot not in self._growing:
                self._place(slot, partial(_read_tensor, slot, found.shape))
            elif found.dim() == 4:
                made.growing[id(found)] = tuple(segment.read(slot, partial(_read_growing, slot), self.values))
        elif (owner := self._owners[storage(found)]) is not segment:
            owner.exports[slot] = found
            self._place(slot, partial(_read_export, slot))
        return found

    def _place(self, slot: int, reader: Callable[[Values], Sequence[int]]) -> None:
        [start] = self._segment.read(slot, reader, self.values)
        self._segment.places[storage(self.values[slot])] = start.index, int(start)
