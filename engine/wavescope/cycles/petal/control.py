"""Enables, control statements and par arms: the profile in the program's own terms."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from wavescope.cycles.petal.activity import Activity
from wavescope.cycles.petal.cycle_classes import writes
from wavescope.cycles.petal.hierarchy import Instance, Register, group_name, is_control_group
from wavescope.cycles.petal.sidecars import ControlNode, Sidecars
from wavescope.cycles.petal.unprobed import group_bits, is_bookkeeping
from wavescope.cycles.records import Control, Enable, ParArm
from wavescope.cycles.spans import Ints, Spans, any_of

_FIRST_STEP = re.compile(r"\d+(-[0c])*")  # below a par: an enable with which its arm must begin
_NAMES_IN_A_LABEL = 3


@dataclass(frozen=True, slots=True)
class _Arm:
    index: str
    label: str
    busy: Spans


@dataclass(frozen=True, slots=True)
class InstanceControl:
    """Reads one instance's control from its activity."""

    instance: Instance
    running: int
    activity: Activity
    sidecars: Sidecars
    probed: bool

    def enables(self) -> Iterator[Enable]:
        for name in self._groups():
            key = self.instance.component, name
            group = group_name(name if self.probed else name.removeprefix("early_reset_"))
            active = self.activity.spans(self._group_bits(name))
            descriptor = self.sidecars.descriptors.get(key)
            line = self.sidecars.enable_lines.get(key)
            yield Enable(self.instance.path, self.instance.component, name, group, descriptor, line, active)

    def controls(self) -> Iterator[Control]:
        """Every statement that the side-cars place, and every control group that they do not."""
        placed = self.instance.placed_groups(self.sidecars)
        where = self.instance.path, self.instance.component
        for node in self.sidecars.nodes(self.instance.component) if self.probed else ():
            below = any_of(self._group_bits(name) for name, _ in self._below(node.descriptor))
            groups = [group for group, at in placed.items() if at.descriptor.startswith(node.descriptor)]
            bits = below | any_of(map(self._hole_bits, groups))
            group = next((group for group in groups if placed[group] == node), "")
            own = (bits ^ below).bit_count()
            active = self.activity.spans(bits)
            yield Control(*where, node.keyword, node.descriptor, node.line, active, own, group)
        for group in filter(is_control_group, self.instance.go_holes):
            if not (self.probed and group in placed):
                bits = self._hole_bits(group)
                own = (bits & ~any_of(map(self._group_bits, self._groups()))).bit_count()
                keyword = "par" if group.startswith("par") else "state machine"
                line = placed[group].line if group in placed else None
                yield Control(*where, keyword, "", line, self.activity.spans(bits), own, group)

    def arms(self) -> Iterator[ParArm]:
        placed = self.instance.placed_groups(self.sidecars) if self.probed else {}
        for node in self.sidecars.nodes(self.instance.component) if self.probed else ():
            if node.keyword == "par":
                yield from self._source_par(node, placed)
        for group in self.instance.go_holes:
            if is_control_group(group) and group.startswith("par") and group not in placed:
                yield from self._generated_par(group)

    def _source_par(self, node: ControlNode, placed: dict[str, ControlNode]) -> Iterator[ParArm]:
        names: dict[str, list[str]] = defaultdict(list)
        bits: dict[str, int] = defaultdict(int)
        openers = []
        for name, rest in sorted(self._below(node.descriptor), key=lambda pair: source_order(pair[1])):
            names[rest.partition("-")[0]].append(group_name(name))
            bits[rest.partition("-")[0]] |= self._group_bits(name)
            if _FIRST_STEP.fullmatch(rest):
                openers.append(self._group_bits(name))
        for group, at in placed.items():
            if at != node and at.descriptor.startswith(node.descriptor):
                bits[at.descriptor[len(node.descriptor) :].partition("-")[0]] |= self._hole_bits(group)
        groups = [group for group, at in placed.items() if at == node and group.startswith("par")]
        own = any_of(map(self._hole_bits, groups))
        runs = self.activity.spans(own | any_of(bits.values()))
        if not own:  # a static par can run again with no gap
            runs = runs.split(Spans.from_bits(any_of(on & ~(on << 1) for on in openers)).starts)
        arms = [_Arm(index, _label(names[index]), Spans.from_bits(on)) for index, on in bits.items()]
        if own:
            arms = _with_padding(arms, self._arms_by_done_bit(groups[0]), runs)
        return self._waits(node.descriptor, node.line, runs, arms)

    def _generated_par(self, group: str) -> Iterator[ParArm]:
        node = self.sidecars.node_of(self.instance.component, group)
        runs = self.activity.spans(self._hole_bits(group))
        return self._waits(group, node.line if node else None, runs, self._arms_by_done_bit(group))

    def _arms_by_done_bit(self, group: str) -> list[_Arm]:
        """Each arm ends when its done bit is first written."""
        active = self._hole_bits(group)
        runs = self.activity.spans(active)
        arms = []
        for index, (register, label) in enumerate(self._done_bits(group, active)):
            written = Spans.from_bits(writes(register, self.activity) & active)
            finishes = np.append(written.starts, runs.ends[-1:])
            ends = np.minimum(finishes[np.searchsorted(finishes, runs.starts)], runs.ends)
            began = ends > runs.starts
            arms.append(_Arm(str(index), label, Spans.of(runs.starts[began], ends[began])))
        return arms

    def _done_bits(self, group: str, active: int) -> list[tuple[Register, str]]:
        registers = self.instance.registers
        if listed := self.sidecars.control_groups.get((self.instance.component, group)):
            return [(registers[name], group_name(arm)) for name, arm in listed.registers if name in registers]
        # A par clears all its own bits, and no others, in the cycle after it ends.
        ends = active << 1 & ~active & self.activity.always
        return [
            (register, register.name)
            for register in registers.values()
            if not register.is_state
            and (set_at := writes(register, self.activity)) & active
            and self.activity.high(register.write_en) & ~set_at == ends
        ]

    def _waits(self, par: str, line: int | None, runs: Spans, arms: Sequence[_Arm]) -> Iterator[ParArm]:
        if not len(runs) or not arms:
            return
        finishes = [_finishes(arm.busy, runs) for arm in arms]
        last = np.maximum.reduce(finishes)
        for arm, finish in zip(arms, finishes, strict=True):
            waits = last - finish
            counts = int((waits == 0).sum()), int(waits.sum()), int(waits.min()), int(waits.max())
            where = self.instance.path, self.instance.component, par, line
            yield ParArm(*where, arm.index, arm.label, len(runs), arm.busy.total, *counts)

    def _groups(self) -> list[str]:
        if self.probed:
            return list(self.instance.groups)
        return [name for name in self.instance.go_holes if not is_bookkeeping(name)]

    def _group_bits(self, name: str) -> int:
        if self.probed:
            return self.activity.any_high(self.instance.groups[name])
        return group_bits(self.instance, name, self.activity)

    def _hole_bits(self, group: str) -> int:
        return self.running & self.activity.high(self.instance.go_holes[group])

    def _below(self, descriptor: str) -> list[tuple[str, str]]:
        """The enables under a statement, each with the rest of its descriptor."""
        known = self.sidecars.descriptors
        places = ((name, known.get((self.instance.component, name), "")) for name in self._groups())
        return [(name, place[len(descriptor) :]) for name, place in places if place.startswith(descriptor)]


def source_order(descriptor: str) -> list[tuple[int, str]]:
    """A condition is written before its branches or body, and then before else."""
    steps = descriptor.translate(str.maketrans("ctbf", "0112")).split("-")
    return [(len(step), step) for step in steps]


def _with_padding(seen: list[_Arm], timed: list[_Arm], runs: Spans) -> list[_Arm]:
    """Done bits also count an arm's padding, but match the arms only if the compiler kept them."""
    if len(seen) != len(timed) or any(
        (_finishes(a.busy, runs) > _finishes(b.busy, runs)).any() for a, b in zip(seen, timed, strict=True)
    ):
        return seen
    return [_Arm(a.index, a.label, b.busy) for a, b in zip(seen, timed, strict=True)]


def _finishes(busy: Spans, runs: Spans) -> Ints:
    """When an arm was last busy in each activation; an arm that did nothing finished at the start."""
    ends = np.append(0, busy.ends)[np.searchsorted(busy.starts, runs.ends)]
    finishes: Ints = np.clip(ends, runs.starts, runs.ends)
    return finishes


def _label(groups: Sequence[str]) -> str:
    names = list(dict.fromkeys(groups))
    return ", ".join(names[:_NAMES_IN_A_LABEL]) + (", …" if len(names) > _NAMES_IN_A_LABEL else "")
