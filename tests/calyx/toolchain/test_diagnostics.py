"""Each wording that we read, as the real programs print it. A release that rewords one fails here."""

import pytest

from support.calyx import compiler, design_of, harness_of, program, put
from wavescope.calyx.errors import SimulationError, SourceError
from wavescope.calyx.toolchain import compiler as calyx
from wavescope.calyx.toolchain.passes import Passes


def complaint(text):
    with pytest.raises(SourceError) as caught:
        calyx.to_verilog(compiler(), design_of(text), Passes())
    return str(caught.value)


def test_a_complaint_is_moved_to_the_users_line():
    message = complaint(program("", "", "missing;"))
    assert message.startswith("p.futil, line 5: Undefined group name: missing")
    assert "program.futil" not in message


def test_a_failed_papercut_check_says_how_to_switch_it_off():
    text = program("", "group half { b.write_en = 1'd1; half[done] = b.done; }", "half;")
    assert complaint(text).endswith("switch the check off with `-d papercut`.")


def test_the_users_own_text_is_not_taken_for_the_compilers():
    assert "-d papercut" not in complaint(program("", "", "missing; /* [Papercut] */"))


def test_an_unknown_primitive_is_looked_up_in_the_library():
    assert complaint(program("root = sqrt(8);", "", "")).endswith('Add `import "primitives/math.futil";`.')


def test_a_crash_of_the_compiler_is_called_one():
    assert "the compiler crashed: " in complaint(
        program("c = std_reg(1);", "", "if c.out { } else { load; }")
    )


def test_a_simulators_syntax_error_quotes_the_verilog():
    design = design_of(program("strong = std_reg(8);", put("fill", "strong", "a.out"), "fill;"))
    with pytest.raises(SimulationError, match=r"failed at `.*`.*SystemVerilog keyword"):
        harness_of({"m": (0, 0)}).run(design, Passes(disable=("cell-share", "dead-cell-removal")))


@pytest.mark.parametrize(("address", "beyond"), [(2, False), (3, True)])
def test_a_read_past_a_memorys_end_is_noticed(address, beyond):
    read = put("peek", "b", "three.read_data", f"three.addr0 = 2'd{address};")
    design = design_of(program("three = comb_mem_d1(8, 3, 2);", read, "peek;"))
    assert harness_of({"m": (0, 0)}).run(design, Passes()).out_of_bounds == beyond
