"""A small design for the FPGA tools, and ways to reach them."""

import json
import os

import pytest

from support.calyx import IMPORTS, compiler, operate, put
from wavescope.calyx.errors import ToolchainError
from wavescope.calyx.fpga.devices import DEVICES
from wavescope.calyx.fpga.measurement import Meter
from wavescope.calyx.fpga.tools import find_flow

# out[0] = the sum of the products of the two rows of `rows`. Each group is on a line of its own.
DOT = f"""{IMPORTS}
component main() -> () {{
  cells {{
    @external rows = seq_mem_d2(8, 2, 3, 1, 2); @external out = comb_mem_d1(8, 1, 1);
    i = std_reg(2); x = std_reg(8); sum = std_reg(8); mul = std_mult_pipe(8);
    next = std_add(2); add = std_add(8); more = std_lt(2);
  }}
  wires {{
    comb group test {{ {operate("more", "i.out", "2'd3")} }}
    group upper {{ rows.addr0 = 1'd0; rows.addr1 = i.out; rows.content_en = 1'd1; upper[done] = rows.done; }}
    group lower {{ rows.addr0 = 1'd1; rows.addr1 = i.out; rows.content_en = 1'd1; lower[done] = rows.done; }}
    {put("keep", "x", "rows.read_data")}
    {put("gather", "sum", "add.out", operate("add", "sum.out", "mul.out"))}
    {put("step", "i", "next.out", operate("next", "i.out", "2'd1"))}
    group save {{ out.addr0 = 1'd0; out.write_data = sum.out; out.write_en = 1'd1; save[done] = out.done; }}
  }}
  control {{ seq {{
    while more.out with test {{
      seq {{ upper; keep; lower; invoke mul(left = x.out, right = rows.read_data)(); gather; step; }}
    }}
    save;
  }} }}
}}
"""
DOT_IMAGE = {"rows": (3, 5, 7, 11, 2, 9), "out": (0,)}


def flow():
    try:
        return find_flow()
    except ToolchainError as error:
        return (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))


def meter(device=DEVICES["ecp5"]):
    return Meter(compiler(), flow(), device)


def saved(folder, text, **memories):
    """The program's path, with its data beside it."""
    flow()
    bits = {"numeric_type": "bitnum", "is_signed": False, "width": 8}
    (folder / "p.futil").write_text(text)
    (folder / "p.data").write_text(json.dumps({k: {"data": v, "format": bits} for k, v in memories.items()}))
    return folder / "p.futil"
