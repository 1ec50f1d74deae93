"""How the time of `wavescope improve` grows with a loop of independent load, add and store groups.

    python benchmarks/calyx_scale.py [--own-memories] [LANES ...]

A lane is three groups. The lanes share one input and one output memory, unless each has its own.
"""

import argparse
import json
import os
import tempfile
from pathlib import Path

from wavescope.calyx.run.requests import improve_request, profile_request
from wavescope.jobs.execution import execute_here
from wavescope.store.store import Store

ROUNDS = 4


def program(lanes: int, own_memories: bool) -> tuple[str, dict[str, object]]:
    """The source, and its data."""
    names = [f"m{lane}" for lane in range(lanes)] if own_memories else ["source", "sink"]
    words = 1 if own_memories else lanes
    bits = words.bit_length()
    cells = [f"@external {name} = comb_mem_d1(32, {words}, {bits});" for name in names]
    groups, body = [], []
    for n in range(lanes):
        source, sink, address = (names[n], names[n], "1'd0") if own_memories else (*names, f"{bits}'d{n}")
        cells += [f"r{n} = std_reg(32); s{n} = std_reg(32); a{n} = std_add(32);"]
        groups += [
            _write(f"load{n}", f"r{n}", f"{source}.read_data", f"{source}.addr0 = {address};"),
            _write(f"add{n}", f"s{n}", f"a{n}.out", f"a{n}.left = r{n}.out; a{n}.right = 32'd{n + 1};"),
            f"group store{n} {{ {sink}.addr0 = {address}; {sink}.write_data = s{n}.out; "
            f"{sink}.write_en = 1'd1; store{n}[done] = {sink}.done; }}",
        ]
        body += [f"load{n}; add{n}; store{n};"]
    lines = [
        'import "primitives/core.futil"; import "primitives/memories/comb.futil";',
        "component main() -> () { cells { i = std_reg(8); next = std_add(8); more = std_lt(8);",
        *cells,
        "} wires {",
        _write("start", "i", "8'd0"),
        _write("step", "i", "next.out", "next.left = i.out; next.right = 8'd1;"),
        f"comb group test {{ more.left = i.out; more.right = 8'd{ROUNDS}; }}",
        *groups,
        "} control { seq { start; while more.out with test { seq {",
        *body,
        "step; } } } } }",
    ]
    form = {"numeric_type": "bitnum", "is_signed": False, "width": 32}
    return "\n".join(lines), {name: {"data": list(range(words)), "format": form} for name in names}


def _write(group: str, register: str, value: str, wires: str = "") -> str:
    return (
        f"group {group} {{ {wires} {register}.in = {value}; {register}.write_en = 1'd1; "
        f"{group}[done] = {register}.done; }}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lanes", nargs="*", type=int, default=[42, 83, 167, 333])
    parser.add_argument("--own-memories", action="store_true")
    options = parser.parse_args()
    rows = [_measure(lanes, options.own_memories) for lanes in options.lanes]
    print("\n| Groups | Cycles before | Cycles after | Seconds | CPU s, Wavescope | CPU s, tools |")
    print("|--:" * 6 + "|", *rows, sep="\n")


def _measure(lanes: int, own_memories: bool) -> str:
    source, data = program(lanes, own_memories)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "lanes.futil").write_text(source)
        Path(folder, "lanes.data").write_text(json.dumps(data))
        request = improve_request(profile_request(Path(folder, "lanes.futil"), None))
        start = _clocks()
        found = execute_here(Store(Path(folder, "benchmark.duckdb")), request).summary
        seconds = " | ".join(f"{now - then:.1f}" for now, then in zip(_clocks(), start, strict=True))
    return f"| {3 * lanes:,} | {found['cycles_before']:,} | {found['cycles_after']:,} | {seconds} |"


def _clocks() -> tuple[float, float, float]:
    """Elapsed time, this process's CPU time, and that of the compiler and the simulator."""
    times = os.times()
    return times.elapsed, times.user + times.system, times.children_user + times.children_system


if __name__ == "__main__":
    main()
