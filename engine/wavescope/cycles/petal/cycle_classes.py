"""What each cycle was spent on: work, a state-machine update, a par's bookkeeping, or padding."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from wavescope.cycles.petal.activity import Activity
from wavescope.cycles.petal.hierarchy import Instance, Register
from wavescope.cycles.petal.sidecars import Sidecars
from wavescope.cycles.records import Frame
from wavescope.cycles.spans import Spans, any_of, mask_of


def control_registers(instance: Instance, activity: Activity, sidecars: Sidecars) -> list[Register]:
    """Without the counters of static regions, which share the name `fsm` but cost no cycle."""
    if "fsm.json" in sidecars.present and instance.component:
        groups = (sidecars.control_groups.get((instance.component, name)) for name in instance.go_holes)
        names = [name for group in groups if group for name, _ in group.registers]
        return [instance.registers[name] for name in dict.fromkeys(names) if name in instance.registers]
    if not any(name.startswith(("tdcc", "par")) for name in instance.go_holes):
        return []
    static = [activity.high(net) for g, net in instance.go_holes.items() if g.startswith("early_reset_")]

    def counts(register: Register) -> bool:
        written = activity.high(register.write_en)
        return register.is_state and written == any_of(bits for bits in static if not bits & ~written)

    return [register for register in instance.registers.values() if not counts(register)]


def writes(register: Register, activity: Activity) -> int:
    """Clearing a par's bits takes no cycle of its own, so it does not count."""
    written = activity.high(register.write_en)
    return written if register.is_state or register.data is None else written & activity.high(register.data)


def instance_bits(entry: Instance, frames: Sequence[Frame], activity: Activity) -> dict[Instance, int]:
    called: dict[str, int] = defaultdict(int)
    for frame in frames:
        if frame.kind == "instance":
            called[frame.instance] |= frame.active.bits()
    return {instance: called[instance.path] | activity.busy(instance) for instance in entry.walk()}


def classify(
    entry: Instance, frames: Sequence[Frame], activity: Activity, sidecars: Sidecars
) -> dict[str, int]:
    """Where several running instances write control registers, the deepest decides."""
    work = any_of(own.bits() for own in {f.own for f in frames if f.kind in ("group", "primitive")})
    levels: dict[int, list[int]] = defaultdict(lambda: [0, 0])
    for instance, running in instance_bits(entry, frames, activity).items():
        for register in control_registers(instance, activity, sidecars):
            levels[instance.path.count(".")][register.is_state] |= running & writes(register, activity)
    rest = activity.always ^ work
    fsm = par = 0
    for depth in sorted(levels, reverse=True):
        par |= rest & levels[depth][False]
        fsm |= rest & levels[depth][True]
        rest &= ~(fsm | par)
    return {"work": work, "fsm": fsm & ~par, "par": par & ~fsm, "fsm+par": fsm & par, "padding": rest}


def register_frames(entry: Instance, activity: Activity, sidecars: Sidecars) -> list[Frame]:
    """A mark for each value that is written to each control register."""
    frames = []
    for instance in entry.walk():
        for register in control_registers(instance, activity, sidecars):
            cycles = np.flatnonzero(mask_of(writes(register, activity), activity.cycles))
            if register.data is None or not len(cycles):
                continue
            values = activity.series(register.data).value_at(cycles)
            order = np.argsort(values, kind="stable")
            distinct, firsts = np.unique(values[order], return_index=True)
            for value, when in zip(distinct, np.split(cycles[order], firsts[1:]), strict=True):
                label = f"{register.name}:{value if value >= 0 else 'x'}"
                frame = Frame("registers", "register", label, None, register.name, instance.path)
                frame.active = Spans.from_cycles(when)
                frames.append(frame)
    return frames
