"""A port is a bus as one scope names it: signals whose names differ only in the words of a protocol."""

import importlib
import pkgutil
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

from wavescope.cycles.rtl import protocols
from wavescope.cycles.rtl.buses.protocol import PAYLOAD, Protocol
from wavescope.cycles.rtl.history import Wire
from wavescope.cycles.rtl.names import INDEXED, snake
from wavescope.cycles.waveforms.signals import HASH_BIT, Scope, Variable

_DIRECTION = re.compile(r"(?<![a-z0-9])(i|o|in|out)(?![a-z0-9])")
_OPPOSITE = {"i": "o", "o": "i", "in": "out", "out": "in"}
_PIN_DIRECTION = re.compile(r"^[io]_|_[io](\[\d+\])?$")
_EITHER_WAY = re.compile(r"^[io]_|_(in|out)$")  # these name a pin's direction, or a whole port's
_MAX_LANES = 32  # a wider `valid` is a table of flags
_ANY_WIDTH = ("htrans", "rid", "bid", "tdata")  # among the roles that a bus needs


@dataclass(frozen=True, slots=True, eq=False)
class Port:
    """`stem` is what its names have in common. `other` pairs the same offer with another acceptance."""

    scope: Scope
    stem: str
    protocol: Protocol
    wires: Mapping[str, Wire]
    names: Mapping[str, str]
    anchor: str  # the role of the signal by which it was found
    registered: bool = False  # that signal is declared as a register here
    is_lane: bool = False
    other: "Port | None" = None
    declared: bool = False
    clock: Variable | None = None
    reset: tuple[Variable, int | None] | None = None
    ends: tuple[Scope | None, Scope | None] = (None, None)

    @property
    def name(self) -> str:
        return ".".join(filter(None, (*self.scope, self.stem))).replace(".[", "[") or self.protocol.name

    @property
    def control(self) -> tuple[Wire, ...]:
        needed = {role for roles in self.protocol.needs for role in roles}
        return tuple(wire for role, wire in self.wires.items() if role in needed and wire.width_bits <= 2)

    @property
    def nets(self) -> list[int]:
        return [net for wire in self.wires.values() for net in wire.nets] + (
            self.other.nets if self.other else []
        )


@cache
def all_protocols() -> list[Protocol]:
    modules = pkgutil.iter_modules(protocols.__path__, f"{protocols.__name__}.")
    found = [protocol for module in modules for protocol in importlib.import_module(module.name).PROTOCOLS]
    return sorted(found, key=lambda protocol: protocol.rank)


def find_ports(variables: Sequence[Variable]) -> list[Port]:
    scopes: dict[Scope, list[Variable]] = defaultdict(list)
    for variable in variables:
        if variable.kind == "bits" and variable.declared_as != "parameter":
            scopes[variable.scope].append(variable)
    return [port for each in scopes.values() for port in _Names(each).ports()]


@cache
def _anchors() -> tuple[re.Pattern[str], list[tuple[Protocol, str, re.Pattern[str]]]]:
    """A quick test for any name that can start a search, and each protocol's own patterns."""
    anchors = []
    spellings = set[str]()
    for protocol in all_protocols():
        for role in dict.fromkeys(roles[0] for roles in protocol.needs):
            spellings.update(protocol.spellings[role])
            start = "" if protocol.mid_word else "(?<![a-z])"
            pattern = rf"(.*){start}(?:{'|'.join(protocol.spellings[role])})(?![a-z]{{2}})(.*)"
            anchors.append(
                (protocol, role, re.compile(pattern if protocol.mid_word else pattern.replace("{2}", "")))
            )
    return re.compile("|".join(sorted(spellings))), anchors


class _Names:
    """The signals of one scope."""

    def __init__(self, variables: Sequence[Variable]) -> None:
        self._variables = {snake(variable.name): variable for variable in variables}
        self._scope = variables[0].scope

    @cached_property
    def _wires(self) -> dict[str, tuple[str, Wire]]:
        bits = defaultdict(list)
        for name, variable in self._variables.items():
            if variable.is_bit and (indexed := INDEXED.fullmatch(name)) and int(indexed[2]) < HASH_BIT:
                bits[indexed[1]].append((variable.net, int(indexed[2])))
        joined = {name: (name, Wire(tuple(parts), len(parts))) for name, parts in bits.items()}
        return joined | {name: (each.name, Wire.of(each)) for name, each in self._variables.items()}

    def ports(self) -> Iterator[Port]:
        hint, anchors = _anchors()
        free = {
            name: v for name, v in self._variables.items() if v.width_bits <= _MAX_LANES and hint.search(name)
        }
        for protocol, role, pattern in anchors:
            for name, variable in list(free.items()):
                if name in free and (parts := pattern.fullmatch(name)):
                    found = list(self._lanes(protocol, role, variable, parts[1], parts[2]))
                    for port in found:
                        for taken in port.names.values():
                            free.pop(snake(taken), None)
                        free.pop(name, None)
                    yield from found

    def _lanes(
        self, protocol: Protocol, role: str, anchor: Variable, prefix: str, suffix: str
    ) -> Iterator[Port]:
        """A vector of valid bits, with as many ready bits, is that many buses."""
        lanes = anchor.width_bits
        flipped = _flipped(prefix), _flipped(suffix)
        # `valid_i` is answered by `ready_o`, but `in_valid` by `in_ready`.
        pins = _PIN_DIRECTION.search(f"{prefix}x{suffix}")
        backs = dict.fromkeys([flipped, (prefix, suffix)] if pins else [(prefix, suffix), flipped])
        stem = _stem(anchor.name, prefix, suffix)
        for lane in range(lanes):
            ports = []
            for back in backs:
                found = self._signals(protocol, role, (prefix, suffix), back, lane, lanes)
                if any(
                    all(_fits(found, need) for need in roles) for roles in protocol.needs if roles[0] == role
                ):
                    wires = {role: wire for role, (_, wire) in found.items()}
                    names = {role: name for role, (name, _) in found.items()}
                    own = stem + f"[{lane}]" * (lanes > 1)
                    registered = anchor.declared_as == "reg" and role in protocol.forward
                    ports.append(Port(self._scope, own, protocol, wires, names, role, registered, lanes > 1))
            ports.sort(key=lambda port: -len(port.control))
            if ports:
                rival = [len(port.control) for port in ports] == [2, 2] and _EITHER_WAY.search(
                    f"{prefix}x{suffix}"
                )
                yield replace(ports[0], other=ports[1]) if rival else ports[0]

    def _signals(
        self,
        protocol: Protocol,
        anchor: str,
        same: tuple[str, str],
        back: tuple[str, str],
        lane: int,
        lanes: int,
    ) -> dict[str, tuple[str, Wire]]:
        prefix, suffix = same
        wanted = {}
        for role, spellings in protocol.spellings.items():
            start, end = same if (role in protocol.forward) == (anchor in protocol.forward) else back
            wanted[role] = [start + spelling + end for spelling in spellings]
        if not any(all(self._has(wanted[role]) for role in roles) for roles in protocol.needs):
            return {}
        if protocol.payload:
            pattern = re.compile(f"{re.escape(prefix)}({protocol.payload}){re.escape(suffix)}")
            for found in filter(None, map(pattern.fullmatch, self._wires)):
                wanted[PAYLOAD + found[1]] = [found[0]]
            wanted["data"].append(prefix.removesuffix("_").removesuffix("_ap") + suffix)
        named = {role: self._first(names, lane, lanes) for role, names in wanted.items()}
        return {role: signal for role, signal in named.items() if signal}

    def _has(self, names: Sequence[str]) -> bool:
        return any(name in self._wires for name in names)

    def _first(self, names: Sequence[str], lane: int, lanes: int) -> tuple[str, Wire] | None:
        for name in names:
            if lanes > 1 and f"{name}[{lane}]" in self._wires:
                return self._wires[f"{name}[{lane}]"]
            if name in self._wires:
                spelled, wire = self._wires[name]
                if lanes == 1:
                    return spelled, wire
                if part := wire.lane(lane, lanes):
                    return f"{spelled}[{lane}]", part
        return None


def _fits(found: Mapping[str, tuple[str, Wire]], role: str) -> bool:
    return role in found and (found[role][1].width_bits == 1 or role in _ANY_WIDTH)


def _flipped(affix: str) -> str:
    return _DIRECTION.sub(lambda word: _OPPOSITE[word[0]], affix)


def _stem(name: str, prefix: str, suffix: str) -> str:
    """The name less the protocol's word, in its own letter case."""
    letters = [place for place, character in enumerate(name) if character != "_"] + [len(name)]
    before, after = (len(affix.replace("_", "")) for affix in (prefix, suffix))
    head, tail = (
        name[: letters[min(before, len(letters) - 1)]],
        name[letters[max(-after - 1, -len(letters))] :],
    )
    return "_".join(filter(None, [head.strip("_"), tail.strip("_")])).replace("_[", "[")
