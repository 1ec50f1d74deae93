"""The Verilog that is synthesised: the design, its `@external` memories, and a port to reach them by.

Left inside the design, those memories have no reader, and synthesis removes the whole datapath. Left outside,
the paths through them are not timed. So they stand beside it, and a host has them whenever `go` is low.
Every port of the top module has a register, so that no path ends at a pin.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from wavescope.calyx.language import syntax as s
from wavescope.calyx.language.design import Design
from wavescope.calyx.toolchain import compiler as calyx
from wavescope.calyx.toolchain.install import Compiler
from wavescope.calyx.toolchain.passes import Passes
from wavescope.calyx.toolchain.simulation import tied_off

TOP = "wavescope_top"
CORE = "core"  # the entry component's instance
MEMORY_PREFIX = "memory_"  # of the instances beside it
_PORT = re.compile(r"(input|output) logic (?:\[(\d+):0\] )?([^\s,]+)")
_LISTS = re.compile(r"(?:^logic [^\n]*;\n)+|(?:^  (?:(?:in|out)put logic |\.)[^\n]*,\n)+", re.M)


@dataclass(frozen=True, slots=True)
class _Port:
    name: str
    width: int
    is_input: bool  # of the design


def top_verilog(compiler: Compiler, design: Design, passes: Passes) -> str:
    verilog = tied_off(calyx.to_synthesis_verilog(compiler, design, passes))
    header = re.search(rf"^module {re.escape(design.entry.name)}\(([^;]*)\);\n// COMPONENT", verilog, re.M)
    assert header
    declared = sorted(_PORT.findall(header[1]))
    ports = {name: _Port(name, int(high or 0) + 1, way == "input") for way, high, name in declared}
    return _in_one_order(verilog, compiler, design) + "\n".join(_top(design, ports)) + "\n"


def external_cells(design: Design) -> list[s.Cell]:
    return [cell for cell in design.entry.cells if s.attribute(cell.attributes, "external")]


def _in_one_order(verilog: str, compiler: Compiler, design: Design) -> str:
    """The compiler writes included files and `ref` ports in any order, and the order steers placement."""
    library = (file.read_text(encoding="utf-8") for file in compiler.library.glob("primitives/**/*.sv"))
    own = (design.sources.texts[d.path] for d in design.program.definitions if isinstance(d, s.Extern))
    included = []
    for text in sorted({*library, *own}, key=lambda text: (-len(text), text)):
        if text.strip() and text in verilog:
            verilog = verilog.replace(text, "", 1)
            included.append(text)
    verilog = _LISTS.sub(lambda lines: "".join(sorted(lines[0].splitlines(keepends=True))), verilog)
    return "\n".join([*included, verilog.lstrip()])


def _top(design: Design, ports: Mapping[str, _Port]) -> Iterator[str]:
    memories = {cell: _ports_of(design, cell, ports) for cell in external_cells(design)}
    taken = {port.name for of_cell in memories.values() for port in of_cell.values()}
    clock = next((p.name for p in design.entry.inputs if s.attribute(p.attributes, "clk")), "clk")
    own = [port for port in ports.values() if port.name not in {*taken, clock}]
    host = _host_ports(memories)
    declared = (f"{'input' if p.is_input else 'output'} logic [{p.width - 1}:0]" for p in (*own, *host))
    pins = [f"pin_{port.name}" for port in own] + [port.name for port in host]
    yield f"module {TOP}(input logic clk, {', '.join(map(' '.join, zip(declared, pins, strict=True)))});"
    yield from (f"  logic [{port.width - 1}:0] w_{port.name};" for port in ports.values())
    yield from (f"  logic [{port.width - 1}:0] {port.name}_q;" for port in host if port.is_input)
    yield f"  {design.entry.name} {CORE}({', '.join(f'.{name}(w_{name})' for name in ports)});"
    yield from [f"  assign w_{clock} = clk;"] * (clock in ports)
    hosted = " && ".join(f"!w_{name}" for name in s.go_ports(design.entry)) or "1'b0"
    for index, (cell, of_cell) in enumerate(memories.items()):
        yield _memory(design, cell, of_cell, hosted, f"host_select_q[{index}]")
    yield "  always_ff @(posedge clk) begin"
    for port in own:
        to, source = ("w", "pin") if port.is_input else ("pin", "w")
        yield f"    {to}_{port.name} <= {source}_{port.name};"
    yield from (f"    {port.name}_q <= {port.name};" for port in host if port.is_input)
    for index, of_cell in enumerate(memories.values()):
        for formal, port in of_cell.items():
            if port.is_input and formal != "done":
                yield f"    host_read_{index}_{formal} <= w_{port.name};"
    yield "  end\nendmodule"


def _ports_of(design: Design, cell: s.Cell, ports: Mapping[str, _Port]) -> dict[str, _Port]:
    """By the cell's own name for it, the port of the design that each of its ports has become."""
    definition = design.definitions[cell.prototype]
    names = [port.name for port in (*definition.inputs, *definition.outputs)]
    names += ["go", "clk", "reset", "done"] * isinstance(definition, s.Component)
    return {name: ports[f"{cell.name}_{name}"] for name in names if f"{cell.name}_{name}" in ports}


def _host_ports(memories: Mapping[s.Cell, Mapping[str, _Port]]) -> list[_Port]:
    if not memories:
        return []
    address = max(sum(p.width for name, p in ports.items() if "addr" in name) for ports in memories.values())
    data = max(p.width for ports in memories.values() for name, p in ports.items() if "addr" not in name)
    widths = {"select": len(memories), "write": 1, "address": max(address, 1), "data": data}
    reads = [
        _Port(f"host_read_{index}_{formal}", port.width, is_input=False)
        for index, ports in enumerate(memories.values())
        for formal, port in ports.items()
        if port.is_input and formal != "done"
    ]
    return [*(_Port(f"host_{name}", width, is_input=True) for name, width in widths.items()), *reads]


def _memory(design: Design, cell: s.Cell, ports: Mapping[str, _Port], hosted: str, selected: str) -> str:
    """The first address takes the lowest bits of the host's."""
    connections = []
    low = 0
    for formal, port in ports.items():
        if "addr" in formal:
            theirs = f"host_address_q[{low} +: {port.width}]"
            low += port.width
        elif formal.endswith("_en") or formal == "go":
            theirs = f"{selected} && host_write_q" if formal == "write_en" else selected
        else:
            theirs = f"host_data_q[0 +: {port.width}]"
        direct = port.is_input or formal in ("clk", "reset")
        connections.append(f".{formal}({'' if direct else f'{hosted} ? {theirs} : '}w_{port.name})")
    definition = design.definitions[cell.prototype]
    names = definition.parameters if isinstance(definition, s.Primitive) else ()
    values = ", ".join(f".{name}({value})" for name, value in zip(names, cell.arguments, strict=True))
    parameters = f" #({values})" * bool(values)
    return f"  {cell.prototype}{parameters} {MEMORY_PREFIX}{cell.name}({', '.join(connections)});"
