"""Damaged traces and side-cars give a profile or a message, never a traceback.

Set WAVESCOPE_FUZZ_SEEDS to a range such as 0:20000 for a longer hunt.
"""

import json
import os
import random
import re
from contextlib import suppress

import pytest

from support.traces import AREA, WORKERS, WORKERS_SIDECARS, workers_folder
from wavescope.cycles.profiler import profile_trace, profile_waveform
from wavescope.cycles.sidecars import Sidecars
from wavescope.cycles.tabulate import tabulate
from wavescope.cycles.tasks import outcome_of
from wavescope.cycles.waves.vcd import VcdFile
from wavescope.errors import WavescopeError

SEEDS = range(*map(int, os.environ.get("WAVESCOPE_FUZZ_SEEDS", "0:80").split(":")))
WORDS = [
    b"",
    b"\n",
    b" ",
    b"#",
    b"$end",
    b"$upscope",
    b"$comment",
    b"b",
    b"x",
    b"r1.5",
    b"sa",
    b"0",
    b"1",
    b"-1",
]
WORDS += [
    b"9" * 19,
    b"9" * 5000,
    b"\xff",
    b"\0",
    b"[",
    b"___",
    b"real",
    b"string",
    b"event",
    b"state",
    b"go",
    b".",
]
VALUES = [
    None,
    -1,
    0,
    8,
    1e308,
    2**70,
    "",
    "main",
    "main.-",
    "tdcc",
    "pd",
    "w",
    "\ud800",
    [],
    {},
    [8, 10],
    True,
]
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


def damaged_text(data, rng):
    words = re.split(rb"(\s)", data)
    for _ in range(rng.randint(1, 4)):
        place = rng.randrange(len(words))
        words[place] = rng.choice([rng.choice(WORDS), rng.choice(words), words[place] + rng.choice(WORDS)])
    return b"".join(words)


def damaged_json(value, rng):
    if not value or not isinstance(value, dict | list) or rng.random() < 0.1:
        return rng.choice(VALUES)
    copy = value.copy()
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    copy[key] = damaged_json(value[key], rng)
    if isinstance(value, dict) and rng.random() < 0.1:
        copy[rng.choice(["main", "", "\ud800"])] = copy.pop(key)
    return copy


def use(profile):
    tables, tracks = tabulate(profile)
    assert len(tables["cycle_frames"])
    assert sum(map(len, tracks.batches())) == tracks.rows
    assert outcome_of(profile).summary["cycles"] > 0


@pytest.mark.parametrize("probes", [True, False])
def test_damaged_traces(tmp_path, probes):
    signals = {name.replace("_out", "_out" if probes else "_in"): text for name, text in WORKERS.items()}
    signals |= {name: text for name, text in WORKERS.items() if "probe" not in name}
    trace = workers_folder(tmp_path, signals) / "instrumented.vcd"
    clean = trace.read_bytes()
    for seed in SEEDS:
        rng = random.Random(seed)
        trace.write_bytes(
            damaged_text(clean if rng.random() < 0.6 else clean.replace(b" go ", b" start "), rng)
        )
        print(seed)
        with suppress(WavescopeError):
            use(profile_trace(tmp_path, clock=rng.choice([None, None, "none"])))


def test_the_line_scanner_agrees_with_the_libraries_on_damaged_traces(tmp_path):
    trace = workers_folder(tmp_path) / "instrumented.vcd"
    head, mark, body = trace.read_bytes().partition(b"#0\n")
    agreed = 0
    for seed in (*SEEDS, 319, 580):  # these two put `$comment` inside an id code
        trace.write_bytes(head + mark + damaged_text(body, random.Random(seed)))
        with suppress(WavescopeError):
            slow, fast = (profile_waveform(VcdFile(trace, scan=scan), Sidecars()) for scan in (False, True))
            assert fast.folded() == slow.folded(), seed
            agreed += 1
    assert agreed


def test_damaged_sidecars(tmp_path):
    workers_folder(tmp_path)
    for seed in SEEDS:
        rng = random.Random(seed)
        for name, content in SIDECARS.items():
            text = json.dumps(damaged_json(content, rng) if rng.random() < 0.2 else content)
            (tmp_path / name).write_text(text.replace("Dahlia", rng.choice(["Dahlia", "Py"])))
        print(seed)
        with suppress(WavescopeError):
            use(profile_trace(tmp_path))
