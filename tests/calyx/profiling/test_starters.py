"""An instance that no group calls by name still appears under whatever started it."""

from collections import Counter

import pytest

from support.calyx import design_of, harness_of, operate, program, put
from wavescope.calyx.profiling.builds import check_build, profile_build
from wavescope.calyx.toolchain.passes import Passes
from wavescope.cycles.profiler import profile_trace

WORKER = f"""component worker() -> (out: 8) {{
  cells {{ n = std_reg(8); add = std_add(8); div = std_div_pipe(8); }}
  wires {{ {put("count", "n", "add.out", operate("add", "n.out", "8'd1"))} out = n.out; }}
  control {{ seq {{ count; invoke div(left = n.out, right = 8'd1)(); }} }}
}}"""
BORROWER = """component borrower() -> () {
  cells { ref first = worker(); ref second = worker(); } wires {}
  control { par { invoke first()(); invoke second()(); } }
}"""
LENDER = """component lender() -> () {
  cells { ref lent = worker(); own = worker(); inner = borrower(); } wires {}
  control { invoke inner[first = own, second = lent]()(); }
}"""
BOSS = """component boss(finished: 1) -> (start: 1) {
  cells { r = std_reg(1); }
  wires { group order { start = 1'd1; r.in = 1'd1; r.write_en = finished; order[done] = r.done; } }
  control { order; }
}"""
SHELL = """component shell() -> () {
  cells { w = worker(); } wires { w.go = go; group wait { wait[done] = w.done; } } control { wait; }
}"""
TICKER = """static<3> component ticker() -> (out: 8) {
  cells { r = std_reg(8); }
  wires { static<3> group tick { r.in = 8'd7; r.write_en = %2 ? 1'd1; } out = r.out; }
  control { tick; }
}"""


def profiled(folder, cells, wires, control, before=""):
    design = design_of(program(cells, wires, control, WORKER + before))
    found = profile_build(check_build(design, Passes(), harness_of({"m": (5, 0)})), folder)
    assert found.probes_are_neutral
    return found.profile


def callers(profile, group="count"):
    """The groups and instances above each frame of `group`, with its cycles."""
    found = Counter()
    for frame in (frame for frame in profile.calls if frame.label == group):
        names = (above.label.split()[0] for above in frame.stack()[1:-1] if above.kind != "control")
        found[" ".join(names)] += frame.active.total
    return found


KICK = "group kick { flag.in = 1'd1; kick[done] = w.done; } w.go = flag.out;"


@pytest.mark.parametrize(
    ("cells", "wires", "control", "before", "expected"),
    [
        ("w = worker(); flag = std_wire(1);", KICK, "kick; kick;", "", {"kick w"}),
        ("w = worker();", "group wait { wait[done] = w.done; } w.go = wait[go];", "wait;", "", {"wait w"}),
        (
            "w = worker(); chief = boss();",
            "",
            "invoke chief(finished = w.done)(start = w.go);",
            BOSS,
            {"invoke_chief0 chief order w"},
        ),
        (
            "w = worker(); chief = boss();",
            "w.go = chief.start; chief.finished = w.done;",
            "invoke chief()();",
            BOSS,
            {"invoke_chief0 chief order w"},
        ),
        ("box = shell();", "", "invoke box()();", SHELL, {"invoke_box0 box w"}),
        (
            "w = worker(); on = std_reg(1); seen = std_reg(1);",
            put("start", "on", "1'd1") + "w.go = on.out & !seen.out ? 1'd1; seen.in = 1'd1; "
            "seen.write_en = w.done; group wait { wait[done] = seen.out; }",
            "start; wait;",
            "",
            {"w"},
        ),
        (
            "x = worker(); mid = lender();",
            "",
            "invoke mid[lent = x]()();",
            BORROWER + LENDER,
            {
                "invoke_mid0 mid invoke_inner0 inner invoke_first0 own",
                "invoke_mid0 mid invoke_inner0 inner invoke_second0 x",
            },
        ),
        (
            "x = worker(); y = worker(); u = borrower();",
            "",
            "invoke u[first = x, second = y]()(); invoke u[first = y, second = x]()();",
            BORROWER,
            {f"invoke_u{call}" for call in ("0 u invoke_first0 x", "0 u invoke_second0 y")}
            | {f"invoke_u{call}" for call in ("1 u invoke_first0 y", "1 u invoke_second0 x")},
        ),
    ],
    ids=["wire", "hole", "bound-port", "wired-port", "own-go", "register", "ref-of-a-ref", "swapped-refs"],
)
def test_an_instance_stands_under_what_started_it(tmp_path, cells, wires, control, before, expected):
    profile = profiled(tmp_path, cells, wires, control, before)
    assert callers(profile).keys() == expected
    framed = sum(frame.active.total for frame in profile.calls if frame.label == "count")
    assert framed == sum(enable.active.total for enable in profile.enables if enable.group == "count")
    assert sum(frame.scaled for frame in profile.calls) == pytest.approx(profile.cycles)
    assert not profile.notes


def test_a_static_instance_that_gets_go_for_one_cycle_stays_under_its_group(tmp_path):
    pulse = "static<3> group pulse { t.go = %0 ? 1'd1; }"
    profile = profiled(tmp_path, "t = ticker();", pulse, "pulse; invoke b(in = t.out)();", TICKER)
    assert callers(profile, "tick") == {"pulse t": 3}


def test_a_trace_alone_says_that_it_cannot_tell_the_starter(tmp_path):
    profiled(tmp_path, "w = worker(); flag = std_wire(1);", KICK, "kick;")
    (tmp_path / "starters.json").unlink()
    profile = profile_trace(tmp_path)
    assert callers(profile).keys() == {"w"}
    assert "No probe says what starts main.w" in profile.notes[0]
