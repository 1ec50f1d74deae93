import random

import pytest

from support.calyx import compiler, design_of, harness_of, open_program, operate, program, put
from support.calyx_programs import random_image, random_program
from wavescope.calyx.fpga.circuit import circuit_of
from wavescope.calyx.fpga.estimate import estimate
from wavescope.calyx.language.printer import format_program
from wavescope.calyx.rewrites.driver import FPGA_RULES, RULES, RewriteConfig, rewrite
from wavescope.calyx.run.requests import sample_programs
from wavescope.calyx.toolchain.passes import Passes

INPUTS = (0, 1, 7, 200)
SHARING = RewriteConfig(frozenset(RULES))


def estimated(design):
    return estimate(circuit_of(compiler(), design, Passes()))


def checked(text, config, expected):
    """The rewritten design, read back from its text and run on several inputs."""
    design = design_of(format_program(rewrite(design_of(text), config).design.program))
    with harness_of().build(design, Passes()) as built:
        found = [built.run({"m": (a, 0)}, 5000).words["m"][1] for a in INPUTS]
    assert found == [expected(a) % 256 for a in INPUTS]
    return design


def count(design, prototype):
    return sum(cell.prototype == prototype for component in design.bottom_up() for cell in component.cells)


@pytest.mark.parametrize("seed", [0, 1, 3, 5])  # those with logic to cut
def test_registers_and_sharing_change_no_result_of_a_random_program(seed):
    generated, rng = random_program(seed + 30), random.Random(seed)
    rules = frozenset(rule for rule in RULES if rng.random() < 0.8) | FPGA_RULES | {"static", "conditions"}
    result = rewrite(design_of(generated.source), RewriteConfig(rules, period_ns=rng.choice((3, 5))))
    assert "register" in {change.rule for change in result.changes}
    with harness_of().build(result.design, Passes()) as built:
        for image in (random_image(2 * seed), random_image(2 * seed + 1)):
            assert built.run(image, 5000).words == generated.expected(image)


def test_the_stencil_keeps_a_register_behind_its_ram_at_no_cost_in_throughput():
    design, _, harness = open_program(sample_programs()["stencil"])
    chained = rewrite(design, RewriteConfig()).design
    minded = rewrite(design, RewriteConfig(frozenset(RULES), period_ns=11.5)).design
    quick, careful = (harness.run(each, Passes()) for each in (chained, minded))
    assert careful.agrees_with(quick)
    assert careful.cycles < quick.cycles + 64  # less than one cycle a pixel
    assert estimated(minded).mhz > 1.2 * estimated(chained).mhz


def test_a_long_chain_is_cut_only_as_often_as_the_clock_needs():
    cells = "".join(f"s{i} = std_add(8); " for i in range(6))
    wires = "".join(operate(f"s{i}", f"s{i - 1}.out" if i else "a.out", "a.out") for i in range(6))
    text = program(cells, put("sum", "b", "s5.out", wires), "sum;")
    designs = [
        checked(text, RewriteConfig(frozenset(RULES), period_ns=ns), lambda a: 7 * a) for ns in (20, 9, 5)
    ]
    loose, tight, tightest = (count(design, "std_reg") for design in designs)
    assert loose < tight < tightest
    assert estimated(designs[0]).mhz < estimated(designs[1]).mhz < estimated(designs[2]).mhz


def products(control, kind="std_mult_pipe", port="out"):
    cells = f"p = {kind}(8); q = {kind}(8); add = std_add(8); r = std_reg(8);"
    wires = put("sum", "b", "add.out", operate("add", f"p.{port}", f"q.{port}"))
    wires += put("again", "b", "add.out", operate("add", "r.out", f"p.{port}"))
    wires += f"""group by_q {{ {operate("q", "a.out", "8'd5")} q.go = !q.done ? 1'd1;
        r.in = q.{port}; r.write_en = q.done; by_q[done] = r.done; }}"""
    wires += f"""group both {{ {operate("p", "a.out", "8'd3")} {operate("q", "a.out", "8'd5")}
        p.go = 1'd1; q.go = 1'd1; both[done] = p.done; }}"""
    return program(cells, wires, control)


P, Q = "invoke p(left = a.out, right = 8'd3)();", "invoke q(left = a.out, right = 8'd5)();"


@pytest.mark.parametrize("rules", [frozenset({"share"}), frozenset(RULES)], ids=["alone", "with-all"])
@pytest.mark.parametrize("control", [f"{P} {Q} sum;", f"par {{ {P} {Q} }} sum;", f"{P} by_q; again;"])
def test_two_multipliers_become_one_though_both_results_are_needed_at_once(control, rules):
    design = checked(products(control), RewriteConfig(rules), lambda a: 8 * a)
    assert count(design, "std_mult_pipe") == 1


def test_results_that_are_stored_at_once_need_no_copy():
    by_p = f"""group by_p {{ {operate("p", "r.out", "8'd3")} p.go = !p.done ? 1'd1;
        b.in = p.out; b.write_en = p.done; by_p[done] = b.done; }} group both"""
    text = products("by_q; by_p;").replace("group both", by_p)
    design = checked(text, RewriteConfig(frozenset({"share"})), lambda a: 15 * a)
    assert (count(design, "std_mult_pipe"), count(design, "std_reg")) == (
        1,
        3 + ("unshared" in str(design.entry)),
    )


def test_dividers_are_shared_too_and_the_estimate_sees_the_saving():
    text = products(f"par {{ {P} by_q; }} again;", "std_div_pipe", "out_quotient")
    design = checked(text, SHARING, lambda a: a // 3 + a // 5)
    assert count(design, "std_div_pipe") == 1
    assert estimated(design).area.luts < estimated(rewrite(design_of(text), RewriteConfig()).design).area.luts


def test_multipliers_that_one_group_runs_together_are_not_shared():
    assert count(checked(products("both; sum;"), SHARING, lambda a: 8 * a), "std_mult_pipe") == 2


def test_without_an_fpga_neither_rule_runs():
    changes = rewrite(design_of(products(f"{P} {Q} sum;")), RewriteConfig()).changes
    assert changes
    assert not FPGA_RULES & {change.rule for change in changes}
