"""The side-cars that place a program's parts in the lines of the front end that generated it."""

import ast
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import PurePath
from typing import Any

from wavescope.calyx.language import syntax as s
from wavescope.calyx.language.design import Design
from wavescope.calyx.language.source_info import FrontEnd, Place
from wavescope.calyx.profiling.probes import Site
from wavescope.cycles.petal.hierarchy import group_name

_LANGUAGES = {".py": "Py", ".fuse": "Dahlia"}


def front_end_sidecars(design: Design, sites: Sequence[Site]) -> dict[str, Any]:
    """`design` is that of `private_groups`. Beyond Petal's keys, there are `statements` and `sources`."""
    front_end = design.sources.front_end
    if not front_end.positions:
        return {}
    locator = _Locator(front_end)
    entries = {c.name: {"component": c.name, **locator.entry(c.name, c)} for c in design.bottom_up()}
    for entry in entries.values():
        entry |= {"cells": [], "groups": [], "statements": []}
    hosts = {site.home: site.component for site in sites}
    for component in design.bottom_up():
        host = entries[hosts.get(component.name, component.name)]
        own = [site for site in sites if (site.home or site.component) == component.name]
        calls = {site.enable: site.node for site in own if isinstance(site.node, s.Invoke)}
        host["cells"] += [locator.entry(cell.name, cell) for cell in component.cells]
        host["groups"] += [locator.entry(group_name(g.name), calls.get(g.name, g)) for g in component.groups]
        host["statements"] += [
            locator.entry(group_name(x.enable) or s.keyword(x.node), x.node) | {"name": x.descriptor}
            for x in own
        ]
    sources = {name: text or "" for name, text in front_end.texts.items()}
    metadata = {"adl": locator.language, "components": list(entries.values()), "sources": sources}
    blocks = {"parent-map": _enclosing(design, front_end)} if locator.language == "Dahlia" else {}
    return {"adl-metadata": metadata, **blocks}


class _Locator:
    def __init__(self, front_end: FrontEnd) -> None:
        self._front_end = front_end
        languages = {_LANGUAGES.get(PurePath(name).suffix.lower(), "Other") for name in front_end.texts}
        # Dahlia's view knows a statement by its line alone.
        single = len(languages) == 1 and ("Dahlia" not in languages or len(front_end.texts) == 1)
        self.language = languages.pop() if single else "Other"
        texts = {name: text for name, text in front_end.texts.items() if text}
        self._lines = {name: text.split("\n") for name, text in texts.items()}
        self._variables = {name: _variables(text) for name, text in texts.items() if self.language == "Py"}

    def entry(self, name: str, node: s.Node) -> dict[str, Any]:
        if (place := self._front_end.place_of(node)) is None:
            return {"name": name}
        return {"name": name, "filename": place[0], "linenum": place[1], "varname": self._text(name, place)}

    def _text(self, name: str, place: Place) -> str:
        """As Petal has it: a Python variable, or else the whole line."""
        file, line = place
        if self.language == "Py":
            bound = self._variables.get(file, {}).get(line, [])
            return name if name in bound else bound[0] if len(bound) == 1 else f"'{name}'"
        return "".join(self._lines.get(file, [])[line - 1 : line]).strip() or f"'{name}'"


def _variables(python: str) -> dict[int, list[str]]:
    """The variables that each line assigns. The text is only parsed."""
    found = defaultdict(list)
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
        for node in ast.walk(ast.parse(python)):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) and node.id != "_":
                found[node.lineno].append(node.id)
    return found


def _enclosing(design: Design, front_end: FrontEnd) -> dict[int, list[int]]:
    """For each line, those of the loops and branches around it, innermost first."""
    found: dict[int, list[int]] = {}
    for component in design.bottom_up():
        groups = {group.name: group for group in component.groups}
        pending: list[tuple[s.Control, list[int]]] = [(component.control, [])]
        while pending:
            node, around = pending.pop()
            place = front_end.place_of(node)
            group = groups.get(s.group_of(node) or "")
            for _, line in filter(None, (place, front_end.place_of(group) if group else None)):
                found.setdefault(line, [outer for outer in around if outer != line])
            opens = [place[1]] if place and isinstance(node, s.If | s.While | s.Repeat) else []
            pending += [(child, [*opens, *around]) for child in s.children(node)]
    return found
