from support.traces import DATA, weights
from wavescope.cycles.profiler import profile_trace
from wavescope.cycles.tables import statistics


def test_a_trace_with_no_probes_has_the_totals_of_one_with_them():
    plain, probed = (profile_trace(DATA / f"collatz-{name}.vcd.gz") for name in ("no-probes", "icarus"))
    assert (plain.mode, probed.mode, plain.cycles, probed.cycles) == ("calyx", "probes", 106, 106)
    assert {k: v.bits() for k, v in plain.classes.items()} == {k: v.bits() for k, v in probed.classes.items()}
    assert {row["instance"]: row["total_cycles"] for row in statistics.instance_rows(plain)} == {
        "main": 106,
        "main.first": 38,
        "main.second": 98,
    }
    assert [(arm.critical, arm.wait_cycles) for arm in plain.arms] == [(0, 60), (1, 0)]
    assert "Probes would add" in plain.notes[0]


def test_each_instance_hangs_under_the_group_that_starts_it():
    stacks = weights(profile_trace(DATA / "collatz-no-probes.vcd.gz").folded())
    assert stacks["main;tdcc (ctrl);par0 (ctrl);invoke0;first;tdcc (ctrl)"] == 3
    assert stacks["main;tdcc (ctrl);par0 (ctrl);invoke1;second;tdcc (ctrl)"] == 3


def test_a_static_component_is_an_instance_and_a_primitives_insides_are_not():
    profile = profile_trace(DATA / "pipeline-no-probes.vcd.gz")
    assert {frame.instance for frame in profile.calls} == {"main", "main.left"}
    assert {row["cell"]: row["total_cycles"] for row in statistics.cell_rows(profile, id)}[
        "main.left.mul"
    ] == 6
