"""Traces that are not Calyx's."""

import random
import zipfile
from itertools import accumulate, pairwise

import pytest

from support.traces import profiled, slow_samples, write_vcd
from wavescope.cycles.errors import TraceError
from wavescope.cycles.profiler import profile_trace
from wavescope.cycles.rtl import toggles
from wavescope.cycles.waveforms import vcd
from wavescope.cycles.waveforms.vcd_header import read_header
from wavescope.resources import DATA

CLOCKLESS = ("gameroy", "ghdl__alu", "icarus__pull", "nvc__manytypes2", "treadle", "vivado")


def known(text):
    digits = text.lower().replace("h", "1").replace("l", "0")
    return None if digits.strip("01") else int(digits or "0", 2)


def test_every_public_waveform_opens_and_agrees_with_a_slow_reading(shared):
    paths = [path for path in sorted((shared / "waveforms").iterdir()) if path.suffix != ".md"]
    assert len(paths) >= 28
    for path in paths:
        assert not profile_trace(path).findings.waits, path.name
        profile = profile_trace(path, reset="none")
        assert profile.cycles > 0
        assert bool(profile.clock.path) != path.name.startswith(CLOCKLESS), path.name
        if path.suffix == ".vcd" and profile.clock.path and "migen" not in path.name:
            header = read_header(path)
            codes = list(header.nets)
            samples = slow_samples(path, codes[profile.clock.source].decode())
            assert profile.cycles == len(samples), path.name
            variables = [variable for variable in header.variables if variable.net != profile.clock.source]
            for variable, signal in zip(variables, profile.signals, strict=True):
                if variable.kind == "bits":
                    values = [known(sample.get(codes[variable.net].decode(), "x")) for sample in samples]
                    assert signal.changes == sum(a != b for a, b in pairwise(values)), (path.name, signal)
                    assert signal.unknown_cycles == values.count(None), (path.name, signal)
                    assert signal.high_cycles == (values.count(1) if variable.is_bit else None)


@pytest.mark.parametrize("name", ["icarus__CPU.vcd", "verilator__vlt_dump.vcd"])
def test_an_fst_gives_what_its_vcd_gives(shared, name):
    text, binary = (profile_trace(shared / "waveforms" / file) for file in (name, f"{name}.fst"))
    assert binary.folded() == text.folded()
    assert (binary.signals, binary.findings) == (text.signals, text.findings)


@pytest.mark.parametrize(
    ("name", "states"),
    [
        ("verilator__many_sv_datatypes.fst", {"A", "B", "C", "D"}),
        ("riviera-pro__dump.vcd", {"IDLE", "PLAYER", "COMPUTER", "GAME_DONE"}),
        ("my-hdl__sigmoid_tb.vcd", {"count", "result"}),
    ],
)
def test_states_have_their_names(shared, name, states):
    assert {row.state for row in profile_trace(shared / "waveforms" / name).findings.states} == states


def test_events_are_counted(shared):
    signals = profile_trace(shared / "waveforms/icarus__pull_67_event_example.vcd").signals
    assert {signal.signal: signal.changes for signal in signals} == {
        "event_example.event1": 3,
        "event_example.event2": 2,
    }


def test_the_sample_stream_matches_its_test_benchs_own_count(tmp_path):
    with zipfile.ZipFile(DATA / "samples/stream.wavescope") as bundle:
        [trace] = [name for name in bundle.namelist() if name.startswith("files/")]
        profile = profile_trace(bundle.extract(trace, tmp_path))
    [fill] = [shake for shake in profile.handshakes if shake.channel == "stream.fill_valid / fill_ready"]
    assert (fill.transfers, fill.stall_cycles) == (129, 51)


def test_transfers_stalls_and_states(tmp_path):
    signals = {
        "valid": "1111..1..",
        "ready": "..11111..",
        "start": "1....1...",
        "done": "...11..1.",
        "state:2": "0112x2200",
    }
    profile = profiled(tmp_path, signals)
    assert [
        (h.protocol, h.transfers, h.stall_cycles, h.starved_cycles, h.longest_stall)
        for h in profile.handshakes
    ] == [
        ("valid/ready", 3, 2, 2, 2),
        ("start/done", 2, 5, None, 3),
    ]
    assert {row.state: (row.total_cycles, row.visits) for row in profile.findings.states} == {
        "unknown": (1, 1), "0": (3, 2), "1": (2, 1), "2": (3, 2),
    }  # fmt: skip


def test_a_register_dumped_bit_by_bit_is_one_register(tmp_path):
    profile = profiled(tmp_path, {"state[0]": "1.1.", "state[1]": ".11.", "next_state:2": "1230"})
    assert [(row.register, row.state) for row in profile.findings.states] == [
        ("top.state", s) for s in "0123"
    ]


def test_the_clock_can_be_chosen(tmp_path):
    signals = {"slow_clk": "1.1.1.1.", "a.tick": "1...1...", "b.tick": ".1", "count:4": "12345678"}
    assert "fastest of several" in profiled(tmp_path, signals).notes[0]
    cycles = {
        clock: profiled(tmp_path, signals, clock=clock).cycles
        for clock in (None, "SLOW_CLK", "/top/a/tick", "none")
    }
    assert cycles == {None: 8, "SLOW_CLK": 4, "/top/a/tick": 2, "none": 17}
    for clock, message in {
        "tick": "names several",
        "count": "not a one-bit",
        "clock": r"Nearest: top\.clk",
    }.items():
        with pytest.raises(TraceError, match=message):
            profiled(tmp_path, signals, clock=clock)


def test_a_steady_beat_is_the_clock_whatever_its_name(tmp_path):
    profile = profile_trace(write_vcd(tmp_path / "t.vcd", {"top.n:5": list(range(20))}, clock="top.phi"))
    assert (profile.clock.path, profile.cycles) == ("top.phi", 20)


def test_slices_change_nothing(tmp_path, monkeypatch):
    rng = random.Random(1)
    signals = {
        f"m{n % 3}.s{n}:70": [rng.choice([0, 1, 1 << 61, 1 << 69, "x"]) for _ in range(60)] for n in range(6)
    }
    whole = profiled(tmp_path, signals)
    assert [s.changes for s in whole.signals if s.signal == "top.m0.s0"] == [
        sum(a != b for a, b in pairwise([0, *signals["m0.s0:70"][:-1]]))
    ]
    monkeypatch.setattr(vcd, "SLICE_BYTES", 100)
    sliced = profiled(tmp_path, signals)
    assert (sliced.signals, sliced.folded(scaled=True)) == (whole.signals, whole.folded(scaled=True))
    assert [f.active.edges.tolist() for f in sliced.calls] == [f.active.edges.tolist() for f in whole.calls]


def test_past_the_budget_signals_lose_their_lanes_but_not_their_counts(tmp_path, monkeypatch):
    monkeypatch.setattr(toggles, "MAX_SIGNAL_SPANS", 2)
    profile = profiled(tmp_path, {"a": "11..11..11.."})
    assert (profile.folded(), profile.calls[0].active.total) == ("top;a 6\n", 6)
    assert "have no lanes" in profile.notes[0]


def test_past_the_budget_deep_modules_lose_their_lanes_but_not_their_counts(tmp_path, monkeypatch):
    monkeypatch.setattr(toggles, "MAX_MODULE_SPANS", 2)
    profile = profiled(tmp_path, {"unit.a": "11..11..11.."})
    assert [(f.label, f.total_cycles, len(f.active)) for f in profile.calls[:2]] == [
        ("top", 6, 6),
        ("unit", 6, 0),
    ]
    assert "more than 1 deep" in profile.notes[0]


@pytest.mark.parametrize(("values", "states"), [(256, 256), (257, 0)])
def test_a_register_with_too_many_values_is_no_state_machine(tmp_path, values, states):
    profile = profiled(tmp_path, {"state:9": [*range(values), 0]})
    assert len(profile.findings.states) == states


@pytest.mark.parametrize(("gaps", "clock"), [((10, 10, 10), "beat"), ((10, 20, 50), "")])
def test_a_signal_without_a_clocks_name_is_one_only_if_it_is_steady(tmp_path, gaps, clock):
    head = "$var wire 1 ! beat $end $var wire 1 ? data $end $enddefinitions $end\n#0\n0!\n0?\n"
    changes = (f"#{time}\n{place % 2}!\n" for place, time in enumerate(accumulate(gaps * 20), 1))
    (tmp_path / "t.vcd").write_text(head + "".join(changes))
    assert profile_trace(tmp_path / "t.vcd").clock.path == clock
