"""Programs that use the library's components, that a front end wrote, or that the compiler mishandles."""

import json
import shutil
from dataclasses import replace

import pytest

from support.calyx import BITS, IMPORTS, TRIPLE, compiler, design_of, harness_of, operate, program, put
from support.runs import run_here
from wavescope.calyx.errors import SourceError
from wavescope.calyx.file_names import IMPROVED
from wavescope.calyx.language.design import Sources, gather, load
from wavescope.calyx.language.printer import format_program
from wavescope.calyx.run import face
from wavescope.calyx.run.requests import improve_request, profile_request
from wavescope.calyx.toolchain import compiler as calyx
from wavescope.calyx.toolchain.passes import Passes
from wavescope.cycles.profiler import profile_trace
from wavescope.cycles.run import queries
from wavescope.exporting import export_run
from wavescope.jobs.rerun import rerun_request

POWER = f"""{IMPORTS} import "primitives/math.futil";
component main() -> () {{
  cells {{ @external m = comb_mem_d1(32, 2, 1); a = std_reg(32); p = pow(); }}
  wires {{ {put("load", "a", "m.read_data", "m.addr0 = 1'd0;")}
    group save {{ m.addr0 = 1'd1; m.write_data = p.out; m.write_en = 1'd1; save[done] = m.done; }} }}
  control {{ seq {{ load; invoke p(base = 32'd3, exp = a.out)(); save; }} }}
}}"""


def request(folder, text, width=8):
    compiler()
    (folder / "p.futil").write_text(text)
    (folder / "p.data").write_text(json.dumps({"m": {"data": [5, 0], "format": BITS | {"width": width}}}))
    return profile_request(folder / "p.futil", None)


def folded(store, run, folder, view):
    export_run(store, run, "folded", folder / "out.folded", {"view": view})
    return (folder / "out.folded").read_text()


def active_lines(store, run, file):
    lines = queries.table(store, run.id, "lines").dropna(subset="cycles").query("file == @file")
    return {row.line: (row.cycles, row.text.strip()) for row in lines.itertuples()}


def test_a_library_component_has_frames_lines_and_advice_of_its_own(store, tmp_path):
    run = run_here(store, request(tmp_path, POWER, 32))
    assert run.summary["memories"] == {"m": [5, 243]}
    assert run.summary["checks"]["probes_neutral"]
    assert any(
        "p [pow];" in line and ";do_mul" in line for line in folded(store, run, tmp_path, "calls").split("\n")
    )
    assert (20, "group do_mul {") in active_lines(store, run, "primitives-math.futil").values()
    assert ("costly with", "primitives/math.futil") in {(a["kind"], a["file"]) for a in run.summary["advice"]}


def test_a_library_component_is_rewritten_into_a_program_that_stands_alone(store, tmp_path):
    run = run_here(store, improve_request(request(tmp_path, POWER, 32)))
    assert run.summary["cycles_after"] < 0.8 * run.summary["cycles_before"]
    result = harness_of({"m": (9, 0)}).run(design_of(face.text(store, run.id, IMPROVED)), Passes())
    assert result.words["m"] == (9, 3**9)


def test_a_borrowed_component_is_written_out_only_once_it_has_changed_and_under_a_free_name():
    design = design_of(POWER + "comb component pow_local() -> () { cells {} wires {} }")
    assert "component pow(" not in format_program(design.program)
    changed = design.with_components(replace(design.definitions["pow"], attributes=(("mark", 1),)))
    assert "p = pow_local1();" in format_program(changed.program)
    calyx.validate(compiler(), changed, Passes())


def test_calyx_py_output_is_profiled_in_pythons_lines(shared, store, tmp_path):
    compiler()
    folder = shutil.copytree(shared / "calyx-frontends", tmp_path / "program")
    first = run_here(store, profile_request(folder / "sum_squares.futil", None))
    shutil.rmtree(folder)
    run = run_here(store, rerun_request(store, first))
    assert (run.summary["cycles"], run.summary["memories"]["out"], run.summary["notes"]) == (92, [204], [])
    stacks = folded(store, run, tmp_path, "py")
    assert "{sum_squares.py: 11} multiply;{sum_squares.py: 8} square (primitive)" in stacks
    assert "compiler-generated" not in stacks
    lines = active_lines(store, run, "sum_squares.py")
    assert lines[12] == (8, "add, _ = main.add_store_in_reg(total.out, square.out, total)")
    assert lines[14] == (92, "main.control += [")
    [costly] = [entry for entry in run.summary["advice"] if entry["kind"] == "costly with"]
    assert [costly[key] for key in ("file", "line", "calyx_line")] == ["sum_squares.py", 15, 61]
    assert "sum_squares.futil:61" in set(face.advice(store, run.id)["in the Calyx"])
    export_run(store, run, "petal", tmp_path / "trace.zip", {})
    assert profile_trace(tmp_path / "trace.zip").folded(view="py") == stacks


def generated(path):
    """`TRIPLE`, as if from the four lines of `SOURCE`."""
    text = TRIPLE.replace("while", "@pos{0} while").replace("group gather", 'group gather<"pos"={1}>')
    text = text.replace("group step", 'group step<"pos"={7, 2}>')
    tables = f"FILES\n 0: {path}\nPOSITIONS\n 0: 0 1:4\n 1: 0 2\n 2: 0 3\nMEMORY_LOCATIONS\n 0: main.m\n"
    return f"{text}sourceinfo #{{\n{tables}}}#\n"


SOURCE = "while (i < 3) {\n  b := a + b;\n  i := i + 1;\n}\n"


@pytest.mark.parametrize(
    ("path", "name", "view", "stack"),
    [
        ("/else/where/k.fuse", "k.fuse", "dahlia", "BL0001: while (i < 3) ;L0002: b := a + b 3\n"),
        (r"C:\my work\k 1.lang", "k 1.lang", "source", ";{k 1.lang: 2} b := a + b:;"),
    ],
)
def test_other_front_ends_are_found_beside_the_program(store, tmp_path, path, name, view, stack):
    (tmp_path / name).write_text(SOURCE, newline="\r\n")
    run = run_here(store, request(tmp_path, generated(path)))
    assert stack in folded(store, run, tmp_path, view)
    assert active_lines(store, run, name)[3] == (3, "i := i + 1;")


@pytest.mark.parametrize("content", [None, b"\xff\xfe"])
def test_a_front_ends_file_that_cannot_be_read_leaves_line_numbers_and_a_note(store, tmp_path, content):
    if content:
        (tmp_path / "k.py").write_bytes(content)
    run = run_here(store, request(tmp_path, generated("k.py")))
    assert "k.py generated this program, but was not found" in run.summary["notes"][0]
    assert "{k.py: 2} 'gather'" in folded(store, run, tmp_path, "py")


def test_each_file_has_positions_of_its_own_and_they_survive_being_joined():
    unit = 'component unit<"pos"={0}>() -> () { cells {} wires {} control {} }'
    files = {
        "p.futil": 'import "lib/u.futil";' + generated("k.py"),
        "lib/u.futil": unit + "\nsourceinfo #{ FILES 0: k.py\n POSITIONS 0: 0 9 }#",
    }
    design = load(gather("p.futil", files.get), compiler().library)
    joined = load(Sources("p.futil", {"p.futil": format_program(design.program)}), compiler().library)
    for each in (design, joined):
        assert each.sources.front_end.place_of(each.definitions["unit"]) == ("lib/k.py", 9)
        assert each.sources.front_end.positions[0] == ("k.py", 1)


def test_a_compiler_error_names_the_front_ends_line_too():
    with pytest.raises(SourceError, match=r"(?s)p\.futil, line 6: .*generated from line 3 of k\.py"):
        calyx.validate(
            compiler(), design_of(generated("k.py").replace("step; }", "\n@pos{2} stop;\n }")), Passes()
        )


def test_an_inline_instance_invoked_with_a_comb_group_works_and_the_cause_is_named(store, tmp_path):
    keeper = f"""component keeper(x: 8) -> (out: 8) {{
      cells {{ r = std_reg(8); }} wires {{ {put("keep", "r", "x")} out = r.out; }} control {{ keep; }} }}"""
    twice = f"comb group twice {{ {operate('add', 'a.out', 'a.out')} }}"
    calls = "invoke k(x = add.out)() with twice; invoke b(in = k.out)();"
    run = run_here(
        store, request(tmp_path, program("@inline k = keeper(); add = std_add(8);", twice, calls, keeper))
    )
    assert (run.summary["memories"], run.summary["checks"]["miscompiled"]) == ({"m": [5, 10]}, False)
    assert "`k` is marked @inline and is invoked `with twice` on line 6" in run.summary["notes"][0]
