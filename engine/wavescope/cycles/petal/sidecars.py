"""Petal's side-car files. Each is optional, and unknown keys are ignored."""

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import Any

from wavescope.cycles import errors
from wavescope.cycles.errors import TraceError
from wavescope.errors import LimitError

SOURCE_SUFFIXES = (".futil", ".fuse", ".py")
Key = tuple[str, str]  # a component, and a name inside it
Chain = tuple[tuple[str, str], ...]  # enables in one stack, each with its instance's path below the entry


@dataclass(frozen=True, slots=True)
class ControlGroup:
    positions: tuple[int, ...]
    registers: tuple[tuple[str, str], ...]  # each with the arm that it belongs to, in a par


@dataclass(frozen=True, slots=True)
class ControlNode:
    descriptor: str
    keyword: str
    line: int
    position: int


@dataclass(frozen=True, slots=True)
class Location:
    """Where in a front end's file something was written."""

    file: str
    line: int
    text: str


@dataclass(slots=True)
class Sidecars:
    present: set[str] = field(default_factory=set)
    entry: str | None = None
    components: dict[Key, str] = field(default_factory=dict)
    primitives: dict[Key, str] = field(default_factory=dict)
    control_groups: dict[Key, ControlGroup] = field(default_factory=dict)
    descriptors: dict[Key, str] = field(default_factory=dict)
    places: dict[tuple[str, int], str] = field(default_factory=dict)
    positions: dict[str, list[tuple[int, str, int]]] = field(default_factory=dict)
    shared: dict[Key, str] = field(default_factory=dict)
    threads: dict[Key, int] = field(default_factory=dict)
    enable_lines: dict[Key, int] = field(default_factory=dict)
    language: str | None = None
    component_locations: dict[str, Location] = field(default_factory=dict)
    cell_locations: dict[Key, Location] = field(default_factory=dict)
    group_locations: dict[Key, Location] = field(default_factory=dict)
    statement_locations: dict[Key, Location] = field(default_factory=dict)  # by descriptor
    starters: dict[str, list[Chain]] = field(default_factory=dict)  # by instance
    enclosing: dict[int, tuple[int, ...]] = field(default_factory=dict)
    area: dict[str, dict[str, float]] = field(default_factory=dict)
    program: str | None = None
    sources: dict[str, str] = field(default_factory=dict)

    def nodes(self, component: str) -> list[ControlNode]:
        """The component's seq, par, if, while and repeat statements."""
        return [
            ControlNode(self.places[component, position], keyword, line, position)
            for position, keyword, line in self.positions.get(component, [])
            if (component, position) in self.places
        ]

    def node_of(self, component: str, control_group: str) -> ControlNode | None:
        group = self.control_groups.get((component, control_group))
        if group is None:
            return None
        return next((node for node in self.nodes(component) if node.position in group.positions), None)


def read_sidecars(paths: Sequence[Path]) -> Sidecars:
    sidecars = Sidecars()
    for path in paths:
        name = path.name.lower()
        if path.stat().st_size > errors.MAX_SIDECAR_BYTES:
            raise LimitError(f"{path.name} is past the limit of {errors.MAX_SIDECAR_BYTES >> 20} MiB.")
        try:
            _read(sidecars, path)
        except (AttributeError, LookupError, OverflowError, RecursionError, TypeError, ValueError) as error:
            what = "Petal's side-car" if name in SIDECAR_READERS else "a utilisation report"
            fault = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise TraceError(
                f"{path.name} cannot be read as {what}: {fault}. Side-cars are known by their names "
                f"({', '.join(SIDECAR_READERS)}). Leave it out to profile without it."
            ) from error
        except OSError as error:
            raise TraceError(f"Cannot read {path}: {error.strerror}.") from error
        sidecars.present.add(name)
    return sidecars


def _read(sidecars: Sidecars, path: Path) -> None:
    suffix = path.suffix.lower()
    if suffix in SOURCE_SUFFIXES:
        sidecars.sources[path.name] = path.read_text(encoding="utf-8-sig", errors="replace")
        sidecars.program = path.name if suffix == ".futil" else sidecars.program
    elif suffix == ".rpt":
        _area(sidecars, _vivado_rows(path.read_text(encoding="utf-8-sig", errors="replace")))
    else:
        SIDECAR_READERS.get(path.name.lower(), _area)(sidecars, json.loads(path.read_bytes()))


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{str(value)[:40]} is not text")
    return value.encode(errors="replace").decode()


def _count(value: Any) -> int:
    if not 0 <= int(value) < 1 << 31:
        raise ValueError(f"{str(value)[:40]} is out of range")
    return int(value)


def _cells(sidecars: Sidecars, data: Any) -> None:
    for entry in data:
        owner = _text(entry["component"])
        sidecars.entry = owner if entry.get("is_main_component") else sidecars.entry
        for cell in entry["cell_info"]:
            sidecars.components[owner, _text(cell["cell_name"])] = _text(cell["component_name"])
        for cell in entry.get("primitive_info", []):
            sidecars.primitives[owner, _text(cell["cell_name"])] = _text(cell["primitive_type"])


def _fsm(sidecars: Sidecars, data: Any) -> None:
    for entry in data:
        if group := entry.get("Fsm"):
            name = group["group"]
            registers = [(_text(group["fsm"]), "")]
        elif group := entry.get("Par"):
            name = group["par_group"]
            registers = [(_text(arm["register"]), _text(arm["group"])) for arm in group["child_groups"]]
        else:
            continue
        positions = tuple(map(_count, group.get("pos") or ()))
        key = _text(group["component"]), _text(name)
        sidecars.control_groups[key] = ControlGroup(positions, tuple(registers))


def _descriptors(sidecars: Sidecars, data: Any) -> None:
    for owner, paths in data.items():
        sidecars.descriptors |= {(owner, name): _text(path) for name, path in paths["enables"].items()}
        for path, positions in paths["control_pos"].items():
            sidecars.places |= {(owner, _count(position)): _text(path) for position in positions}


def _positions(sidecars: Sidecars, data: Any) -> None:
    for owner, nodes in data.items():
        found = ((_count(n["pos_num"]), _text(n["ctrl_node"]), _count(n["linenum"])) for n in nodes)
        sidecars.positions[owner] = list(found)


def _shared(sidecars: Sidecars, data: Any) -> None:
    for owner, merges in data.items():
        sidecars.shared |= {(owner, _text(merge["original"])): _text(merge["new"]) for merge in merges}


def _numbered(data: Any) -> dict[Key, int]:
    return {(owner, name): _count(number) for owner, names in data.items() for name, number in names.items()}


def _adl(sidecars: Sidecars, data: Any) -> None:
    sidecars.language = _text(data["adl"])
    sources = {_text(name): _text(text) for name, text in data.get("sources", {}).items()}
    sidecars.sources = sources | sidecars.sources
    for entry in data["components"]:
        owner = _text(entry["component"])
        if location := _location(entry, sources):
            sidecars.component_locations[owner] = location
        for locations, items in (
            (sidecars.cell_locations, entry["cells"]),
            (sidecars.group_locations, entry["groups"]),
            (sidecars.statement_locations, entry.get("statements", ())),
        ):
            found = ((_text(item["name"]), _location(item, sources)) for item in items)
            locations |= {(owner, name): place for name, place in found if place}


def _location(entry: Any, sources: dict[str, str]) -> Location | None:
    if entry.get("filename") is None or entry.get("linenum") is None:
        return None
    path = _text(entry["filename"])
    file = path if path in sources else PureWindowsPath(path).name  # splits at either kind of slash
    return Location(file, _count(entry["linenum"]), _text(entry.get("varname") or ""))


def _starters(sidecars: Sidecars, data: Any) -> None:
    for entry in data:
        chains = (tuple((_text(path), _text(name)) for path, name in chain) for chain in entry["starters"])
        sidecars.starters[_text(entry["instance"])] = list(filter(None, chains))


def _parents(sidecars: Sidecars, data: Any) -> None:
    sidecars.enclosing = {_count(line): tuple(map(_count, blocks)) for line, blocks in data.items()}


def _area(sidecars: Sidecars, data: Any) -> None:
    sidecars.area = {}
    for cell, row in data.items():
        # Vivado can add a share of the device, as in "33(0.02%)".
        amounts = {
            _text(resource): float(str(amount).partition("(")[0].replace(",", ""))
            for resource, amount in row.items()
            if resource not in ("Instance", "Module") and str(amount).strip()[:1].isdigit()
        }
        sidecars.area[_text(cell)] = {
            name: amount for name, amount in amounts.items() if math.isfinite(amount)
        }
    if not any(sidecars.area.values()):
        raise ValueError("it gives no cell a number")


def _vivado_rows(report: str) -> dict[str, dict[str, str]]:
    """The table of `report_utilization -hierarchical`, in which two spaces of indent are one level."""
    table = [line.strip().split("|")[1:-1] for line in report.split("\n") if line.lstrip().startswith("|")]
    start = next((i for i, cells in enumerate(table) if cells and cells[0].strip() == "Instance"), None)
    if start is None:
        raise ValueError("it has no table of instances; write it with report_utilization -hierarchical")
    titles = [title.strip() for title in table[start]]
    rows = {}
    path: list[str] = []
    for cells in table[start + 1 :]:
        if len(cells) == len(titles):
            depth = (len(cells[0]) - len(cells[0].lstrip())) // 2
            path = [*path[:depth], cells[0].strip()]
            rows[".".join(path)] = dict(zip(titles, cells, strict=True))
    return rows


SIDECAR_READERS: dict[str, Callable[[Sidecars, Any], None]] = {
    "cells.json": _cells,
    "fsm.json": _fsm,
    "path-descriptors.json": _descriptors,
    "ctrl-pos.json": _positions,
    "shared-cells.json": _shared,
    "enable-par-track.json": lambda sidecars, data: sidecars.threads.update(_numbered(data)),
    "enable-pos.json": lambda sidecars, data: sidecars.enable_lines.update(_numbered(data)),
    "starters.json": _starters,
    "adl-metadata.json": _adl,
    "parent-map.json": _parents,
}
