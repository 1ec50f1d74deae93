import random
from itertools import product

import pytest

from support.calyx import (
    COUNTER,
    COUNTER_CALLS,
    TRIPLE,
    compiler,
    design_of,
    harness_of,
    operate,
    program,
    put,
)
from support.calyx_programs import random_image, random_program
from wavescope.calyx.analysis import logic
from wavescope.calyx.language import syntax as s
from wavescope.calyx.language.printer import format_program
from wavescope.calyx.profiling.builds import check_build, profile_build
from wavescope.calyx.rewrites.driver import FPGA_RULES, RULES, RewriteConfig, Rewriter, rewrite
from wavescope.calyx.rewrites.timing_sensitive import sensitive_components
from wavescope.calyx.toolchain import compiler as calyx
from wavescope.calyx.toolchain.passes import Passes

INPUTS = (0, 1, 2, 7, 200)
THREE = "8'd3"
WAIT = "invoke idle(left = a.out, right = a.out)();"


def outputs(design, passes):
    with harness_of().build(design, passes) as built:
        runs = [built.run({"m": (value, 0)}, 5000) for value in INPUTS]
    assert all(run.finished for run in runs)
    return [run.words["m"][1] for run in runs]


def rewritten(text, expected, config=None):
    """The changes, after checking the printed result on several inputs under the default passes."""
    result = rewrite(design_of(text), config or RewriteConfig())
    assert result.changes, "the original's results would prove nothing"
    assert outputs(design_of(format_program(result.design.program)), Passes()) == [
        expected(a) % 256 for a in INPUTS
    ]
    return {change.rule for change in result.changes}


@pytest.mark.parametrize("seed", range(8))
def test_no_rewrite_changes_the_result_of_a_random_program(seed):
    generated, rng = random_program(seed + 10), random.Random(seed)
    design = design_of(generated.source)
    some = RewriteConfig(frozenset(rule for rule in RULES if rng.random() < 0.7), rng.choice((0, 3, 64)))
    for config in (RewriteConfig(), some):
        result = rewrite(design, config)
        assert result.changes
        assert {change.rule for change in result.changes} <= config.rules
        with harness_of().build(result.design, Passes()) as built:
            for image in (random_image(2 * seed), random_image(2 * seed + 1)):
                assert built.run(image, 5000).words == generated.expected(image)


@pytest.mark.parametrize("seed", [11, 12, 14, 15])
def test_probes_change_no_cycle_of_a_random_program(seed, tmp_path):
    generated, image = random_program(seed), random_image(seed)
    found = profile_build(check_build(design_of(generated.source), Passes(), harness_of(image)), tmp_path)
    assert found.build.reference.words == generated.expected(image)
    assert found.probes_are_neutral
    assert found.profile.cycles == found.build.plain.cycles


@pytest.mark.parametrize("seed", range(4))
def test_sharing_steps_between_rewrites_changes_none_of_them(seed):
    design, rng = design_of(random_program(seed + 10).source), random.Random(seed)
    rewriter = Rewriter(design)
    for rule in RULES:
        config = RewriteConfig(slack=rng.choice((0, 3, 64)), trust_data=rng.random() < 0.2).without(rule)
        assert rewriter.rewrite(config) == rewrite(design, config)


def test_a_loop_over_a_constant_range_is_counted_and_one_over_the_data_is_not():
    assert "trips" in rewritten(TRIPLE, lambda a: 3 * a)
    assert "trips" not in rewritten(
        TRIPLE.replace("more.right = 8'd3", "more.right = a.out"), lambda a: a * a
    )


def test_improving_twice_is_safe():
    once = format_program(rewrite(design_of(TRIPLE), RewriteConfig().without("trips")).design.program)
    assert sensitive_components(design_of(once)) == {}
    assert "trips" in rewritten(once, lambda a: 3 * a)


def cases(second):
    cells = f"zero = std_eq(8); other = {second}(8);"
    wires = operate("zero", "a.out", "8'd0") + operate("other", "a.out", "8'd2")
    wires += put("one", "b", "8'd1") + put("bump", "a", "8'd2") + put("two", "b", "8'd2")
    return program(cells, wires, "par { if zero.out { seq { bump; one; } } if other.out { two; } }")


def test_exclusive_ifs_are_chained_even_when_one_changes_the_others_condition():
    assert "exclusive" in rewritten(cases("std_ge"), lambda a: {0: 1, 1: 0}.get(a, 2))


def test_ifs_that_can_both_run_are_not_chained():
    assert "exclusive" not in {
        change.rule for change in rewrite(design_of(cases("std_le")), RewriteConfig()).changes
    }


def modes(control, wires="", body="keep_up; keep_down;"):
    """`unit` counts up, down or both at once, as its arguments say. It keeps them in registers first."""
    steps = (
        put("keep_up", "u", "up")
        + put("keep_down", "d", "down")
        + put("spoil", "u", "1'd1") * ("spoil" in body)
    )
    steps += put("more", "n", "add.out", operate("add", "n.out", THREE))
    steps += put("less", "n", "sub.out", operate("sub", "n.out", "8'd1"))
    unit = f"""component unit(up: 1, down: 1) -> (out: 8) {{
      cells {{ u = std_reg(1); d = std_reg(1); n = std_reg(8); add = std_add(8); sub = std_sub(8); }}
      wires {{ {steps} out = n.out; }}
      control {{ seq {{ {body} par {{ if u.out {{ more; }} if d.out {{ less; }} }} }} }} }}"""
    return program("x = unit();", wires, f"{control} invoke b(in = x.out)();", unit)


UP, DOWN = "invoke x(up = 1'd1, down = 1'd0)();", "invoke x(up = 1'd0, down = 1'd1)();"


def test_ifs_that_no_call_enables_together_are_chained():
    assert "exclusive" in rewritten(modes(UP + UP + DOWN), lambda a: 5)


@pytest.mark.parametrize(
    "text",
    [
        modes(UP + "invoke x(up = 1'd1, down = 1'd1)();"),
        modes(UP + "invoke x(up = 1'd1, down = a.done)();"),
        modes(UP + "run;", "group run { x.up = 1'd1; x.down = 1'd1; x.go = 1'd1; run[done] = x.done; }"),
        modes(UP + DOWN, body="keep_up; keep_down; spoil;"),
        modes(UP + DOWN, body="if up { keep_up; } keep_down;"),
    ],
    ids=["both", "unknown", "group", "rewritten", "stale"],
)
def test_ifs_that_a_call_may_enable_together_are_not_chained(text):
    assert "exclusive" not in {change.rule for change in rewrite(design_of(text), RewriteConfig()).changes}


def test_exclusion_by_boundary_values_agrees_with_trying_every_value():
    rng, x, proven = random.Random(0), s.Port("", "x"), 0
    names = [f"std_{sign}{name}" for sign, name in product(("", "s"), ("eq", "neq", "lt", "le", "gt", "ge"))]

    def condition():
        tests = [
            logic.Term(
                rng.choice(names), tuple(rng.sample([x, s.Constant(9, rng.randrange(0, 512, 73))], 2)), 9, 1
            )
            for _ in "ab"
        ]
        return logic.Term(rng.choice(("std_and", "std_or")), tuple(tests), 1, 1)

    for _ in range(150):
        pair = condition(), condition()
        apart = not any(all(logic.evaluate(c, {x: value}) for c in pair) for value in range(512))
        assert logic.exclusive(*pair) == apart
        proven += apart
    assert 10 < proven < 140


def test_a_par_that_swaps_two_registers_still_swaps_them():
    wires = put("nine", "b", "8'd9") + put("left", "a", "b.out") + put("right", "b", "a.out")
    rewritten(program("", wires, "nine; par { left; right; }"), lambda a: a)


def test_a_loop_that_ends_in_an_if_keeps_going_without_its_with():
    odd = f"comb group is_big {{ {operate('big', 'i.out', 'a.out')} }}"
    text = TRIPLE.replace("gather; step;", "step; if big.out with is_big { gather; }")
    text = text.replace("more = ", "big = std_gt(8); more = ").replace(
        "comb group test", odd + "comb group test"
    )
    rewritten(text, lambda a: a * max(3 - a, 0), RewriteConfig(frozenset({"conditions"})))


def test_state_kept_between_calls_survives_the_compilers_sharing():
    text = program("c = counter();", "", COUNTER_CALLS, COUNTER)
    assert outputs(design_of(text), Passes()) != [1] * len(INPUTS), "the compiler has been mended"
    rewritten(text, lambda a: 1)


def test_a_design_that_counts_its_own_cycles_is_left_alone():
    clock = operate("tick", "now.out", "8'd1") + "now.in = tick.out; now.write_en = 1'd1;"
    design = design_of(
        program("now = std_reg(8); tick = std_add(8);", clock + put("stamp", "b", "now.out"), "stamp;")
    )
    assert "changes in every cycle" in sensitive_components(design)["main"]
    assert rewrite(design, RewriteConfig()).design is design


def test_a_component_whose_argument_is_also_its_reference_is_left_alone():
    callee = f"""component twice(x: 8) -> () {{
      cells {{ ref r = std_reg(8); t = std_reg(8); }}
      wires {{ {put("clear", "r", "8'd3")} {put("copy", "t", "x")} {put("back", "r", "t.out")} }}
      control {{ seq {{ clear; copy; back; }} }}
    }}"""
    text = program("c = twice();", "", "invoke b(in = a.out)(); invoke c[r = b](x = b.out)();", callee)
    assert list(sensitive_components(design_of(text))) == ["twice"]
    result = rewrite(design_of(text), RewriteConfig()).design
    assert outputs(result, calyx.unoptimised(compiler(), Passes())) == [3] * len(INPUTS)


def test_a_callee_that_drives_its_outputs_from_groups_is_inlined_with_those_wires():
    callee = f"""component source() -> (out: 8, valid: 1) {{
      cells {{ r = std_reg(8); }}
      wires {{ {put("fill", "r", "8'd4")} {put("show", "r", "8'd0", "out = r.out; valid = 1'd1;")} }}
      control {{ seq {{ fill; show; }} }}
    }}"""
    text = program("c = source();", "", "invoke c()(out = b.in, valid = b.write_en);", callee)
    assert "inline" in rewritten(text, lambda a: 4)
    beside = text.replace("invoke c", "par { seq { load; load; invoke a(in = b.out)(); } invoke c")
    racing = design_of(beside.replace("b.write_en);", "b.write_en); }"))
    assert "inline" not in {change.rule for change in rewrite(racing, RewriteConfig()).changes}


def test_wires_to_a_component_without_a_handshake_are_kept():
    latch = """component latch(en: 1, x: 8) -> (out: 8) {
      cells { r = std_reg(8); }
      wires { r.in = x; r.write_en = en; out = r.out; done = r.done; }
      control {}
    }"""
    wires = put("feed", "b", "8'd0", "l.en = 1'd1; l.x = a.out;") + put("take", "b", "l.out")
    text = program("l = latch();", wires, "feed; take;", latch)
    assert "without a handshake" in sensitive_components(design_of(text))["main"]
    rewritten(text, lambda a: a, RewriteConfig(trust_data=True))


def cycles_after(text, config=None):
    return (
        harness_of({"m": (5, 0)})
        .run(rewrite(design_of(text), config or RewriteConfig()).design, Passes())
        .cycles
    )


def test_a_generators_always_true_guards_hide_nothing():
    assert cycles_after(TRIPLE.replace(".in = ", ".in = 1'd1 ? ")) == cycles_after(TRIPLE)


ADDER = f"""component adder(x: 8) -> (out: 8) {{
  cells {{ r = std_reg(8); add = std_add(8); }}
  wires {{ {put("sum", "r", "add.out", operate("add", "r.out", "x"))} out = r.out; }}
  control {{ seq {{ sum; sum; }} }}
}}"""


@pytest.mark.parametrize(
    ("ending", "control"),
    [
        ("b.in = c.out; b.write_en = c.done; call[done] = b.done;", "call;"),
        ("call[done] = c.done;", "call; invoke b(in = c.out)();"),
    ],
)
def test_a_call_that_is_written_as_a_group_is_inlined(ending, control):
    start = operate("more", "a.out", "8'd1") + "c.x = more.out; c.go = !c.done ? 1'd1;"
    text = program("c = adder(); more = std_add(8);", f"group call {{ {start} {ending} }}", control, ADDER)
    assert "inline" in rewritten(text, lambda a: 2 * (a + 1))
    assert [c.name for c in rewrite(design_of(text), RewriteConfig()).design.program.components] == ["main"]


def test_a_result_that_lasts_one_cycle_is_stored_in_that_cycle():
    unit = """primitive late(@clk clk: 1, @reset reset: 1, @go @interval(2) go: 1, in: 8)
      -> (out: 8, @done done: 1) {
      logic busy; logic [7:0] held;
      always @(posedge clk) begin
        busy <= !reset && go && !busy; held <= in; done <= !reset && busy; out <= busy ? held + 1 : 0;
      end
    }"""
    wires = "u.in = a.out; u.go = !u.done ? 1'd1; b.in = u.out; b.write_en = u.done; run[done] = b.done;"
    delayed = "invoke mult(left = a.out, right = b.out)();" * 2 + "run;"  # `b` is in use until late
    text = program("u = late(); mult = std_mult_pipe(8);", f"group run {{ {wires} }}", delayed, unit)
    rewritten(text, lambda a: a + 1)
    assert "static<3> group run {" in format_program(rewrite(design_of(text), RewriteConfig()).design.program)


def test_logic_that_several_rewrites_copy_is_built_once():
    again = "if more.out with test { gather; } if more.out with same { gather; }"
    text = TRIPLE.replace("load; ", f"load; {again}")
    text = text.replace("comb group", f"comb group same {{ {operate('more', 'i.out', THREE)} }} comb group")
    rewritten(text, lambda a: 5 * a, config := RewriteConfig(frozenset({"conditions"})))
    assert [c.prototype for c in rewrite(design_of(text), config).design.entry.cells].count("std_lt") == 1


def loop(name, body, limit="a.out"):
    """The cells, wires and control of a loop with a counter of its own."""
    cells = f"{name} = std_reg(8); {name}_add = std_add(8); {name}_lt = std_lt(8);"
    wires = put(f"{name}_step", name, f"{name}_add.out", operate(f"{name}_add", f"{name}.out", "8'd1"))
    wires += operate(f"{name}_lt", f"{name}.out", limit)
    return cells, wires, f"while {name}_lt.out {{ seq {{ {body} {name}_step; }} }}"


def with_loops(control, *loops):
    """Each `{}` of `control` is a loop. The groups are named for the registers that they read and write."""
    cells = "x = std_reg(8); y = std_reg(8); add = std_add(8); sum = std_add(8); odd = std_slice(8, 1);"
    cells += "idle = std_mult_pipe(8); even = std_not(1);"
    wires = (
        put("a_x", "x", "add.out", operate("add", "a.out", "x.out")) + "odd.in = a.out; even.in = odd.out;"
    )
    wires += put("x_y", "y", "x.out") + put("yb_b", "b", "sum.out", operate("sum", "y.out", "b.out"))
    parts = [[each[part] for each in loops] for part in range(3)]
    return program(cells + "".join(parts[0]), wires + "".join(parts[1]), control.format(*parts[2]))


# For each rule, a program on which it saves cycles beyond all the others, and what that computes.
SHOWCASES = {
    "exclusive": (
        with_loops(
            "par {{ if odd.out {{ {} }} if even.out {{ {} }} }} x_y; yb_b;", loop("i", "a_x;"), loop("j", "")
        ),
        lambda a: a * a * (a % 2),
    ),
    "inline": (
        program("c = adder();", "", "invoke c(x = a.out)(); invoke b(in = c.out)();", ADDER),
        lambda a: 2 * a,
    ),
    "static": (TRIPLE, lambda a: 3 * a),
    "conditions": (TRIPLE, lambda a: 3 * a),
    "trips": (TRIPLE, lambda a: 3 * a),
    "forward": (with_loops("a_x; x_y; yb_b;"), lambda a: a),
    "schedule": (TRIPLE, lambda a: 3 * a),
    "pipeline": (with_loops("{}", loop("i", "a_x; x_y; yb_b;", THREE)), lambda a: 6 * a),
    "sink": (
        with_loops("if odd.out {{ seq {{ {} a_x; }} }} x_y; yb_b;", loop("i", "")),
        lambda a: a * (a % 2),
    ),
    "parallel": (with_loops("{} {} x_y; yb_b;", loop("i", ""), loop("j", "a_x;")), lambda a: a * a),
    "balance": (
        with_loops("par {{ {} {} }} x_y; yb_b;", loop("i", WAIT), loop("j", "a_x;")),
        lambda a: a * a,
    ),
}


@pytest.mark.parametrize("rule", [rule for rule in RULES if rule not in FPGA_RULES])
def test_each_rule_fires_and_saves_cycles(rule):
    text, expected = SHOWCASES[rule]
    assert rule in rewritten(text, expected)
    assert cycles_after(text) < cycles_after(text, RewriteConfig().without(rule))


def test_nested_calls_do_not_multiply_the_program():
    text, callee = ADDER, "adder"
    for level in range(4):
        text += f"""component level{level}(x: 8) -> () {{
          cells {{ c = {callee}(); }} wires {{}} control {{ seq {{ {"invoke c(x = x)();" * 8} }} }}
        }}"""
        callee = f"level{level}"
    result = rewrite(
        design_of(program("c = level3();", "", "invoke c(x = a.out)();", text)), RewriteConfig()
    ).design
    assert sum(1 for component in result.bottom_up() for _ in s.walk(component.control)) < 400


def test_an_if_with_an_empty_first_branch_still_compiles_without_its_with():
    wires = f"comb group test {{ {operate('big', 'a.out', THREE)} }}" + put("one", "b", "8'd1")
    text = program("big = std_gt(8);", wires, "if big.out with test { } else { one; }")
    rewritten(text, lambda a: int(a <= 3), RewriteConfig(frozenset({"conditions"})))


def test_a_component_that_is_one_loop_is_not_done_before_it_starts():
    callee = f"""component upto(x: 8) -> (out: 8) {{
      cells {{ i = std_reg(8); add = std_add(8); more = std_lt(8); }}
      wires {{ {put("step", "i", "add.out", operate("add", "i.out", "8'd1"))} out = i.out;
        comb group test {{ {operate("more", "i.out", "x")} }} }}
      control {{ while more.out with test {{ step; }} }}
    }}"""
    text = program("c = upto();", "", "invoke c(x = a.out)(); invoke b(in = c.out)();", callee)
    rewritten(text, lambda a: a, RewriteConfig().without("inline"))


def test_a_group_that_counts_for_as_long_as_it_runs_is_not_split():
    """`b` is written in both of the group's cycles."""
    count = operate("add", "b.out", "8'd1") + "b.in = add.out; b.write_en = 1'd1;"
    wires = f"group twice {{ {count} a.in = b.out; a.write_en = b.done; twice[done] = a.done; }}"
    design = design_of(program("add = std_add(8);", wires, "twice;"))
    unoptimised = calyx.unoptimised(compiler(), Passes())
    assert outputs(rewrite(design, RewriteConfig()).design, unoptimised) == [2] * len(INPUTS)
