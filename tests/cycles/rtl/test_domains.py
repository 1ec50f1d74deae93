"""Each count is on its own clock, outside reset and inside the window."""

import random

import pytest

from support.traces import DATA, profiled
from wavescope.cycles.errors import TraceError
from wavescope.cycles.profiler import profile_trace
from wavescope.cycles.waveforms import vcd

SLOW = "11.." * 14  # rises at every fourth edge of the main clock


def slowly(text):
    return "".join(level * 4 for level in text)


def counts(profile):
    return [(bus.clock, bus.transfers, bus.stall_cycles) for bus in profile.buses]


@pytest.mark.parametrize("clock", ["slow_clk", "clk2", "unit.clk"])
def test_ten_transfers_on_a_slower_clock_are_ten(tmp_path, clock):
    signals = {"unit.valid": slowly("111111111111."), "unit.ready": slowly("..1111111111."), clock: SLOW}
    signals |= {"unit.state:2": slowly("1122200000000"), "a_valid": ".111", "a_ready": "..111"}
    profile = profiled(tmp_path, signals)
    assert counts(profile) == [("top.clk", 2, 1), (f"top.{clock}", 10, 2)]
    assert [(each.state, each.total_cycles) for each in profile.findings.states][1:] == [("1", 2), ("2", 3)]
    [transfers] = [mark for mark in profile.marks if (mark.instance, mark.kind) == ("top.unit", "transfer")]
    assert transfers.active.edges.tolist() == [9, 49]
    assert counts(profiled(tmp_path, signals, clock="top.clk"))[1] == ("top.clk", 40, 8)


@pytest.mark.parametrize(
    ("name", "waveform", "level"),
    [
        ("rst", "11.......", "high"),
        ("sys_rst_n", "..1111111", "low"),
        ("ARESETn", "..1111111", "low"),
        ("rst_ni", "..1111111", "low"),
        ("reset", "..1111111", "low"),
    ],
)
def test_reset_is_found_shown_and_left_out(tmp_path, name, waveform, level):
    signals = {name: waveform, "valid": "11111....", "ready": "1.111....", "state:2": "123000000"}
    profile = profiled(tmp_path, signals)
    first = int(level == "high")  # every signal is 0 in cycle 0
    assert (profile.findings.reset, profile.findings.reset_cycles) == (
        f"top.{name} (active {level})",
        3 - first,
    )
    assert profile.marks[0].active.edges.tolist() == [first, 3]
    assert counts(profile) == [("top.clk", 3, 0)]
    assert {each.state for each in profile.findings.states} == {"3", "0"}
    assert [(s.changes, s.high_cycles) for s in profile.signals if s.signal == "top.ready"] == [(2, 3)]


def test_the_user_can_overrule_the_reset(tmp_path):
    signals = {"rst": "11......", "hold": "..11....", "valid": "1111111.", "ready": "1111111.", "burst": "1"}
    transfers = {
        r: profiled(tmp_path, signals, reset=r).buses[0].transfers for r in ("", "none", "rst=0", "hold")
    }
    assert transfers == {"": 5, "none": 7, "rst=0": 2, "hold": 5}
    for reset, message in {"rts": r"Nearest: top\.rst", "rst=low": "active at 0 or at 1"}.items():
        with pytest.raises(TraceError, match=message):
            profiled(tmp_path, signals, reset=reset)


@pytest.mark.parametrize("name", ["first", "burst", "rst_done", "soft_reset", "reset"])
def test_what_is_no_reset_leaves_nothing_out(tmp_path, name):
    signals = {name: "...." if name == "reset" else "1...", "valid": "111.", "ready": "111."}
    assert profiled(tmp_path, signals).findings.reset is None


@pytest.mark.parametrize("seed", range(4))
def test_resets_and_a_window_agree_with_counting_cycle_by_cycle(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(vcd, "SLICE_BYTES", 60)
    signals = {name: [int(rng.random() < share) for _ in range(80)] for name, share in
               {"rst": 0.1, "valid": 0.6, "ready": 0.5}.items()}  # fmt: skip
    first, end = rng.randrange(30), rng.randrange(50, 80)
    profile = profiled(tmp_path, signals, start=f"{10 + 20 * first}ns", end=10 + 20 * end)
    rst, valid, ready = ([0, *each] for each in signals.values())
    counted = [cycle for cycle in range(first, end) if not rst[cycle]]
    assert (profile.cycles, profile.buses[0].cycles) == (end - first, len(counted))
    assert counts(profile) == [
        ("top.clk", *(sum(valid[c] and ready[c] == r for c in counted) for r in (1, 0)))
    ]
    [signal] = [each for each in profile.signals if each.signal == "top.valid"]
    assert signal.high_cycles == sum(valid[cycle] for cycle in counted)
    assert signal.changes == sum(valid[cycle] != valid[cycle - 1] for cycle in counted if cycle > first)


@pytest.mark.parametrize(
    ("window", "message"),
    [
        ({"start": "soon"}, "not a time"),
        ({"start": "2us", "end": "1us"}, "not after"),
        ({"start": "1s"}, "ends at 60 ns"),
    ],
)
def test_a_bad_window_is_refused(tmp_path, window, message):
    with pytest.raises(TraceError, match=message):
        profiled(tmp_path, {"a": "1.1"}, **window)


def test_a_calyx_trace_refuses_what_it_would_ignore():
    with pytest.raises(TraceError, match="is a Calyx trace"):
        profile_trace(DATA / "collatz-icarus.fst", start="10")


def with_constants(folder, constants, states="0120"):
    """They have one value from time 0, as parameters do."""
    lines = [f"$var wire 32 c{place} {name} $end" for place, name in enumerate(constants)]
    lines += ["$var wire 1 ! clk $end $var reg 2 s rd_state $end $enddefinitions $end", "#0"]
    lines += [f"b{value:b} c{place}" for place, value in enumerate(constants.values())]
    lines += [f"b{int(state):b} s\n0!\n#{2 * n + 1}\n1!\n#{2 * n + 2}" for n, state in enumerate(states)]
    (folder / "t.vcd").write_text("\n".join(lines) + "\n")
    return profile_trace(folder / "t.vcd").findings


@pytest.mark.parametrize(
    ("constants", "names"),
    [
        ({"IDLE": 0, "RUN": 1, "DONE": 2, "DATA_WIDTH": 2}, "IDLE RUN DONE"),
        ({"STATE_A": 0, "STATE_B": 1, "STATE_C": 2, "LIMIT": 1}, "STATE_A STATE_B STATE_C"),
        ({"WR_A": 0, "WR_B": 1, "WR_C": 2, "RD_A": 0, "RD_B": 1, "RD_C": 2}, "RD_A RD_B RD_C"),
        ({"OP_A": 0, "OP_B": 1, "OP_C": 2, "MODE_A": 0, "MODE_B": 1, "MODE_C": 2}, "0 1 2"),
        ({"IDLE": 0, "RUN": 1, "DONE": 2, "LIMIT": 2}, "IDLE RUN 2"),
        ({"IDLE": 0, "RUN": 1}, "0 1 2"),
    ],
)
def test_constants_are_no_registers_and_name_the_states_where_there_is_no_doubt(tmp_path, constants, names):
    found = with_constants(tmp_path, constants)
    assert [(each.register, each.state) for each in found.states] == [("rd_state", n) for n in names.split()]


def test_transitions_are_counted(tmp_path):
    steps = with_constants(tmp_path, {}, "0110120").transitions
    assert {each.state + each.next_state: each.count for each in steps} == {
        "01": 2,
        "10": 1,
        "12": 1,
        "20": 1,
    }


def test_the_sides_of_a_two_clock_fifo_go_by_their_names(tmp_path):
    signals = {"q.wr_clk": "1." * 28, "q.rd_clk": SLOW, "q.wr_en": slowly("11"), "q.full": "."}
    signals |= {"q.rd_en": slowly("..1111"), "q.empty": slowly("1.....1")}
    found = profiled(tmp_path, signals).findings
    assert [(bus.clock, bus.transfers) for bus in found.buses] == [("top.q.wr_clk", 4), ("top.q.rd_clk", 4)]
    assert max(bar.value for bar in found.histograms if bar.measure == "occupancy") == 4
