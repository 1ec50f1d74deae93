import random
from collections import Counter

import pytest

from support.traces import WORKERS, weights, workers_folder, write_calyx
from wavescope.cycles import errors
from wavescope.cycles.errors import TraceError
from wavescope.cycles.profiler import profile_trace
from wavescope.cycles.tables import statistics
from wavescope.cycles.tables.lanes import lanes_of
from wavescope.errors import LimitError

SEQ = "main;tdcc ~ L20:seq (ctrl)"
PAR = f"{SEQ};par0 ~ L22:par (ctrl)"
WORKER = f"{PAR};invoke_w0;w [worker];tdcc ~ L9:seq (ctrl)"
RUNS = {"go": "1111", "done": "...1"}


def folded(tmp_path, signals):
    return weights(profile_trace(write_calyx(tmp_path / "t.vcd", signals)).folded())


def test_the_worked_example(tmp_path):
    profile = profile_trace(workers_folder(tmp_path))
    assert {s.stack: (s.flat, s.scaled) for s in profile.stacks} == {
        SEQ: (2, 2),
        f"{SEQ};init;x (primitive)": (1, 1),
        PAR: (1, 1),
        WORKER: (2, 2),
        f"{WORKER};inc;r (primitive)": (2, 1.5),
        f"{PAR};set;y (primitive)": (1, 0.5),
    }
    assert [";".join(stack) for stack in profile.call_tree(2)] == [
        f"{WORKER};inc;r (primitive)",
        f"{PAR};set;y (primitive)",
    ]
    assert {name: spans.bits() for name, spans in profile.classes.items()} == {
        "work": 0b00010101, "fsm": 0b10101010, "par": 0b01000000, "fsm+par": 0, "padding": 0,
    }  # fmt: skip
    assert [(arm.label, arm.critical, arm.wait_cycles) for arm in profile.arms] == [
        ("invoke_w0", 1, 0),
        ("set", 0, 3),
    ]
    assert {(c.line, c.active.total, c.own_cycles) for c in profile.controls} == {
        (20, 8, 3),
        (22, 5, 1),
        (9, 4, 2),
    }


def test_every_run_from_go_to_done_is_profiled(tmp_path):
    once, thrice = (profile_trace(workers_folder(tmp_path / str(n), repeats=n)) for n in (1, 3))
    assert [(e.start_cycle, e.end_cycle, e.finished) for e in thrice.executions] == [
        (0, 8, True),
        (8, 16, True),
        (16, 24, True),
    ]
    assert weights(thrice.folded()) == {stack: 3 * count for stack, count in weights(once.folded()).items()}
    assert next(statistics.instance_rows(thrice))["activations"] == 3
    assert "runs 3 times" in thrice.notes[0]


def test_a_trace_cut_at_any_byte_is_a_prefix_of_the_whole(tmp_path):
    trace = workers_folder(tmp_path) / "instrumented.vcd"
    text, whole, lengths = trace.read_bytes(), profile_trace(tmp_path), set()
    for cut in range(text.index(b"#80") + 4, text.index(b"#240")):
        trace.write_bytes(text[:cut])
        profile = profile_trace(tmp_path)
        lengths.add(profile.cycles)
        assert [profile.call_tree(c) for c in range(profile.cycles)] == [
            whole.call_tree(c) for c in range(profile.cycles)
        ]
        assert "profiled up to there" in profile.notes[-1]
    assert lengths == set(range(1, 9))


def test_a_design_that_never_starts_says_so(tmp_path):
    with pytest.raises(TraceError, match="main never runs"):
        folded(tmp_path, WORKERS | {"go": "0"})


def test_cycles_in_reset_do_not_count(tmp_path):
    assert folded(tmp_path, RUNS | {"reset": "1", "gUG___main_group_probe_out": "111"}) == {"main;g": 2}


def test_awkward_names_and_second_probes(tmp_path):
    signals = {
        "DEBUG_xUG1___main_group_probe_out": "1",
        "a___bUG___main_group_probe_out": ".11",
        "r____a___bUG___main_primitive_probe_out": ".1",
        "r____a___bUG___main_primitive_probe0_out": "..1",
        "add___main_contprimitive_probe_out": "111",
        "lastUG___main_group_probe.out": "xxx",
    }
    assert folded(tmp_path, RUNS | signals) == {"main;DEBUG_x": 1, "main;a___b;r_ (primitive)": 2}


def test_an_instance_that_restarts_as_it_reports_done_keeps_its_frame(tmp_path):
    signals = {"invoke_c0UG___main_group_probe_out": "111", "c___invoke_c0UG___main_cell_probe_out": "111"}
    signals |= {"c.go": "111", "c.done": ".111", "c.gUG___unit_group_probe_out": "111"}
    assert folded(tmp_path, RUNS | signals) == {"main;invoke_c0;c [unit];g": 3}


def test_a_static_invoke_that_only_pulses_go_keeps_its_frame(tmp_path):
    signals = {"invoke_c0UG___main_group_probe_out": "111", "c___invoke_c0UG___main_cell_probe_out": "111"}
    signals |= {"c.go": "1", "c.gUG___unit_group_probe_out": "111"}
    assert folded(tmp_path, RUNS | signals) == {"main;invoke_c0;c [unit];g": 3}


def test_a_group_that_holds_go_through_done_is_then_the_leaf(tmp_path):
    signals = {"runUG___main_group_probe_out": "111", "c___runUG___main_cell_probe_out": "111"}
    signals |= {"c.go": "111", "c.done": "..1", "c.gUG___unit_group_probe_out": "11"}
    assert folded(tmp_path, RUNS | signals) == {"main;run;c [unit];g": 2, "main;run": 1}


def test_an_instance_that_no_probe_starts_is_reported(tmp_path):
    signals = {"gUG___main_group_probe_out": "1", "c.go": "11", "c.hUG___unit_group_probe_out": "11"}
    assert "what starts main.c" in profile_trace(write_calyx(tmp_path / "t.vcd", RUNS | signals)).notes[-1]


def test_a_static_par_that_repeats_with_no_gap_counts_each_time(tmp_path):
    signals = {
        "go": "1111111",
        "done": "......1",
        "aUG___main_group_probe_out": "1..1",
        "bUG___main_group_probe_out": "111111",
    }
    places = {"main": {"enables": {"aUG": "main.-b-0", "bUG": "main.-b-1"}, "control_pos": {"main.-b-": [1]}}}
    lines = {"main": [{"pos_num": 1, "linenum": 5, "ctrl_node": "par"}]}
    profile = profile_trace(workers_folder(tmp_path, signals, path_descriptors=places, ctrl_pos=lines))
    assert [(a.activations, a.critical, a.wait_cycles) for a in profile.arms] == [(2, 0, 4), (2, 2, 0)]
    assert profile.classes["work"].total == 6


def test_too_many_frames_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(errors, "MAX_FRAMES", 5)
    with pytest.raises(LimitError, match="5 distinct frames"):
        profile_trace(workers_folder(tmp_path))


def slow_stacks(high):
    """Petal's rules for one cycle of the worked example, with any set of signals high."""

    def worker():
        groups = [("incUG", "0", "r"), ("incUG0", "1", "r")]
        inner = instance("w.", "worker", [("tdcc", "", "tdcc ~ L9:seq (ctrl)")], groups)
        return [("w [worker]", *rest) for rest in inner]

    def instance(prefix, component, controls, groups):
        running = [(place, label) for name, place, label in controls if f"{prefix}{name}_go_out" in high]
        paths = [tuple(label for other, label in running if place.startswith(other)) for place, _ in running]
        for group, place, callee in groups:
            if f"{prefix}{group}___{component}_group_probe_out" not in high:
                continue
            path = (*(label for other, label in running if place.startswith(other)), group)
            paths.append(path)
            if f"{prefix}{callee}___{group}___{component}_primitive_probe_out" in high:
                paths.append((*path, f"{callee} (primitive)"))
            if callee == "w" and "w___invoke_w0UG___main_cell_probe_out" in high:
                paths += [(*path, *rest) for rest in worker()]
        working = high & {f"w.{group}___worker_group_probe_out" for group in ("incUG", "incUG0")}
        busy = "w.go" in high and "w.done" not in high
        if component == "main" and (busy or working) and not any("w [worker]" in path for path in paths):
            paths += worker()  # it runs and no probe calls it
        return [
            path for path in [(), *paths] if not any(other[: len(path)] == path != other for other in paths)
        ]

    controls = [("tdcc", "", "tdcc ~ L20:seq (ctrl)"), ("par0", "1", "par0 ~ L22:par (ctrl)")]
    stacks = instance(
        "", "main", controls, [("initUG", "0", "x"), ("invoke_w0UG", "10", "w"), ("setUG", "11", "y")]
    )
    return sorted(("main", *(label.partition("UG")[0] for label in stack)) for stack in stacks)


@pytest.mark.parametrize("seed", range(8))
def test_random_activity_gives_the_trees_of_the_slow_rules(tmp_path, seed):
    rng, cycles = random.Random(seed), 90
    signals = {name: [int(rng.random() < 0.6) for _ in range(cycles)] for name in WORKERS}
    profile = profile_trace(
        workers_folder(tmp_path, signals | {"go": [1] * (cycles + 1), "done": [0] * cycles + [1]})
    )
    flat, scaled = Counter(), Counter()
    for cycle in range(cycles):
        stacks = slow_stacks({name for name, values in signals.items() if values[cycle]})
        assert profile.call_tree(cycle) == stacks
        for stack in stacks:
            flat[";".join(stack)] += 1
            scaled[";".join(stack)] += 1 / len(stacks)
    assert {stack.stack: stack.flat for stack in profile.stacks} == flat
    assert {stack.stack: stack.scaled for stack in profile.stacks} == pytest.approx(scaled)
    assert sum(spans.total for spans in profile.classes.values()) == cycles
    for lane in lanes_of(profile):
        busy = [cycle for frame in lane.frames for cycle in range(cycles) if frame.active.bits() >> cycle & 1]
        assert len(busy) == len(set(busy))
