"""Damaged traces and side-cars give a sound profile or a message, never a traceback.

Much of the damage is harmless, so each test also fails if too few inputs are profiled, or none is refused.
"""

import json
import random
import re
from contextlib import suppress
from itertools import chain

import pytest

from support.fuzzing import damaged_bytes, damaged_json, rounds
from support.traces import AREA, DATA, WORKERS, WORKERS_SIDECARS, workers_folder
from wavescope.cycles.petal.sidecars import Sidecars
from wavescope.cycles.profiler import profile_trace, profile_waveform
from wavescope.cycles.run.tasks import outcome_of
from wavescope.cycles.tables.tabulate import tabulate
from wavescope.cycles.waveforms.vcd import VcdFile
from wavescope.errors import WavescopeError

WORDS = [b"", b"\n", b" ", b"\xff", b"\0", b"9" * 19, b"9" * 5000]
WORDS += b"# $end $upscope $comment b x r1.5 sa 0 1 -1 [ ___ real string event state go .".split()
VALUES = [8, "main", "main.-", "tdcc", "pd", "w", [8, 10]]
ORIGIN = {"filename": "k.fuse", "linenum": 2, "varname": "a;"}
MAIN = {
    "component": "main",
    "cells": [{"name": "w", **ORIGIN}],
    "groups": [{"name": "set", **ORIGIN}],
    **ORIGIN,
}
SIDECARS = WORKERS_SIDECARS | {
    "cells.json": [{"component": "main", "cell_info": [{"cell_name": "w", "component_name": "worker"}]}],
    "shared-cells.json": {"main": [{"original": "y", "new": "x"}]},
    "enable-par-track.json": {"main": {"setUG": 2}},
    "adl-metadata.json": {"adl": "Dahlia", "components": [MAIN]},
    "parent-map.json": {"2": [1]},
    "utilization.json": AREA,
}
REPORT = b"""| Instance | Module | Total LUTs | FFs |
| main | (top) | 9(0.02%) | 1,103 |
|   w | worker | 2 | 9 |
|     r | std_reg | 0 | 9 |
"""
PROGRAM = b"""component main() -> () { wires { group init { } group set { } } /* a */
control { seq { init; par { invoke w()(); set; } } } // "b"
}"""


def damaged_text(data, rng):
    words = re.split(rb"(\s)", data)
    for _ in range(rng.randint(1, 4)):
        place = rng.randrange(len(words))
        words[place] = rng.choice([rng.choice(WORDS), rng.choice(words), words[place] + rng.choice(WORDS)])
    return b"".join(words)


def is_profiled(path, **options):
    try:
        profile = profile_trace(path, **options)
    except WavescopeError:
        return False
    tables, tracks = tabulate(profile)
    assert len(tables["cycle_frames"])
    assert sum(map(len, tracks.batches())) == tracks.rows
    assert outcome_of(profile).summary["cycles"] > 0
    if profile.mode != "generic":
        assert sum(spans.total for spans in profile.classes.values()) == profile.cycles
        assert sum(frame.scaled for frame in profile.calls) == pytest.approx(profile.cycles)
    return True


def assert_mixed(profiled, at_least):
    print(sum(profiled), "of", len(profiled), "were profiled")
    assert at_least * len(profiled) <= sum(profiled) < len(profiled)


@pytest.mark.parametrize("probes", [True, False])
def test_damaged_traces(tmp_path, probes):
    signals = {name.replace("_out", "_out" if probes else "_in"): text for name, text in WORKERS.items()}
    signals |= {name: text for name, text in WORKERS.items() if "probe" not in name}
    trace = workers_folder(tmp_path, signals) / "instrumented.vcd"
    clean = trace.read_bytes()
    assert profile_trace(tmp_path).mode == ("probes" if probes else "calyx")
    profiled = []
    for rng in rounds(60):
        text = clean if rng.random() < 0.6 else clean.replace(b" go ", b" start ")
        trace.write_bytes(damaged_text(text, rng))
        profiled.append(is_profiled(tmp_path, clock=rng.choice([None, None, "none"])))
    assert_mixed(profiled, 0.15)


def read(trace, *, scan):
    with suppress(WavescopeError):
        profile = profile_waveform(VcdFile(trace, scan=scan), Sidecars())
        return profile.folded(), profile.notes


def test_the_line_scanner_agrees_with_the_libraries_on_damaged_traces(tmp_path):
    trace = workers_folder(tmp_path) / "instrumented.vcd"
    head, mark, body = trace.read_bytes().partition(b"#0\n")
    profiled = []
    # These once put `$comment` or a stray byte inside an id code, or two changes on a line.
    for rng in chain(map(random.Random, (319, 427, 580, 736, 796, 797)), rounds(60)):
        trace.write_bytes(head + mark + damaged_text(body, rng))
        if slow := read(trace, scan=False):
            assert read(trace, scan=True) == slow
        profiled.append(slow is not None)
    assert_mixed(profiled, 0.15)


def test_damaged_fsts(tmp_path):
    profiled = []
    for rng in rounds(20):
        (tmp_path / "t.fst").write_bytes(damaged_bytes((DATA / "collatz-icarus.fst").read_bytes(), rng))
        profiled.append(is_profiled(tmp_path / "t.fst"))
    assert_mixed(profiled, 0.1)


def test_damaged_area_reports_and_programs(tmp_path):
    workers_folder(tmp_path)
    profiled = []
    for rng in rounds(20):
        (tmp_path / "util.rpt").write_bytes(damaged_text(REPORT, rng))
        (tmp_path / "p.futil").write_bytes(damaged_text(PROGRAM, rng))
        profiled.append(is_profiled(tmp_path))
    assert_mixed(profiled, 0.4)


def test_damaged_sidecars(tmp_path):
    workers_folder(tmp_path)
    profiled = []
    for rng in rounds(60):
        for name, content in SIDECARS.items():
            text = json.dumps(damaged_json(content, rng, VALUES) if rng.random() < 0.2 else content)
            (tmp_path / name).write_text(text.replace("Dahlia", rng.choice(["Dahlia", "Py"])))
        profiled.append(is_profiled(tmp_path))
    assert_mixed(profiled, 0.15)
