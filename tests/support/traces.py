"""Small traces written cycle by cycle, and slow, obvious readers to check the fast ones against."""

import json
import re
from pathlib import Path

from wavescope import profile_trace

DATA = Path(__file__).parents[1] / "cycles" / "data"


def write_vcd(path, signals, clock="top.clk"):
    """`signals` maps a dotted path to its value after each rising edge; edge k is at time 10 + 20k.

    A value is a number or `x`. A name that ends in `:N` is N bits wide.
    """
    codes = {name: chr(33 + place % 94) + "a" * (place // 94) for place, name in enumerate([clock, *signals])}
    lines, scope = ["$timescale 1ns $end"], []
    for name in sorted(codes, key=lambda name: name.split(".")[:-1]):
        *wanted, leaf = name.split(".")
        while scope != wanted[: len(scope)]:
            lines.append("$upscope $end")
            scope.pop()
        lines += [f"$scope module {step} $end" for step in wanted[len(scope) :]]
        scope = wanted
        lines.append(f"$var wire {_width(leaf)} {codes[name]} {re.sub(r':[0-9]+$', '', leaf)} $end")
    lines += ["$upscope $end"] * len(scope) + ["$enddefinitions $end", "#0", f"0{codes[clock]}"]
    lines += [_change(name, 0, codes[name]) for name in signals]
    for edge in range(max(map(len, signals.values()))):
        lines += [f"#{10 + 20 * edge}", f"1{codes[clock]}"]
        for name, values in signals.items():
            before, now = [0, *values, *[0] * (edge + 1)][edge : edge + 2]
            lines += [_change(name, now, codes[name])] if now != before else []
        lines += [f"#{20 + 20 * edge}", f"0{codes[clock]}"]
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return path


def _width(name):
    return int(found[1]) if (found := re.search(r":([0-9]+)$", name)) else 1


def _change(name, value, code):
    return f"{value}{code}" if _width(name) == 1 else f"b{value if value == 'x' else f'{value:b}'} {code}"


def levels(text):
    return [int(level) if level.isdigit() else "x" if level == "x" else 0 for level in text]


def profiled(folder, signals, **options):
    """Paths are below `top`. Every signal is 0 in cycle 0, so value `k` is that of cycle `k + 1`."""
    values = {f"top.{name}": levels(v) if isinstance(v, str) else v for name, v in signals.items()}
    return profile_trace(write_vcd(folder / "t.vcd", values), **options)


def write_calyx(path, signals, repeats=1):
    """Paths are below `toplevel.main`, and values start at cycle 0; the test bench adds its reset."""
    length = max(map(len, signals.values()))
    padded = {
        name: (levels(v) if isinstance(v, str) else v) + [0] * (length - len(v))
        for name, v in signals.items()
    }
    timed = {f"toplevel.main.{name}": [0] * 3 + values * repeats for name, values in padded.items()}
    return write_vcd(path, timed, clock="toplevel.main.clk")


# main is `seq { init; par { invoke w()(); set; } }`, and worker is `seq { inc; inc; }`.
WORKERS = {
    "go": "111111111",
    "done": "........1",
    "tdcc_go_out": "111111111",
    "tdcc_done_out": "........1",
    "par0_go_out": "..11111..",
    "par0_done_out": ".......1.",
    "fsm_write_en": ".1.....11",
    "fsm_in:2": ".1.....20",
    "pd_write_en": "......11.",
    "pd_in": "......1..",
    "pd0_write_en": "...1...1.",
    "pd0_in": "...1.....",
    "initUG___main_group_probe_out": "1",
    "x___initUG___main_primitive_probe_out": "1",
    "setUG___main_group_probe_out": "..1",
    "y___setUG___main_primitive_probe_out": "..1",
    "invoke_w0UG___main_group_probe_out": "..1111",
    "w___invoke_w0UG___main_cell_probe_out": "..1111",
    "w.go": "..1111",
    "w.done": "......1",
    "w.tdcc_go_out": "..1111",
    "w.tdcc_done_out": "......1",
    "w.fsm_write_en": "...1.11",
    "w.fsm_in:2": "...1.20",
    "w.incUG___worker_group_probe_out": "..1",
    "w.r___incUG___worker_primitive_probe_out": "..1",
    "w.incUG0___worker_group_probe_out": "....1",
    "w.r___incUG0___worker_primitive_probe_out": "....1",
}
_ARMS = [{"group": "invoke0", "register": "pd"}, {"group": "setUG", "register": "pd0"}]
WORKERS_SIDECARS = {
    "fsm.json": [
        {"Fsm": {"component": "main", "group": "tdcc", "fsm": "fsm", "pos": [8]}},
        {"Fsm": {"component": "worker", "group": "tdcc", "fsm": "fsm", "pos": [2]}},
        {"Par": {"component": "main", "par_group": "par0", "pos": [10], "child_groups": _ARMS}},
        {"SingleEnable": {"component": "main", "group": "setUG"}},
    ],
    "path-descriptors.json": {
        "main": {
            "enables": {"initUG": "main.-0", "invoke_w0UG": "main.-1-0", "setUG": "main.-1-1"},
            "control_pos": {"main.-": [8], "main.-1-": [10]},
        },
        "worker": {
            "enables": {"incUG": "worker.-0", "incUG0": "worker.-1"},
            "control_pos": {"worker.-": [2]},
        },
    },
    "ctrl-pos.json": {
        "main": [
            {"pos_num": 8, "linenum": 20, "ctrl_node": "seq"},
            {"pos_num": 10, "linenum": 22, "ctrl_node": "par"},
        ],
        "worker": [{"pos_num": 2, "linenum": 9, "ctrl_node": "seq"}],
    },
}
AREA = {
    "main": {"Instance": "main", "Module": "main", "FFs": "103", "Total LUTs": "9"},
    **{
        f"main.{cell}": {"FFs": str(size)}
        for cell, size in {"x": 33, "y": 17, "w.r": 9, "fsm": 2, "pd": 1}.items()
    },
}


def workers_folder(folder, signals=WORKERS, repeats=1, **more):
    """A build folder of the eight-cycle design. `more` are further side-cars, by name without `.json`."""
    folder.mkdir(parents=True, exist_ok=True)
    write_calyx(folder / "instrumented.vcd", signals, repeats)
    for name, content in (
        WORKERS_SIDECARS | {f"{k.replace('_', '-')}.json": v for k, v in more.items()}
    ).items():
        (folder / name).write_text(json.dumps(content))
    return folder


def weights(folded):
    return {line.rpartition(" ")[0]: float(line.rpartition(" ")[2]) for line in folded.splitlines()}


def slow_samples(path, clock_code):
    """For each rising edge, every id code's value just before it, as text."""
    text = path.read_text(errors="replace")
    words = iter(
        re.sub(r"\$comment.*?\$end", "", text.partition("$enddefinitions")[2], flags=re.DOTALL).split()
    )
    samples, settled, now, time = [], {}, {}, None
    for word in words:
        if word[0] == "#" and word != time:
            if settled.get(clock_code) == "0" and now.get(clock_code) == "1":
                samples.append(settled)
            settled, time = dict(now), word
        elif word[0] in "bBrRsS":
            now[next(words)] = word[1:]
        elif word[0] not in "#$":
            now[word[1:]] = word[0]
    return samples + [settled] * (settled.get(clock_code) == "0" and now.get(clock_code) == "1")
