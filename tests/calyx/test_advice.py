import pytest

from support.calyx import design_of, harness_of, open_program, operate, program, put
from wavescope.calyx.advice import advise
from wavescope.calyx.profiling.builds import check_build, profile_build
from wavescope.calyx.toolchain.passes import Passes


def advice_on(design, harness, folder):
    found = advise(profile_build(check_build(design, Passes(), harness), folder), {})
    assert [entry.cycles for entry in found] == sorted((entry.cycles for entry in found), reverse=True)
    return {(entry.kind, entry.line): entry for entry in reversed(found)}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        # 64 commands: one handshake after `fetch`, and 65 tests of the loop's condition.
        ("dispatch", {("steady group", 43): 64, ("costly with", 54): 65, ("exclusive ifs", 23): None}),
        ("matmul", {("costly with", 61): 80, ("fixed trip count", 61): None}),
        ("collatz", {("unbalanced par", 58): None}),
    ],
)
def test_advice_names_the_line_and_the_cycles(shared, tmp_path, name, expected):
    design, _, harness = open_program(shared / f"petal-runs/programs/{name}.futil")
    found = advice_on(design, harness, tmp_path)
    for key, cycles in expected.items():
        assert found[key].proven
        assert found[key].cycles == cycles or (cycles is None and found[key].cycles > 0)
    assert (name == "matmul") == any(kind == "fixed trip count" for kind, _ in found)


def test_a_test_that_only_a_short_arm_feeds_can_hide_there(tmp_path):
    cells = "i = std_reg(8); next = std_add(8); more = std_lt(8); mul = std_mult_pipe(8);"
    wires = put("step", "i", "next.out", operate("next", "i.out", "8'd1"))
    wires += f"comb group test {{ {operate('more', 'i.out', 'a.out')} }}"
    loop = "while more.out with test { par { step; invoke mul(left = a.out, right = a.out)(); } }"
    found = advice_on(design_of(program(cells, wires, loop)), harness_of({"m": (5, 0)}), tmp_path)
    assert found["hidden condition", 5].cycles == 5


def test_independent_calls_could_run_together_and_a_steady_divider_is_only_the_datas_word(tmp_path):
    wires = """
    group divide {
      first.left = a.out; first.right = 8'd2; first.go = !first.done ? 1'd1;
      b.in = first.out_quotient; b.write_en = first.done; divide[done] = b.done; }
    """
    steps = "divide; invoke second(left = a.out, right = 8'd3)();"
    design = design_of(program("first = std_div_pipe(8); second = std_div_pipe(8);", wires, steps))
    found = advice_on(design, harness_of({"m": (5, 0)}), tmp_path)
    assert found["independent steps", 9].cycles == 10
    assert not found["steady group", 5].proven


def test_steps_whose_timing_carries_meaning_get_no_advice(tmp_path):
    wires = "static<1> group delay {} static<1> group set { a.in = 8'd7; a.write_en = 1'd1; }"
    wires += "static<1> group get { b.in = a.out; b.write_en = 1'd1; }"
    design = design_of(program("", wires, "static par { set; static seq { delay; get; } }"))
    assert ("independent steps", 5) not in advice_on(design, harness_of({"m": (5, 0)}), tmp_path)
