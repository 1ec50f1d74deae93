import json
import math
from dataclasses import replace

import pytest

from support.calyx import (
    BITS,
    COUNTER,
    COUNTER_CALLS,
    TRIPLE,
    compiler,
    design_of,
    harness_of,
    open_program,
    operate,
    program,
    put,
)
from support.cli import wavescope_json
from support.runs import run_here
from wavescope.calyx.errors import SimulationError
from wavescope.calyx.file_names import DATA_ONLY, IMPROVED, with_imports_from
from wavescope.calyx.profiling.builds import check_build
from wavescope.calyx.rewrites.driver import RewriteConfig, rewrite
from wavescope.calyx.run import face as queries
from wavescope.calyx.run.requests import improve_request, profile_request, sample_programs
from wavescope.calyx.search import search
from wavescope.calyx.toolchain.passes import Passes
from wavescope.calyx.verification import Stimulus, Trial, Verdict, Verifier, stimuli_for


def request_for(folder, text, **options):
    compiler()
    (folder / "p.futil").write_text(text)
    (folder / "p.data").write_text(json.dumps({"m": {"data": [5, 0], "format": BITS}}))
    return improve_request(profile_request(folder / "p.futil", None, **options))


def test_the_rewrites_save_a_quarter_of_the_cycles_and_never_add_any(shared):
    ratios = []
    for path in [*(shared / "petal-runs/programs").glob("*.futil"), *sample_programs().values()]:
        design, _, harness = open_program(path)
        build = check_build(design, Passes(), harness)
        after = harness.run(rewrite(design, RewriteConfig()).design, Passes())
        assert after.agrees_with(build.reference), path.name
        ratios.append(after.cycles / build.plain.cycles)
    assert len(ratios) == 11
    assert max(ratios) < 1
    assert math.prod(ratios) ** (1 / len(ratios)) < 0.75


def test_the_command_turns_a_miscompiled_program_into_one_that_is_right_by_default(shared, tmp_path):
    source = shared / "petal-runs/programs/pipeline.futil"
    _, _, harness = open_program(source)
    summary = wavescope_json(
        "improve", source, "--data", source.with_suffix(".data"), "-o", tmp_path / "out.futil"
    )
    result = harness.run(design_of((tmp_path / "out.futil").read_text()), Passes())
    assert (summary["cycles_before"], summary["cycles_after"]) == (15, result.cycles)
    assert result.cycles < 10
    assert list(result.words["result"]) == summary["memories"]["result"] == [29]
    assert "-    group finish {" in (tmp_path / "out.diff").read_text()
    assert "Area and clock rate are not" in summary["note"]


def test_what_only_the_data_supports_is_offered_apart(store, tmp_path):
    wires = operate("low", "a.out", "8'd9") + operate("high", "b.out", "8'd9") + put("one", "b", "8'd1")
    divide = "invoke div(left = a.out, right = 8'd2)();"
    arms = f"par {{ if low.out {{ {divide} }} if high.out {{ seq {{ {divide} one; }} }} }}"
    cells = "low = std_lt(8); high = std_gt(8); div = std_div_pipe(8);"
    run = run_here(store, request_for(tmp_path, program(cells, wires, arms)))
    assert run.summary["data_only"]["cycles"] < run.summary["cycles_after"] <= run.summary["cycles_before"]
    assert "else" not in queries.text(store, run.id, IMPROVED)
    assert "may be wrong for other data" in queries.text(store, run.id, DATA_ONLY)
    changes = queries.changes(store, run.id)
    assert not changes[changes["rule"] == "exclusive"]["proven"].item()
    assert queries.trials(store, run.id).query("kept")["cycles"].item() == run.summary["cycles_after"]


def test_a_design_that_never_finishes_cannot_be_improved(store, tmp_path):
    endless = TRIPLE.replace("next.right = 8'd1", "next.right = 8'd0")
    with pytest.raises(SimulationError, match="had not finished after 200 cycles"):
        run_here(store, request_for(tmp_path, endless, max_cycles=200))


def test_a_candidate_that_is_right_only_for_the_given_data_is_refused():
    build = check_build(design_of(TRIPLE), Passes(), harness_of({"m": (5, 0)}))
    other = harness_of({"m": (6, 0)})
    verify = Verifier(
        "icarus",
        [
            Stimulus(build.harness.image, build.plain),
            Stimulus(other.image, other.run(build.design, Passes())),
        ],
    )
    cheat = design_of(program("", put("answer", "b", "8'd15"), "answer;"))
    assert verify(Trial(cheat, Passes())) == Verdict(None, "changed m on shuffled data")
    assert verify(Trial(cheat, Passes(), given_data_only=True)).cycles < build.plain.cycles


def test_if_every_rewrite_is_refused_the_original_comes_back():
    build = check_build(design_of(TRIPLE), Passes(), harness_of({"m": (5, 0)}))

    def simulate(trials):
        return [
            Verdict(9) if trial.design is build.design else Verdict(None, "changed m") for trial in trials
        ]

    found = search(build, simulate, {})
    assert (found.best.rewritten.design, found.best.passes, found.data_only) == (build.design, Passes(), None)


def test_a_choice_of_passes_travels_in_the_programs_first_line(tmp_path):
    passes = Passes(("cell-share",), ("unroll-bound",), ("static-promotion:compaction=false",))
    (tmp_path / "p.futil").write_text(passes.directive() + TRIPLE)
    params = profile_request(tmp_path / "p.futil", None).params
    assert Passes(params["disable"], params["enable"], params["options"]) == passes


def test_a_result_written_elsewhere_still_finds_its_verilog(tmp_path):
    (tmp_path / "own.sv").touch()
    text = 'import "primitives/core.futil";\nextern "own.sv" {}'
    assert with_imports_from(text, tmp_path, tmp_path / "out") == text.replace("own.sv", "../own.sv")
    (tmp_path / "primitives").mkdir()
    (tmp_path / "primitives/own.sv").touch()
    assert '"../primitives/own.sv"' in with_imports_from(
        'extern "primitives/own.sv" {}', tmp_path, tmp_path / "out"
    )


def test_a_program_that_hangs_only_when_optimised_is_mended(store, tmp_path):
    control = COUNTER_CALLS + "while wrong.out { load; }"
    text = program("c = counter(); wrong = std_neq(8);", operate("wrong", "b.out", "8'd1"), control, COUNTER)
    summary = run_here(store, request_for(tmp_path, text, max_cycles=200)).summary
    assert summary["before"]["checks"]["faulty_passes"] == ["cell-share"]
    assert summary["memories"] == {"m": [5, 1]}
    assert summary["cycles_after"] <= summary["cycles_before"] < 200


def test_words_that_nothing_wrote_are_counted_as_unknown_and_may_hold_anything():
    wires = put("peek", "b", "blank.read_data", "blank.addr0 = 1'd0;")
    result = harness_of({"m": (5, 0)}).run(
        design_of(program("blank = comb_mem_d1(8, 2, 1);", wires, "peek;")), Passes()
    )
    assert (result.words["m"], result.unknown_words) == ((5, None), 1)
    assert replace(result, words={"m": (5, 9)}).agrees_with(result)
    assert not result.agrees_with(replace(result, words={"m": (5, 9)}))


def test_candidates_are_also_checked_on_shuffled_data():
    build = check_build(design_of(TRIPLE), Passes(), harness_of({"m": (5, 7)}))
    found = {
        each.image["m"]: each.expected.words["m"] for seed in range(3) for each in stimuli_for(build, seed)
    }
    assert found == {(5, 7): (5, 15), (7, 5): (7, 21)}
