import json
import zipfile
from pathlib import Path

import pytest

from support.calyx import (
    BITS,
    IMPORTS,
    MACHINE,
    TRIPLE,
    compiler,
    design_of,
    harness_of,
    open_program,
    operate,
    program,
    put,
)
from support.runs import run_here
from wavescope.calyx.errors import SimulationError, SourceError
from wavescope.calyx.language.memories import results
from wavescope.calyx.profiling.builds import check_build, profile_build
from wavescope.calyx.profiling.probes import private_groups
from wavescope.calyx.run.report import describe
from wavescope.calyx.run.requests import profile_request
from wavescope.calyx.toolchain import compiler as calyx
from wavescope.calyx.toolchain import simulation
from wavescope.calyx.toolchain.passes import Passes
from wavescope.cycles.profiler import profile_trace
from wavescope.cycles.run import queries
from wavescope.exporting import export_run
from wavescope.jobs.rerun import rerun_request
from wavescope.resources import DATA
from wavescope.store.bundles import import_bundle

PETAL = ["collatz", "dispatch", "fixed-dot", "matmul", "pipeline", "stencil", "two-workers"]


def profile(store, folder, text, **options):
    compiler()
    (folder / "p.futil").write_text(text)
    (folder / "p.data").write_text(json.dumps({"m": {"data": [5, 0], "format": BITS}}))
    return run_here(store, profile_request(folder / "p.futil", None, **options))


def stacks(folded):
    """Without the cell that sharing chose, which the compiler picks at random among equals."""
    lines = (line.rpartition(" ") for line in folded.splitlines())
    return {
        stack.partition(" -> ")[0].replace("right (left)", "right").replace("left (right)", "left"): int(n)
        for stack, _, n in lines
    }


@pytest.mark.parametrize("name", PETAL)
def test_petals_programs_give_petals_cycles_memories_and_stacks(shared, tmp_path, name):
    design, memories, harness = open_program(shared / f"petal-runs/programs/{name}.futil")
    found = profile_build(check_build(design, Passes(), harness), tmp_path)
    petal = shared / "petal-runs" / name
    expected = json.loads((petal / "result.json").read_text())
    assert found.probes_are_neutral
    assert found.profile.cycles == found.build.plain.cycles == expected["cycles"]
    assert results(memories, found.build.plain.words) == expected["memories"]
    assert found.build.remedy == (Passes(disable=("cell-share",)) if name == "pipeline" else None)
    if (petal / "ctrl-pos.json").exists():
        assert stacks(found.profile.folded()) == stacks((petal / "flamegraph.folded").read_text())


def test_a_miscompiled_program_names_the_pass_and_reports_the_right_memories(shared, store):
    compiler()
    run = run_here(store, profile_request(shared / "petal-runs/programs/pipeline.futil", None))
    assert (run.summary["memories"]["result"], run.summary["miscompiled_memories"]["result"]) == ([29], [49])
    assert "gets result wrong. The pass at fault is cell-share" in describe(run.summary)[0]
    advice = [entry["message"] for entry in run.summary["advice"] if entry["kind"] == "pass"]
    assert advice == ["Compile with `-d cell-share`: measured 10 cycles."]


def test_a_rerun_needs_no_original_files_and_follows_imports_and_externs(store, tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "app").mkdir()
    (tmp_path / "lib/twice.sv").write_text(
        "module twice(input [7:0] in, output [7:0] out); assign out = in << 1; endmodule"
    )
    (tmp_path / "lib/twice.futil").write_text(
        'extern "twice.sv" { comb primitive twice(in: 8) -> (out: 8); }'
    )
    text = program(
        "t = twice();",
        put("double", "b", "t.out", "t.in = a.out;"),
        "@pos{1} double;",
        'import "../lib/twice.futil";',
    )
    run = profile(store, tmp_path / "app", text + "sourceinfo #{ FILES 0: a.py POSITIONS 1: 0 1 }#")
    for file in [*tmp_path.glob("lib/*"), *tmp_path.glob("app/*")]:
        file.unlink()
    assert (
        run.summary["memories"]
        == run_here(store, rerun_request(store, run)).summary["memories"]
        == {"m": [5, 10]}
    )


def test_passes_can_be_switched_off(store, tmp_path):
    usual, slow = (profile(store, tmp_path, TRIPLE, disable=off) for off in ([], ["static-promotion"]))
    assert slow.summary["cycles"] > usual.summary["cycles"]
    assert slow.summary["checks"]["probes_neutral"]
    with pytest.raises(SourceError, match="Did you mean cell-share"):
        profile(store, tmp_path, TRIPLE, disable=["cell_share"])


def test_a_design_that_never_finishes_is_profiled_up_to_the_limit(store, tmp_path):
    run = profile(store, tmp_path, TRIPLE.replace("next.right = 8'd1", "next.right = 8'd0"), max_cycles=300)
    assert (run.summary["cycles"], run.summary["checks"]["finished"]) == (300, False)
    assert "Stopped at the limit of 300 cycles" in describe(run.summary)[0]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("gather; step;", "gather; stop;", r"p\.futil, line 5: .*stop"),
        ("8'd3", "4'd3", r"p\.futil, line 4: .*[Ww]idth"),
        ("std_lt(8)", "std_less(8)", r"p\.futil, line 3: .*std_less"),
        (
            "comb_mem_d1",
            "std_mem_d1",
            r'called comb_mem_d1\. Add `import "primitives/memories/comb\.futil";`',
        ),
        ("i.write_en = 1'd1;", "", r"p\.futil, line 4: .*i\.write_en"),
    ],
)
def test_compiler_errors_point_at_the_users_own_line(old, new, message):
    with pytest.raises(SourceError, match=message):
        calyx.validate(compiler(), design_of(TRIPLE.replace(old, new)), Passes())


def test_an_error_in_an_imported_file_names_that_file():
    broken = f"{IMPORTS}\ncomponent other() -> () {{ cells {{}} wires {{}}\n control {{ nothing; }} }}"
    with pytest.raises(SourceError, match=r"lib\.futil, line 3: .*nothing"):
        calyx.validate(
            compiler(), design_of('import "lib.futil";' + TRIPLE, **{"lib.futil": broken}), Passes()
        )


def test_a_name_that_verilog_reserves_is_quoted():
    with pytest.raises(SimulationError, match=r"strong.*SystemVerilog keyword"):
        harness_of({"m": (5, 0)}).run(design_of(TRIPLE.replace("more", "strong")), Passes())


def test_a_memory_that_a_component_only_reads_by_reference_is_really_read():
    reader = """component reader() -> (out: 8) {
      cells { ref words = seq_mem_d1(8, 1, 1); r = std_reg(8); }
      wires { group read { words.addr0 = 1'd0; words.content_en = 1'd1; read[done] = words.done; }
        out = r.out; }
      control { seq { read; invoke r(in = words.read_data)(); } }
    }"""
    calls = "invoke get[words = rom]()(); invoke b(in = get.out)();"
    text = program("get = reader(); @external rom = seq_mem_d1(8, 1, 1);", "", calls, reader)
    assert harness_of({"m": (0, 0), "rom": (42,)}).run(design_of(text), Passes()).words["m"] == (0, 42)


def test_a_static_invoke_and_an_entry_of_another_name_are_probed(tmp_path):
    callee = """static<2> component hold(in: 8) -> (out: 8) {
      cells { r = std_reg(8); }
      wires { static<2> group keep { r.in = in; r.write_en = 1'd1; } out = r.out; }
      control { keep; }
    }"""
    text = program("h = hold();", "", "static invoke h(in = a.out)(); invoke b(in = h.out)();", callee)
    design = design_of(text.replace("component main", 'component top<"toplevel"=1>'))
    found = profile_build(check_build(design, Passes(), harness_of({"m": (5, 0)})), tmp_path)
    assert found.probes_are_neutral
    assert found.probed.words["m"] == (5, 5)
    assert [
        n for stack, n in stacks(found.profile.folded()).items() if "invoke_h0;h [hold];keep" in stack
    ] == [2]


STRAYED = {"m": (5, 0), "s": (0, 0, 0)}


def stray(memory, address, wires=""):
    """`TRIPLE`, after an access to a memory of three words."""
    access = f"{wires} s.addr0 = 2'd{address}; s.write_data = a.out; s.write_en = 1'd1; stray[done] = s.done;"
    text = TRIPLE.replace("more =", f"@external s = {memory}(8, 3, 2); more =").replace(
        "load; ", "load; stray; "
    )
    return design_of(text.replace("comb group", f"group stray {{ {access} }} comb group"))


@pytest.mark.parametrize(("memory", "wires"), [("comb_mem_d1", ""), ("seq_mem_d1", "s.content_en = 1'd1;")])
def test_an_address_past_a_memorys_end_is_noticed(memory, wires):
    runs = [harness_of(STRAYED).run(stray(memory, address, wires), Passes()) for address in (2, 3)]
    assert [run.out_of_bounds for run in runs] == [False, True]


def test_verilator_agrees_with_icarus(tmp_path):
    found, design = {}, stray("comb_mem_d1", 3)
    for simulator in ("icarus", "verilator"):
        trace = Path(tmp_path / f"{simulator}.vcd")
        found[simulator] = harness_of(STRAYED, simulator).run(design, Passes(), trace)
        assert trace.stat().st_size > 1000
    assert found["icarus"] == found["verilator"]
    assert found["verilator"].words["m"] == (5, 15)
    assert found["verilator"].out_of_bounds


def test_invokes_of_like_named_cells_and_watched_groups_get_names_of_their_own():
    calls = "invoke r(in = a.out)();" * 11 + "invoke r1(in = r.out)(); copy;"
    wires = put("copy", "b", "r1.out") + "seen.in = copy[done]; seen.write_en = 1'd1;"
    design = design_of(program("r = std_reg(8); r1 = std_reg(8); seen = std_reg(1);", wires, calls))
    private, sites = private_groups(design)
    assert len({site.enable for site in sites if site.enable}) == 15
    assert private.entry.continuous[0].value.group == "copyUG"


def test_a_design_with_no_external_memory_says_that_nothing_was_compared(store, tmp_path):
    lines = describe(profile(store, tmp_path, TRIPLE.replace("@external", "")).summary)
    assert "no result was compared" in lines[0]
    assert "same memories" not in "".join(lines)


def test_a_users_own_file_may_lie_in_a_folder_named_primitives():
    own = {
        "primitives/own.futil": "comb primitive own() -> (out: 1) { assign out = 1; }",
        "primitives/core.futil": "",
    }
    assert {"own", "std_lt"} <= design_of('import "primitives/own.futil";' + TRIPLE, **own).definitions.keys()


def inspected(text, folder):
    found = profile_build(check_build(design_of(text), Passes(), harness_of({"m": (5, 0)})), folder)
    assert found.probes_are_neutral
    return found


def enabled(found):
    return {enable.group: enable.active.total for enable in found.profile.enables}


def test_an_fsm_block_runs_a_state_a_cycle_and_takes_its_first_true_transition(tmp_path):
    found = inspected(MACHINE, tmp_path)
    assert found.build.plain.words["m"] == (5, 15)
    assert not found.build.miscompiled
    # One cycle to start, then three rounds of two handshakes and a test.
    assert {name: enabled(found)[name] for name in ("gather", "loop")} == {"gather": 3, "loop": 1 + 3 * 5}


def test_instances_that_the_compiler_inlines_keep_their_groups_apart(tmp_path):
    twice = f"""component twice(x: 8) -> (out: 8) {{
      cells {{ a = std_reg(8); add = std_add(8); }}
      wires {{ {put("set", "a", "x")} {put("double", "a", "add.out", operate("add", "a.out", "a.out"))}
        out = a.out; }}
      control {{ seq {{ set; double; }} }}
    }}"""
    calls = "repeat 3 { invoke p(x = a.out)(); } invoke q(x = p.out)(); invoke b(in = q.out)();"
    found = inspected(program("@inline p = twice(); @inline q = twice();", "", calls, twice), tmp_path)
    assert found.probed.words["m"] == (5, 20)
    assert (enabled(found)["p_double"], enabled(found)["q_double"]) == (3, 1)


def test_a_with_group_that_two_arms_share_is_not_copied():
    arms = "par { if more.out with test { gather; } if more.out with test { step; } }"
    private, _ = private_groups(design_of(TRIPLE.replace("load; ", f"load; {arms}")))
    assert [group.name for group in private.entry.groups if group.comb] == ["testUG"]


def test_a_component_in_an_imported_file_has_frames_lines_and_advice_in_that_file(store, tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/unit.futil").write_text(f"""{IMPORTS}
    component unit(x: 8) -> () {{
      cells {{ r = std_reg(8); div = std_div_pipe(8); }}
      wires {{ {put("keep", "r", "x")} }}
      control {{
        par {{ keep; invoke div(left = x, right = 8'd3)(); }}
      }}
    }}""")
    text = program("u = unit();", "", "invoke u(x = a.out)();", 'import "lib/unit.futil";')
    run = profile(store, tmp_path, text)
    advice = [(a["file"], a["line"]) for a in run.summary["advice"] if a["kind"] == "unbalanced par"]
    assert advice == [("lib/unit.futil", 6)]
    assert queries.table(store, run.id, "stacks")["stack"].str.contains("L6:par").any()
    lines = queries.table(store, run.id, "lines").dropna(subset="cycles")
    assert list(zip(lines["file"], lines["line"], strict=True)) == [
        ("p.futil", 4),
        ("p.futil", 5),
        ("lib-unit.futil", 4),
        ("lib-unit.futil", 6),
    ]


def test_a_program_that_fails_the_papercut_check_is_profiled_and_checked_without_it(store, tmp_path):
    text = TRIPLE.replace("m.addr0 = 1'd0;", "")
    with pytest.raises(SourceError, match="`-d papercut`"):
        profile(store, tmp_path, text)
    checks = profile(store, tmp_path, text, disable=["papercut"]).summary["checks"]
    assert checks["probes_neutral"]
    assert checks["reference_cycles"] > checks["plain_cycles"]


def test_a_combinational_loop_is_reported_long_before_the_cycle_limit_would_be(monkeypatch):
    monkeypatch.setattr(simulation, "STALL_SECONDS", 0.3)
    text = program("w = std_wire(1);", "group spin { w.in = 1'd1; spin[done] = w.out; }", "spin;")
    with pytest.raises(SimulationError, match="combinational loop"):
        harness_of({"m": (5, 0)}, max_cycles=10**8).run(design_of(text), Passes(disable=("papercut",)))


def test_a_samples_trace_gives_its_profile_again_with_no_toolchain(store, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    run = import_bundle(store, DATA / "samples/calyx-pipeline.wavescope")
    export_run(store, run, "petal", tmp_path / "again.zip", {})
    export_run(store, run, "folded", tmp_path / "stored.folded", {})
    assert "instrumented.vcd" in zipfile.ZipFile(tmp_path / "again.zip").namelist()
    again = profile_trace(tmp_path / "again.zip")
    assert stacks(again.folded()) == stacks((tmp_path / "stored.folded").read_text())
