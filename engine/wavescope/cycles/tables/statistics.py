"""A profile's statistics, as the rows of their tables."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from wavescope.cycles.petal.cycle_classes import control_registers
from wavescope.cycles.profile import Profile
from wavescope.cycles.records import Enable
from wavescope.cycles.spans import Spans, any_of

Row = dict[str, Any]


def group_rows(profile: Profile) -> Iterator[Row]:
    """The copies of a group are pooled, and instances are kept apart."""
    copies: dict[tuple[str, str, str], list[Enable]] = defaultdict(list)
    for enable in profile.enables:
        copies[enable.instance, enable.component, enable.group].append(enable)
    for (instance, component, name), enables in copies.items():
        lengths = np.concatenate([enable.active.lengths for enable in enables])
        ran = len(lengths) > 0
        yield {
            "instance": instance,
            "component": component,
            "name": name,
            "total_cycles": int(lengths.sum()),
            "activations": len(lengths),
            "min_cycles": int(lengths.min()) if ran else None,
            "max_cycles": int(lengths.max()) if ran else None,
            "mean_cycles": float(lengths.mean()) if ran else None,
            "constant": bool(lengths.min() == lengths.max()) if ran else None,
        }


def instance_rows(profile: Profile) -> Iterator[Row]:
    classes = {f"{name.replace('+', '_')}_cycles": spans.bits() for name, spans in profile.classes.items()}
    for each in profile.instances:
        active = each.activity.spans(each.running)
        registers = control_registers(each.instance, each.activity, each.sidecars)
        yield {
            "instance": each.instance.path,
            "component": each.instance.component,
            "total_cycles": active.total,
            "activations": len(active),
            "mean_cycles": active.total / len(active) if len(active) else None,
            "state_machines": sum(register.is_state for register in registers),
            **{column: (bits & each.running).bit_count() for column, bits in classes.items()},
        }


def control_rows(profile: Profile) -> Iterator[Row]:
    work = profile.classes["work"].bits() if profile.controls else 0
    for control in profile.controls:
        yield {
            "instance": control.instance,
            "statement": control.keyword,
            "line": control.line,
            "control_group": control.group,
            "total_cycles": control.active.total,
            "activations": len(control.active),
            "own_cycles": control.own_cycles,
            "work_cycles": (control.active.bits() & work).bit_count(),
        }


def cell_rows(profile: Profile, track_of: Callable[[Spans], int]) -> Iterator[Row]:
    """Each piece of hardware, with its type and the cycles in which it is in use."""
    uses: dict[str, set[Spans]] = defaultdict(set)
    types: dict[str, str | None] = {}
    for frame in profile.calls:
        if frame.kind == "primitive":
            uses[frame.cell].add(frame.active)
            types[frame.cell] = profile.sidecars.primitives.get((frame.component, frame.name))
    for each in profile.instances if profile.sidecars.area else ():
        for name, net in each.instance.go_holes.items():
            group = profile.sidecars.control_groups.get((each.instance.component, name))
            for register, _ in group.registers if group else ():
                cell = f"{each.instance.path}.{register}"
                uses[cell].add(Spans.from_bits(each.running & each.activity.high(net)))
                types[cell] = "control register"
    for cell, parts in uses.items():
        on = parts.pop() if len(parts) == 1 else Spans.from_bits(any_of(map(Spans.bits, parts)))
        counts = {"total_cycles": on.total, "activations": len(on)}
        yield {"cell": cell, "type": types[cell], **counts, "track": track_of(on)}


def area_rows(profile: Profile) -> Iterator[Row]:
    """A report names its top after the module, and may wrap the entry instance in others."""
    if profile.design is None:
        return
    entry = profile.design.entry.path
    for path, amounts in profile.sidecars.area.items():
        steps = path.split(".")
        cell = ".".join([entry, *steps[steps.index(entry) + 1 if entry in steps else 1 :]])
        yield from ({"cell": cell, "resource": name, "amount": amount} for name, amount in amounts.items())


def module_rows(profile: Profile) -> Iterator[Row]:
    signals, changes = Counter[str](), Counter[str]()
    for signal in profile.signals:
        signals[signal.module] += 1
        changes[signal.module] += signal.changes
    for frame in (frame for frame in profile.calls if frame.kind == "module"):
        counts = {"signals": signals[frame.instance], "changes": changes[frame.instance]}
        yield {"module": frame.instance, "active_cycles": frame.total_cycles, **counts}
