"""Buses that the user declares, as in `valid/ready:valid=top.push,ready=top.room,name=feed`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from wavescope.cycles.errors import TraceError
from wavescope.cycles.rtl.buses.ports import Port, all_protocols
from wavescope.cycles.rtl.buses.protocol import Protocol
from wavescope.cycles.rtl.history import Wire
from wavescope.cycles.rtl.resets import named_reset
from wavescope.cycles.waveforms.clocks import named_bit, named_signal
from wavescope.cycles.waveforms.signals import Scope, Waveform

BUS_SETTINGS = ("name", "clock", "reset", "source", "sink")
_ANY = re.compile("")
_EXAMPLE = "valid/ready:valid=top.push,ready=top.room"


@dataclass(frozen=True, slots=True)
class Declaration:
    protocol: Protocol
    needs: tuple[str, ...]
    signals: Mapping[str, str]
    settings: Mapping[str, str]


def protocol_roles() -> dict[str, list[str]]:
    """By the name of each protocol, its roles, with those that it needs first."""
    roles: dict[str, list[str]] = {}
    for protocol in all_protocols():
        known = [*roles.get(protocol.name, []), *protocol.needs[0], *protocol.spellings]
        roles[protocol.name] = list(dict.fromkeys(known))
    return roles


def parse_declaration(text: str) -> Declaration:
    """The protocol can be left out for valid and ready."""
    head = re.match(r"([^=:,]*):", text)
    name = head[1].strip() if head else "valid/ready"
    pairs = [part.partition("=") for part in text[head.end() if head else 0 :].split(",") if part.strip()]
    if not pairs or not all(path.strip() for _, _, path in pairs):
        raise TraceError(f"Cannot read the bus {text!r}. Write it like {_EXAMPLE}.")
    given = {role.strip().lower(): path.strip() for role, _, path in pairs}
    signals = {role: path for role, path in given.items() if role not in BUS_SETTINGS}
    kinds = [protocol for protocol in all_protocols() if _plain(protocol.name) == _plain(name)]
    if not kinds:
        raise TraceError(f"There is no protocol {name!r}. There are: {', '.join(protocol_roles())}.")
    known = protocol_roles()[kinds[0].name]
    if odd := [role for role in signals if role not in known]:
        raise TraceError(f"{kinds[0].name} has no {odd[0]!r}. It has: {', '.join([*known, *BUS_SETTINGS])}.")
    for protocol in kinds:
        for needs in protocol.needs:
            if set(needs) <= signals.keys() <= protocol.spellings.keys():
                return Declaration(
                    protocol, tuple(needs), signals, {k: given[k] for k in BUS_SETTINGS if k in given}
                )
    choices = "; or ".join(", ".join(needs) for protocol in kinds for needs in protocol.needs)
    raise TraceError(f"The bus {text!r} needs exactly one of these sets of signals: {choices}.")


def declared_port(waveform: Waveform, declaration: Declaration) -> Port:
    settings, anchor = declaration.settings, declaration.needs[0]
    variables = {role: named_signal(waveform, path, _ANY) for role, path in declaration.signals.items()}
    for role in declaration.needs[:2]:
        if role not in ("htrans", "tdata"):
            named_bit(waveform, declaration.signals[role], role, _ANY)
    return Port(
        variables[anchor].scope,
        settings.get("name", variables[anchor].name),
        declaration.protocol,
        {role: Wire.of(variable) for role, variable in variables.items()},
        {role: variable.name for role, variable in variables.items()},
        anchor,
        declared=True,
        clock=named_bit(waveform, settings["clock"]) if "clock" in settings else None,
        reset=named_reset(waveform, settings["reset"]) if "reset" in settings else None,
        ends=(_instance(waveform, settings.get("source")), _instance(waveform, settings.get("sink"))),
    )


def _instance(waveform: Waveform, path: str | None) -> Scope | None:
    if path is None:
        return None
    scopes = {v.scope[:depth] for v in waveform.variables for depth in range(1, len(v.scope) + 1)}
    found = [scope for scope in scopes if ".".join(scope) == path]
    found = found or [scope for scope in scopes if ".".join(scope).endswith(f".{path}")]
    if len(found) != 1:
        raise TraceError(
            f"{waveform.name} has {len(found) or 'no'} instances named {path!r}. Give a whole path."
        )
    return found[0]


def _plain(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())
