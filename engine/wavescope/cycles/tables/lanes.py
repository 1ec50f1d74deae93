"""Lay frames out in lanes, by instance and thread, so that no two in a lane overlap."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from wavescope.cycles.petal.cycle_classes import register_frames
from wavescope.cycles.profile import Profile
from wavescope.cycles.records import CLASS_LABELS, CONTROL_CLASSES, Frame


@dataclass(frozen=True, slots=True)
class Lane:
    section: str
    label: str
    frames: Sequence[Frame]
    detail: bool = False


def lanes_of(profile: Profile) -> list[Lane]:
    """From the top. Some hold marks that are in no call tree: cycle classes and register writes."""
    if profile.design is None:
        return list(_generic_lanes(profile))
    by_instance: dict[str, dict[str, list[Frame]]] = defaultdict(lambda: defaultdict(list))
    writes = register_frames(profile.design.entry, profile.design.activity, profile.sidecars)
    for frame in (*profile.calls, *writes):
        by_instance[frame.instance][frame.kind].append(frame)
    lanes = [*_class_lanes(profile), *_dahlia_lanes(profile.dahlia)]
    for instance in sorted(by_instance, key=lambda path: path.split(".")):
        lanes += _instance_lanes(profile, instance, by_instance[instance])
    return lanes


def _class_lanes(profile: Profile) -> Iterator[Lane]:
    lanes: dict[str, list[Frame]] = defaultdict(list)
    for name, spans in profile.classes.items():
        if len(spans):
            frame = Frame("classes", name, CLASS_LABELS[name], name=name, active=spans)
            lanes["control" if name in CONTROL_CLASSES else name].append(frame)
    return (Lane("cycle class", label, frames) for label, frames in lanes.items())


def _dahlia_lanes(frames: Sequence[Frame]) -> Iterator[Lane]:
    for kind in ("block", "statement"):
        rows = _packed([frame for frame in frames if frame.kind == kind], {})
        yield from (Lane("Dahlia", f"{kind}s {place}", row) for place, row in enumerate(rows))


def _instance_lanes(profile: Profile, instance: str, frames: dict[str, list[Frame]]) -> Iterator[Lane]:
    yield from (Lane(instance, "instance", row) for row in _packed(frames["instance"], {}))
    for same in _by_name(frames["control"]).values():
        yield Lane(instance, same[0].label.removesuffix(" (ctrl)"), same)
    threads = {
        frame: profile.sidecars.threads.get((frame.component, frame.name), 0) for frame in frames["group"]
    }
    groups = sorted(frames["group"], key=lambda frame: (threads[frame], int(frame.active.starts[0])))
    yield from (Lane(instance, f"thread {place}", row) for place, row in enumerate(_packed(groups, threads)))
    for name, same in _by_name(frames["register"]).items():
        yield Lane(instance, f"{name} writes", same, detail=True)
    for name, same in _by_name(frames["primitive"]).items():
        kind = profile.sidecars.primitives.get((same[0].component, name), "primitive")
        yield from (Lane(instance, f"{name} [{kind}]", row, detail=True) for row in _packed(same, {}))


def _generic_lanes(profile: Profile) -> Iterator[Lane]:
    for view in ("resets", "handshakes", "states"):
        for name, same in _by_name([frame for frame in profile.marks if frame.view == view]).items():
            yield Lane(same[0].instance, name.removeprefix(f"{same[0].instance}."), same)
    active = [frame for frame in profile.calls if len(frame.active)]
    # A flat capture is all one module, perhaps in a test bench, whose lane alone would say little.
    is_flat = sum(frame.kind == "module" for frame in active) <= 2
    for frame in sorted(active, key=lambda frame: (frame.instance.split("."), frame.kind)):
        is_module = frame.kind == "module"
        label = "activity" if is_module else frame.label
        yield Lane(frame.instance, label, [frame], detail=not (is_module or is_flat))


def _by_name(frames: Sequence[Frame]) -> dict[str, list[Frame]]:
    named = defaultdict(list)
    for frame in frames:
        named[frame.name].append(frame)
    return named


def _packed(frames: Sequence[Frame], threads: dict[Frame, int]) -> list[list[Frame]]:
    """First fit among the rows of each thread. The compiler can overlap what Petal puts in one."""
    if len(frames) == 1:
        return [list(frames)]
    rows: dict[tuple[int, int], list[Frame]] = defaultdict(list)
    taken: dict[tuple[int, int], int] = defaultdict(int)
    for frame in frames:
        bits = frame.active.bits()
        row = (threads.get(frame, 0), 0)
        while taken[row] & bits:
            row = row[0], row[1] + 1
        taken[row] |= bits
        rows[row].append(frame)
    return [rows[row] for row in sorted(rows)]
