"""Small Calyx programs, and ways to load and run them."""

import os

import pytest

from wavescope.calyx.errors import ToolchainError
from wavescope.calyx.language.design import Sources, load, read_sources
from wavescope.calyx.language.memories import read_memories
from wavescope.calyx.toolchain.harness import Harness
from wavescope.calyx.toolchain.install import find_compiler

IMPORTS = "".join(
    f'import "primitives/{name}.futil"; '
    for name in ("core", "binary_operators", "memories/comb", "memories/seq")
)
BITS = {"numeric_type": "bitnum", "is_signed": False, "width": 8}


def compiler():
    try:
        return find_compiler()
    except ToolchainError as error:
        return (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))


def design_of(text, **others):
    return load(Sources("p.futil", {"p.futil": text, **others}), compiler().library)


def harness_of(image=None, simulator="icarus", max_cycles=5000):
    return Harness(compiler(), image or {}, simulator, max_cycles)


def open_program(path):
    """The design, its memories, and a harness with its data."""
    design = load(read_sources(path), compiler().library)
    memories = read_memories(path.with_suffix(".data").read_text(), design)
    return (
        design,
        memories,
        harness_of({name: memory.words for name, memory in memories.items()}, max_cycles=20_000),
    )


def put(name, register, value, wires=""):
    write = f"{register}.in = {value}; {register}.write_en = 1'd1;"
    return f"group {name} {{ {wires} {write} {name}[done] = {register}.done; }}"


def operate(cell, left, right):
    return f"{cell}.left = {left}; {cell}.right = {right};"


def program(cells, wires, control, before=""):
    """`main` reads m[0] into `a`, runs `control`, and writes `b` to m[1]. Its control is on line 5."""
    return f"""{IMPORTS} {before}
component main() -> () {{
  cells {{ @external m = comb_mem_d1(8, 2, 1); a = std_reg(8); b = std_reg(8); {cells} }}
  wires {{ {put("load", "a", "m.read_data", "m.addr0 = 1'd0;")} {wires} {SAVE} }}
  control {{ seq {{ load; {control} save; }} }}
}}
"""


SAVE = "group save { m.addr0 = 1'd1; m.write_data = b.out; m.write_en = 1'd1; save[done] = m.done; }"
# b = a + a + a, by a loop.
TRIPLE = program(
    "i = std_reg(8); next = std_add(8); add = std_add(8); more = std_lt(8);",
    put("step", "i", "next.out", operate("next", "i.out", "8'd1"))
    + put("gather", "b", "add.out", operate("add", "a.out", "b.out"))
    + "comb group test { more.left = i.out; more.right = 8'd3; }",
    "while more.out with test { seq { gather; step; } }",
)
# The same, by a state machine.
MACHINE = TRIPLE.replace("while more.out with test { seq { gather; step; } }", "loop;").replace(
    "comb group test { more.left = i.out; more.right = 8'd3; }",
    """more.left = i.out; more.right = 8'd3;
    fsm loop {
      0 : {} => { loop[start] -> 1, default -> 0, },
      1 : { gather[go] = !gather[done] ? 1'd1; } => { gather[done] -> 2, default -> 1, },
      2 : { step[go] = !step[done] ? 1'd1; } => { step[done] -> 3, default -> 2, },
      3 : {} => { more.out -> 1, i.out != 8'd0 -> 4, default -> 0, },
      4 : { loop[done] = 1'd1; } => 0,
    }""",
)
# These calls leave 1 in `b`, but `cell-share` merges the two counts.
COUNTER = f"""component counter(up: 1) -> (out: 8) {{
  cells {{ ups = std_reg(8); downs = std_reg(8); seen = std_reg(8); add = std_add(8); }}
  wires {{ {put("rise", "ups", "add.out", operate("add", "ups.out", "8'd1"))}
    {put("fall", "downs", "add.out", operate("add", "downs.out", "8'd1"))}
    {put("show", "seen", "downs.out")} out = seen.out; }}
  control {{ if up {{ rise; }} else {{ seq {{ fall; show; }} }} }}
}}"""
COUNTER_CALLS = "invoke c(up = 1'd1)(); invoke c(up = 1'd0)(); invoke b(in = c.out)();"
