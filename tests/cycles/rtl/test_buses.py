"""Buses are found, told apart and measured."""

import os
import random
from collections import defaultdict

import numpy as np
import pytest

from support.traces import profiled, write_vcd
from wavescope import profile_trace
from wavescope.cycles.errors import TraceError
from wavescope.cycles.rtl.buses import transactions
from wavescope.cycles.tables.tabulate import tabulate

READS = "arvalid arready rvalid rready"
WRITES = "awvalid awready wvalid wready bvalid bready"


@pytest.mark.parametrize(
    ("names", "channels"),
    [
        (
            "valid_i ready_o valid_o ready_i",
            {"valid_i / ready_o": "valid/ready", "valid_o / ready_i": "valid/ready"},
        ),
        (
            "in_valid in_ready out_valid out_ready invalid",
            {"in_valid / in_ready": "valid/ready", "out_valid / out_ready": "valid/ready"},
        ),
        ("M_AXI_AWVALID M_AXI_AWREADY sram_valid", {"M_AXI_AWVALID / M_AXI_AWREADY": "valid/ready"}),
        ("dataValid dataReady", {"dataValid / dataReady": "valid/ready"}),
        ("x_ap_vld x_ap_ack", {"x_ap_vld / x_ap_ack": "req/ack"}),
        ("ap_start ap_done ap_ready ap_idle", {"ap_start / ap_done": "HLS block"}),
        (
            "a_TVALID a_TREADY b_tvalid b_tdata:8",
            {"a_TVALID / a_TREADY": "AXI-Stream", "b_tvalid": "AXI-Stream"},
        ),
        ("HTRANS:2 HREADYOUT", {"HTRANS / HREADYOUT": "AHB"}),
        ("htrans[0] htrans[1] hready", {"htrans / hready": "AHB"}),
        ("i_wb_cyc i_wb_stb o_wb_ack", {"i_wb_stb / o_wb_ack": "Wishbone"}),
        ("PSEL PENABLE", {"PENABLE": "APB"}),
        (
            "a_empty_n a_read b_full_n b_write",
            {"a_empty_n / a_read": "HLS FIFO", "b_write / b_full_n": "HLS FIFO"},
        ),
        ("wr_en full rd_en empty", {"wr_en / full": "FIFO", "empty / rd_en": "FIFO"}),
        ("push_i full_o", {"push_i / full_o": "FIFO"}),
        ("valid:2 ready", {}),
    ],
)
def test_channels_are_found_by_name(tmp_path, names, channels):
    rng = random.Random(0)
    signals = {name: [rng.getrandbits(1) for _ in range(30)] for name in names.split()}
    found = profiled(tmp_path, signals).handshakes
    assert {each.channel.removeprefix("top."): each.protocol for each in found} == channels


@pytest.mark.parametrize(
    ("names", "protocol"),
    [
        (f"{READS} {WRITES}", "AXI4-Lite"),
        (f"{READS} rlast {WRITES} wlast", "AXI4"),
        ("io_ar_valid io_ar_ready io_r_valid io_r_ready io_r_bits_last", "AXI4"),
        ("awvalid_o awready_i wvalid_o wready_i bvalid_i bready_o", "AXI4-Lite"),
    ],
)
def test_axis_channels_are_one_bus(tmp_path, names, protocol):
    rng = random.Random(0)
    signals = {f"{scope}m_{name}": [] for scope in ("", "cpu.") for name in names.split()}
    for name in names.split():
        signals[f"m_{name}"] = signals[f"cpu.m_{name}"] = [rng.getrandbits(1) for _ in range(30)]
    [bus] = profiled(tmp_path, signals).buses
    assert (bus.protocol, bus.source, bus.sink) == (protocol, "top.cpu", "top")


def port(name, valid, ready):
    return {f"{name}_valid": valid, f"{name}_ready": ready}


def test_a_bus_at_several_levels_is_one_and_lanes_in_step_are_two(tmp_path):
    flow = "1111..1..", "..11111.."
    signals = {}
    for lane in "ab":
        for view in (lane, f"{lane}_tx.out", f"{lane}_rx.in", f"{lane}_rx.core.in"):
            signals |= port(view, *flow)
    found = [(bus.name, bus.transfers) for bus in profiled(tmp_path, signals).buses]
    assert sorted(found) == [("top.a", 3), ("top.b", 3)]
    ends = {(bus.source, bus.sink) for bus in profiled(tmp_path, signals).buses}
    assert ends == {(f"top.{lane}_tx", f"top.{lane}_rx.core") for lane in "ab"}


def test_a_vector_of_valid_bits_is_a_bus_for_each(tmp_path):
    profile = profiled(tmp_path, {"valid:2": "3321.", "ready:2": "1333.", "data:8": [1, 2, 3, 4, 0]})
    assert [(bus.name, bus.transfers, bus.stall_cycles) for bus in profile.buses] == [
        ("top[0]", 3, 0),
        ("top[1]", 2, 1),
    ]
    assert not profile.findings.violations


def test_broken_rules_are_listed_with_their_cycle(tmp_path):
    signals = port("a", "111.11...", "..1......") | {"a_data:8": "122.33...", "a_count:8": "123456789"}
    assert [
        (each.rule, each.signal, each.cycle) for each in profiled(tmp_path, signals).findings.violations
    ] == [
        ("valid dropped during a stall", "top.a_valid", 7),
        ("payload changed during a stall", "top.a_data", 2),
    ]


def test_reads_are_matched_by_id_and_one_is_never_answered(tmp_path):
    signals = {
        "arvalid": "1111",
        "arid:2": "1213",
        "araddr:8": "4567",
        "arready": "1" * 30,
        "rready": "1" * 30,
    }
    signals |= {"rvalid": "...111.1", "rid:2": "...221.1", "rlast": "....11.1"}
    found = profiled(tmp_path, signals).findings
    slowest = [(each.id, each.address, each.latency, each.start_cycle) for each in found.transactions]
    assert slowest == [(1, "0x4", 5, 1), (1, "0x6", 5, 3), (2, "0x5", 3, 2)]
    [read] = found.latencies
    assert (read.count, read.min, read.median, read.max, read.most_outstanding) == (3, 3, 5, 5, 4)
    assert [(each.rule, each.cycle) for each in found.violations] == [("read never answered", 4)]
    assert {bar.value: bar.count for bar in found.histograms if bar.measure == "read burst length"} == {
        1: 2,
        2: 1,
    }


@pytest.mark.parametrize("seed", range(20))
def test_matching_agrees_with_a_queue_for_each_id(seed):
    rng = np.random.default_rng(seed)
    asked, answered = (np.flatnonzero(rng.random(60) < rng.random()) for _ in range(2))
    cycles = np.concatenate([asked, answered])
    ids, epochs = rng.integers(-1, 2, len(cycles)), cycles // 25
    queues, pairs = defaultdict(list), {}
    for event in np.argsort(cycles, kind="stable").tolist():
        queue = queues[ids[event], epochs[event]]
        if event < len(asked):
            queue.append(event)
        elif queue:
            pairs[queue.pop(0)] = event
    assert dict(zip(*transactions._pairs(cycles, ids, epochs, len(asked)), strict=True)) == pairs


def test_a_fifos_sides_and_occupancy(tmp_path):
    signals = {
        "wr_en": "11....1.",
        "full": "..11....",
        "rd_en": "...11..1",
        "empty": "1....11.",
        "pad": "." * 9,
    }
    found = profiled(tmp_path, {f"fifo.{name}": waveform for name, waveform in signals.items()}).findings
    assert [(bus.source, bus.sink, bus.transfers, bus.stall_cycles) for bus in found.buses] == [
        ("top", "top.fifo", 3, 2),
        ("top.fifo", "top", 3, 3),
    ]
    assert {bar.value: bar.count for bar in found.histograms if bar.measure == "occupancy"} == {
        0: 4,
        1: 3,
        2: 2,
    }


def test_a_pipelined_hls_block_has_several_calls_open(tmp_path):
    signals = {"ap_start": "1111....", "ap_ready": ".1.1....", "ap_done": "....1.1."}
    [call] = profiled(tmp_path, signals).findings.latencies
    assert (call.count, call.min, call.max, call.most_outstanding) == (2, 4, 4, 2)


def test_a_bus_that_is_missed_can_be_declared(tmp_path):
    signals = {"a.go_on": "1111..1..", "b.room": "..11111..", "a.word:16": "111"}
    assert "No bus was found" in profiled(tmp_path, signals).answer
    [bus] = profiled(
        tmp_path, signals, buses=["valid=go_on, ready=b.room,data=word,name=feed,source=a,sink=b"]
    ).buses
    assert (bus.name, bus.source, bus.sink, bus.transfers, bus.bytes) == (
        "top.a.feed",
        "top.a",
        "top.b",
        3,
        6,
    )
    for text, message in {
        "pcie:valid=go_on": "There is no protocol 'pcie'",
        "valid=go_on": "needs exactly one of",
        "apb:valid=go_on": "APB has no 'valid'",
        "valid=go_on,ready=rooom": r"Nearest: top\.b\.room",
        "valid=go_on,ready=word": "not a one-bit signal",
        "valid=go_on,ready=room,sink=c": "no instances named 'c'",
        "go_on": "Cannot read",
    }.items():
        with pytest.raises(TraceError, match=message):
            profiled(tmp_path, signals, buses=[text])


def test_a_hang_names_who_waits_on_whom_and_since_when(tmp_path):
    stuck = "1" * 60, "111"
    signals = port("src.out", "1" * 60, "11111") | port("mid.in", "1" * 60, "11111")
    signals |= port("mid.out", *stuck) | port("join.in_a", *stuck)
    signals |= port("join.in_b", "111", "1" * 60) | port("keys.out", "111", "1" * 60)
    profile = profiled(tmp_path, signals)
    assert [(each.waiter, each.waits_on, each.waits_for, each.cycle) for each in profile.findings.waits] == [
        ("top.src", "top.mid", "room", 6),
        ("top.mid", "top.join", "room", 4),
        ("top.join", "top.keys", "data", 4),
    ]
    assert profile.bottleneck == "top.keys"
    assert "top.join waits on top.keys for data since cycle 4" in profile.answer


def test_a_deadlock_is_a_circle_and_a_stall_at_the_end_is_no_hang(tmp_path):
    def ring(cycles):
        there, back = ("1" * cycles, "11"), ("." + "1" * (cycles - 1), ".11")
        return port("a.out", *there) | port("b.in", *there) | port("b.out", *back) | port("a.in", *back)

    assert "They wait on each other in a circle" in profiled(tmp_path, ring(40)).answer
    assert not profiled(tmp_path, ring(12)).findings.waits


def test_ports_that_nothing_drives_are_no_bus_and_no_hang(tmp_path):
    trace = write_vcd(tmp_path / "t.vcd", {"top.n:6": list(range(40))})
    unused = "$var wire 1 ? wr_en $end $var wire 1 @ full $end\n$enddefinitions"
    trace.write_text(trace.read_text().replace("$enddefinitions", unused).replace("#0\n", "#0\nz?\nx@\n"))
    assert profile_trace(trace).buses == []


WORDS = f"""{READS} {WRITES} rlast wlast arid:2 rid:2 tvalid tready tlast tdata:70 htrans:2 hready hsel
    psel penable pready cyc stb ack stall valid ready credit data:8 wr_en full rd_en empty
    ap_start ap_done ap_ready req state:2 rst rst_n slow_clk"""


@pytest.mark.parametrize("seed", range(int(os.environ.get("WAVESCOPE_BUS_SEEDS", "25"))))
def test_any_traffic_gives_a_profile_whose_cycles_add_up(tmp_path, seed):
    rng = random.Random(seed)
    cycles, signals = rng.choice([1, 2, 9, 120]), {}
    for word in WORDS.split():
        shares = rng.choice([(1, 1, 0), (9, 1, 0), (1, 9, 0), (5, 5, 1), (1, 0, 0), (0, 1, 0)])
        values = rng.choices([0, rng.choice([1, 3]) if ":" in word else 1, "x"], shares, k=cycles)
        values[rng.randrange(2 * cycles) :] = values[-1:] * cycles
        views = ("", "a.m_", "b.s_", "b.m_", "b.fifo.", "c.in_")
        signals |= {view + word: values[:cycles] for view in views if rng.random() < 0.7}
    options = rng.choice([{}, {}, {"clock": "none"}, {"start": 20 * (cycles // 2)}, {"reset": "none"}])
    profile = profiled(tmp_path, signals, **options)
    assert profile.answer
    assert tabulate(profile)
    for bus in (bus for bus in profile.buses if not bus.protocol.startswith("AXI4")):
        kinds = bus.transfer_cycles, bus.stall_cycles, bus.starved_cycles, bus.idle_cycles
        assert sum(kinds) == bus.cycles, bus
