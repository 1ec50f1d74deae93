"""Our answers beside Petal's, on its own runs."""

import csv
import re

import pytest

from support.traces import DATA, weights
from wavescope.cycles.petal.source_lines import calyx_lines
from wavescope.cycles.profiler import profile_trace
from wavescope.cycles.tables import statistics

OPTIMISED = ["collatz", "dispatch", "fixed-dot", "matmul", "pipeline", "stencil", "two-workers"]
RUNS = [*OPTIMISED, "collatz-no-opt", "pipeline-no-opt", "two-workers-no-opt"]


@pytest.fixture(params=RUNS)
def folder(request, shared):
    return shared / "petal-runs" / request.param


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def without_control(stacks):
    bare = {re.sub(r";[^;]*\(ctrl\)| -> \w+", "", stack): count for stack, count in stacks.items()}
    return {stack for stack in bare if stack.endswith("(primitive)")}


def test_every_run_is_listed(shared):
    assert {path.parent.name for path in shared.glob("petal-runs/*/instrumented.vcd")} >= set(RUNS)


def test_cycles_and_flat_stacks_equal_petals(folder):
    profile = profile_trace(folder)
    assert profile.cycles == int(re.search(r"Simulated +(\d+)", (folder / "sim.log").read_text())[1])
    assert profile.folded() == (folder / "flamegraph.folded").read_text()


def test_scaled_stacks_equal_petals_up_to_its_rounding(folder):
    profile = profile_trace(folder)
    ours, petals = (
        weights(profile.folded(scaled=True)),
        weights((folder / "profiler-out/scaled-flame.folded").read_text()),
    )
    flat = weights(profile.folded())
    assert ours.keys() == petals.keys()
    assert sum(ours.values()) == pytest.approx(1000 * profile.cycles)
    # Petal rounds each share to a thousandth and gives one stack the remainder.
    assert all(abs(ours[stack] - petals[stack]) <= 2 * flat[stack] for stack in ours)


def test_the_trace_alone_gives_the_same_frames_and_classes(folder):
    whole, alone = profile_trace(folder), profile_trace(folder / "instrumented.vcd")
    assert without_control(weights(alone.folded())) == without_control(weights(whole.folded()))
    assert {k: v.total for k, v in alone.classes.items()} == {k: v.total for k, v in whole.classes.items()}
    assert "(ctrl)" not in alone.folded()
    assert "need fsm.json, path-descriptors.json, ctrl-pos.json" in alone.notes[0]


def test_groups_and_instances_of_the_entry_equal_petals(folder):
    profile = profile_trace(folder)
    ours = {f"TOP.toplevel.{row['instance']}.{row['name']}": row for row in statistics.group_rows(profile)}
    theirs = [
        row for row in rows(folder / "profiler-out/group-stats.csv") if row["group-name"].startswith("TOP")
    ]
    assert theirs
    for row in theirs:
        mine = ours[row["group-name"]]
        assert [mine[key] for key in ("activations", "total_cycles", "min_cycles", "max_cycles")] == [
            int(row[key]) for key in ("num-times-active", "total-cycles", "min", "max")
        ]
    instances = {
        f"TOP.toplevel.{row['instance']} [{row['component']}]": (
            row["total_cycles"],
            row["activations"],
            row["state_machines"],
        )
        for row in statistics.instance_rows(profile)
    }
    for row in rows(folder / "profiler-out/cell-stats.csv")[:-1]:
        assert instances[row["cell-name"]] == tuple(
            int(row[key]) for key in ("total-cycles", "times-active", "num-fsms")
        )


def test_cycle_classes_equal_petals(folder):
    profile = profile_trace(folder)
    counts = [spans.total for spans in profile.classes.values()]
    shares = list(rows(folder / "profiler-out/cell-stats.csv")[-1].values())[-5:]
    petals = [round(float(share) * profile.cycles / 100) for share in shares]
    if folder.name != "dispatch":
        assert counts == petals
        return
    groups = rows(folder / "profiler-out/group-stats.csv")
    together = ("invoke_queue0", "wants_pop", "wants_peek")
    assert counts[0] == sum(
        int(row["total-cycles"]) for row in groups if not row["group-name"].endswith(together)
    )
    assert sum(counts) == profile.cycles
    # Petal's useful cycles are as many as ours with those in which a static arm pads its untaken `if`.
    activity, queue = profile.design.activity, profile.design.entry.children["queue"]
    static = activity.any_high(net for name, net in queue.go_holes.items() if name.startswith("early_reset_"))
    assert (static | profile.classes["work"].bits()).bit_count() == petals[0] == counts[0] + 48


def test_the_shorter_arm_waits_for_the_longer(shared):
    arms = profile_trace(shared / "petal-runs/collatz").arms
    assert [(a.label, a.line, a.busy_cycles, a.critical, a.wait_cycles) for a in arms] == [
        ("invoke_first0", 58, 38, 0, 60),
        ("invoke_second0", 58, 98, 1, 0),
    ]


def test_a_static_arm_counts_its_padding(shared):
    static, *others = profile_trace(shared / "petal-runs/dispatch").arms
    assert (static.activations, static.busy_cycles) == (64, 3 * 64)
    assert len({arm.busy_cycles + arm.wait_cycles for arm in (static, *others)}) == 1


def test_source_lines_have_their_cycles(shared):
    runs = shared / "petal-runs"
    profile = profile_trace(runs / "dispatch", extras=[runs / "programs/dispatch.futil"])
    lines = calyx_lines(profile.enables, profile.controls, profile.sidecars)
    cycles = {line.text.strip().split(" {")[0].split("(")[0]: line.cycles for line in lines}
    assert len(lines) == len((runs / "programs/dispatch.futil").read_text().splitlines())
    assert (cycles["fetch;"], cycles["group take"], cycles["invoke queue[answer = answer]"]) == (64, 32, 392)
    assert (cycles["par"], cycles["cells"]) == (328, None)


@pytest.mark.parametrize("name", ["collatz-icarus.vcd.gz", "collatz-icarus.fst"])
def test_icarus_traces_give_verilators_stacks(shared, name):
    assert (
        profile_trace(DATA / name).folded()
        == profile_trace(shared / "petal-runs/collatz/instrumented.vcd").folded()
    )
