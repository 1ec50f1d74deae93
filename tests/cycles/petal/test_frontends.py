"""Views in the terms of Dahlia and Calyx-Py."""

import pytest

from support.traces import weights, workers_folder
from wavescope.cycles.errors import TraceError
from wavescope.cycles.petal.source_lines import definition_lines, enable_lines, frontend_lines
from wavescope.cycles.profiler import profile_trace


def at(file, line, text, **more):
    return {"filename": f"/home/user/{file}", "linenum": line, "varname": text, **more}


def test_dahlia_statements_sit_inside_their_blocks(tmp_path):
    groups = [at("k.fuse", 6, "for (let i = 0..2) {", name="init"), at("k.fuse", 7, "b := 2;", name="set")]
    main = {
        "component": "main",
        "filename": None,
        "linenum": None,
        "varname": None,
        "cells": [],
        "groups": groups,
    }
    adl = {"adl": "Dahlia", "components": [main]}
    profile = profile_trace(workers_folder(tmp_path, adl_metadata=adl, parent_map={"6": [], "7": [6]}))
    loop = "BL0006: for (let i = 0..2) "
    assert weights(profile.folded(view="dahlia")) == {
        f"{loop};L0006: for (let i = 0..2) ": 1,
        f"{loop};L0007: b := 2": 1,
        "CALYX: 'inc'": 2,
        "CALYX: 'invoke_w0'": 2,
    }
    assert weights(profile.folded(view="dahlia", scaled=True))["CALYX: 'inc'"] == 1500
    lines = frontend_lines(profile.calls, profile.dahlia, (), profile.sidecars)
    assert [(line.file, line.line, line.cycles) for line in lines] == [("k.fuse", 6, 2), ("k.fuse", 7, 1)]


def test_python_names_replace_or_join_calyxs(tmp_path):
    cells = [at("g.py", 4, "count", name="x"), at("g.py", 5, "helper", name="w")]
    main = at("g.py", 3, "top", component="main", cells=cells, groups=[at("g.py", 8, "start", name="init")])
    adl = {"adl": "Py", "components": [main, at("g.py", 1, "unit", component="worker", cells=[], groups=[])]}
    profile = profile_trace(workers_folder(tmp_path, adl_metadata=adl))
    python, mixed = profile.folded(view="py"), profile.folded(view="mixed")
    assert "{g.py: 3} top;compiler-generated (ctrl);{g.py: 8} start;{g.py: 4} count (primitive) 1\n" in python
    assert "'invoke_w0' {compiler-generated};{g.py: 5} helper [{g.py: 1} unit]" in python
    assert (
        "main {g.py: 3};tdcc (ctrl) {compiler-generated};init {g.py: 8};x (primitive) {g.py: 4} 1\n" in mixed
    )
    assert "w {g.py: 5} [worker {g.py: 1}]" in mixed
    with pytest.raises(TraceError, match=r"no view 'dahlia'. It has: calls, py, mixed"):
        profile.folded(view="dahlia")


def test_each_copy_of_a_group_finds_its_own_line():
    program = """component main() -> () { wires {
      static<1> group a {} /* group b {}
      */ comb group c {} }
      control { if x.out with c {  // a;
        a;
      } else {
        invoke w()(); a;
    } } }"""
    places = {"aUG": "main.-f-1", "aUG0": "main.-t", "cUG": "main.-c", "invoke_w0UG": "main.-f-0"}
    lines = enable_lines(program, {("main", name): place for name, place in places.items()})
    assert {name: line for (_, name), line in lines.items()} == {
        "cUG": 4,
        "aUG0": 5,
        "invoke_w0UG": 7,
        "aUG": 7,
    }
    assert definition_lines(program) == {("main", "a"): 2, ("main", "c"): 3}
