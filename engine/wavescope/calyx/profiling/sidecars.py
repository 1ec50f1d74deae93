"""Write the files that Petal's compiler passes would, from our own syntax tree and the compiler's dumps."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from wavescope.calyx.analysis.editor import cell_of
from wavescope.calyx.language import syntax as s
from wavescope.calyx.language.design import LINES_PER_FILE, Design
from wavescope.calyx.profiling.probes import PROBE, Site, probed_enable
from wavescope.calyx.toolchain import compiler as calyx
from wavescope.calyx.toolchain.install import Compiler
from wavescope.calyx.toolchain.passes import Passes


def write_sidecars(
    folder: Path, design: Design, sites: Sequence[Site], compiler: Compiler, passes: Passes
) -> Counter[tuple[str, str]]:
    """Returns, by component and enable, the number of dynamic groups that the compiler made of it."""
    shared = calyx.lowered(compiler, design, passes, "cell-share")
    lowered = calyx.lowered(compiler, design, passes, "tdcc")
    own = {component.name: component for component in design.bottom_up()}
    files: dict[str, Any] = {
        "cells": [_cells(design, component) for component in own.values()],
        "shared-cells": {c.name: _shared(own[c.name], c) for c in shared.components if c.name in own},
        "fsm": [entry for c in lowered.components for entry in _machines(c, sites)],
        **_positions(sites),
    }
    write_json(folder, files)
    return Counter(
        (component.name, enable)
        for component in lowered.components
        for group in component.groups
        if not group.name.startswith("early_reset_")
        for enable in _enables_in(group, component.name)
    )


def write_json(folder: Path, files: Mapping[str, Any]) -> None:
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))


def _enables_in(group: s.Group, component: str) -> set[str]:
    return set(filter(None, (probed_enable(cell_of(a.target), component) for a in group.assignments)))


def _cells(design: Design, component: s.Component) -> dict[str, Any]:
    cells = [cell for cell in component.cells if cell.prototype != PROBE]
    instances = [cell for cell in cells if isinstance(design.definitions[cell.prototype], s.Component)]
    primitives = [cell for cell in cells if cell not in instances]
    return {
        "component": component.name,
        "is_main_component": component.name == design.entry.name,
        "cell_info": [{"cell_name": c.name, "component_name": c.prototype} for c in instances],
        "primitive_info": [{"cell_name": c.name, "primitive_type": c.prototype} for c in primitives],
    }


def _positions(sites: Sequence[Site]) -> dict[str, Any]:
    """A site's position id is its index."""
    paths: dict[str, Any] = defaultdict(lambda: {"enables": {}, "control_pos": {}})
    controls: dict[str, list[object]] = defaultdict(list)
    enables: dict[str, dict[str, int]] = defaultdict(dict)
    for position, site in enumerate(sites):
        line = site.node.line % LINES_PER_FILE  # its component tells the file
        if site.enable:
            paths[site.component]["enables"][site.enable] = site.descriptor
            enables[site.component] |= {site.enable: line} if line else {}
        else:
            paths[site.component]["control_pos"][site.descriptor] = [position]
            entry = {"pos_num": position, "linenum": line, "ctrl_node": s.keyword(site.node)}
            controls[site.component] += [entry] if line else []
    return {"path-descriptors": paths, "ctrl-pos": controls, "enable-pos": enables}


def _driven(component: s.Component) -> dict[str, list[str]]:
    """The cells that each probed enable drives or invokes, wherever passes have moved its assignments."""
    nodes = list(s.walk(component.control))
    calls = {node.comb_group: node for node in nodes if isinstance(node, s.Invoke)}
    # The probes of a static invoke are in the next arm of its `par`.
    arms = (pair for node in nodes if s.keyword(node) == "par" for pair in pairwise(s.children(node)))
    calls |= {b.group: a for a, b in arms if isinstance(a, s.Invoke) and a.static and isinstance(b, s.Enable)}
    found: dict[str, list[str]] = defaultdict(list)
    for group in component.groups:
        cells = [a.target.cell for a in group.assignments if isinstance(a.target, s.Port)]
        if call := calls.get(group.name):
            cells += [call.cell, *(actual for _, actual in call.references)]
        for enable in filter(None, (probed_enable(cell, component.name) for cell in cells)):
            found[enable] = list(dict.fromkeys([*found[enable], *cells]))
    return found


def _shared(before: s.Component, after: s.Component) -> list[dict[str, str]]:
    """A cell that an enable no longer drives was replaced by the one of its type that it drives now."""
    types = {cell.name: (cell.prototype, cell.arguments) for cell in before.cells}
    now = _driven(after)
    replacement: dict[str, str] = {}
    for enable, cells in _driven(before).items():
        newcomers = [cell for cell in now[enable] if cell not in cells and cell in types]
        for cell in (cell for cell in cells if cell and cell not in now[enable]):
            if new := next((n for n in newcomers if types[n] == types[cell]), None):
                newcomers.remove(new)
                replacement.setdefault(cell, new)
    return [{"original": old, "new": new, "cell_type": types[old][0]} for old, new in replacement.items()]


def _machines(component: s.Component, sites: Sequence[Site]) -> Iterator[dict[str, Any]]:
    """Each generated control group, placed in the source by the probes that lie below it."""
    groups = {group.name: group for group in component.groups}
    own = [(position, site) for position, site in enumerate(sites) if site.component == component.name]
    descriptors = {site.enable: site.descriptor for _, site in own if site.enable}
    top = s.group_of(component.control)
    for name, group in groups.items():
        if not (generated := re.fullmatch(r"(tdcc|par)\d*", name)) or name in descriptors:
            continue
        below = [descriptors[e] for e in _enables_below(name, groups, component.name) if e in descriptors]
        around = [(p, x) for p, x in own if not x.enable and all(d.startswith(x.descriptor) for d in below)]
        written = (a.target.cell for a in group.assignments if isinstance(a.target, s.Port))
        registers = list(dict.fromkeys(written))
        positions = _place(around, generated[1], name == top) if below else []
        entry = {"component": component.name, "pos": positions}
        if generated[1] == "tdcc":
            yield {"Fsm": {**entry, "group": name, "fsm": registers[0], "states": []}}
        else:
            arms = zip(_started(group), registers, strict=False)
            children = [{"group": child, "register": register} for child, register in arms]
            yield {"Par": {**entry, "par_group": name, "child_groups": children}}


def _place(around: list[tuple[int, Site]], kind: str, top: bool) -> list[int]:
    """Which of the statements around a control group's enables, outermost first, it implements."""
    pars = [index for index, (_, site) in enumerate(around) if s.keyword(site.node) == "par"]
    if kind == "par":
        return [around[pars[-1]][0]] if pars else []
    fresh = [index for index, (_, site) in enumerate(around) if s.attribute(site.node.attributes, "new_fsm")]
    start = 0 if top else max([*fresh, *(index + 1 for index in pars)], default=0)
    # A machine that only wraps a `par` has no frame of its own.
    return [around[start][0]] if start < len(around) and start not in pars else []


def _started(group: s.Group) -> list[str]:
    holes = (a.target for a in group.assignments if isinstance(a.target, s.Hole))
    return list(dict.fromkeys(hole.group for hole in holes if hole.name == "go"))


def _enables_below(root: str, groups: dict[str, s.Group], component: str) -> set[str]:
    found = set()
    pending = [root]
    seen = {root}
    while pending:
        group = groups[pending.pop()]
        found |= _enables_in(group, component)
        pending += [child for child in _started(group) if child not in seen]
        seen.update(pending)
    return found
