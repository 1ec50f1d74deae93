"""How a cell is started and how it says that it has finished."""

from __future__ import annotations

from wavescope.calyx.language import syntax as s


def go_ports(definition: s.Signature) -> list[str]:
    return _marked(definition, definition.inputs, "go")


def done_ports(definition: s.Signature) -> list[str]:
    return _marked(definition, definition.outputs, "done")


def _marked(definition: s.Signature, ports: tuple[s.PortDefinition, ...], role: str) -> list[str]:
    marked = [port.name for port in ports if s.attribute(port.attributes, role)]
    implied = isinstance(definition, s.Component) and not definition.comb
    return marked or ([role] if implied and not s.attribute(definition.attributes, "nointerface") else [])
