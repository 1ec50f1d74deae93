"""Against counters in test benches, other people's bus models, and busperf."""

import json
import random
import statistics
from collections import Counter

import pytest

from support.pipelines import build, random_pipeline, simulate
from support.traces import DATA
from wavescope.cycles.profiler import profile_trace


def check_pipeline(rng, design, command, folder):
    slow, later = rng.sample(design.paced[1:], 2)
    pace = rng.randint(2, 8)
    others = {name: rng.randint(1, pace - 1) for name in design.paced}
    moving = {name: rng.randint(1, 2) for name in design.paced} | {
        slow: 6,
        f"then_{slow}": 1,
        f"then_{later}": 5,
    }
    for paces, bottlenecks in (
        (others | {slow: pace}, [f"bench.{slow}"]),
        (others | {"u0": pace}, [None]),
        (moving, [f"bench.{slow}", f"bench.{later}"]),
    ):
        links = [line[1:] for line in simulate(command, folder, **paces) if line[0] == "link"]
        profile = profile_trace(folder / "trace.vcd")
        assert {
            bus.name.removeprefix("TOP."): (
                bus.transfers,
                bus.stall_cycles,
                *(end.rpartition(".")[2] for end in (bus.source, bus.sink)),
            )
            for bus in profile.buses
        } == {f"bench.l{n}": (int(moved), int(held), *design.links[int(n)]) for n, moved, held in links}
        phases = profile.findings.phases
        assert [each.bottleneck and each.bottleneck.removeprefix("TOP.") for each in phases] == bottlenecks
        assert profile.bottleneck in [each.bottleneck for each in phases]
        assert abs(phases[-1].start_cycle - 1004) < 150 or len(phases) == 1
        assert not profile.findings.violations


@pytest.mark.parametrize(("simulator", "seed"), [*(("icarus", seed) for seed in range(6)), ("verilator", 7)])
def test_a_planted_slow_stage_is_named_and_the_counts_are_the_benchs(tmp_path, simulator, seed):
    rng = random.Random(seed)
    design = random_pipeline(rng, forks=seed % 3)
    (tmp_path / "bench.v").write_text(design.verilog())
    command = build(simulator, tmp_path / "bench.v", tmp_path)
    for _ in range(4 if simulator == "verilator" else 1):
        check_pipeline(rng, design, command, tmp_path)


def spread(values):
    return len(values), min(values), statistics.median(values), max(values)


def latencies(profile, bus):
    found = (each for each in profile.findings.latencies if each.bus == bus)
    return {each.kind: (each.count, each.min, each.median, each.max) for each in found}


def test_axi_out_of_order_is_as_the_bench_counts_it_from_vcd_and_fst(tmp_path):
    command = build("icarus", DATA / "axi_traffic.v", tmp_path)
    printed = simulate(command, tmp_path)
    profile = profile_trace(tmp_path / "trace.vcd")
    [bus] = profile.buses
    events = Counter(line[0] for line in printed)
    assert (bus.protocol, bus.source, bus.sink) == ("AXI4", "bench.cpu", "bench.ram")
    assert (bus.transfers, bus.stall_cycles, bus.violations) == (events["beat"], events["stall"], 0)
    waits = {kind: [int(line[1]) for line in printed if line[0] == kind] for kind in ("read", "write")}
    assert latencies(profile, "bench") == {kind: spread(values) for kind, values in waits.items()}
    simulate(command, tmp_path, "-fst")
    again = profile_trace(tmp_path / "trace.vcd")
    assert (again.findings, again.signals) == (profile.findings, profile.signals)


def test_indexed_bits_are_the_same_channels_in_a_vcd_and_an_fst(tmp_path):
    (tmp_path / "bench.v").write_text(r"""module bench;
        reg clk = 0; reg [3:0] n = 0; always #5 clk = ~clk; always @(posedge clk) n <= n + 1;
        wire \valid[0] = n[0], \valid[1] = n[1], \ready[0] = n[2], \ready[1] = 1; wire [3:0] \word[0] = n;
        initial begin $dumpfile("trace.vcd"); $dumpvars; #162 $finish; end endmodule""")
    command = build("icarus", tmp_path / "bench.v", tmp_path)
    profiles = [
        simulate(command, tmp_path, flag) and profile_trace(tmp_path / "trace.vcd")
        for flag in ("-vcd", "-fst")
    ]
    text, binary = ((each.findings, each.signals, each.folded()) for each in profiles)
    assert text == binary
    assert sorted(bus.transfers for bus in profiles[1].buses) == [4, 8]


def test_cocotbs_bus_models_agree():
    """scripts/cocotb_traces.py made the trace, and the counts from the models and their monitors."""
    profile, counts = profile_trace(DATA / "cocotb.fst"), json.loads((DATA / "cocotb.json").read_text())
    protocols = ["AXI4", "AXI4-Lite", "AXI-Stream", "AHB", "APB", "Wishbone", "Wishbone"]
    assert {bus.name: (bus.protocol, bus.transfers, bus.violations) for bus in profile.buses} == {
        f"top.{name}": (protocol, theirs["transfers"], 0)
        for protocol, (name, theirs) in zip(protocols, counts.items(), strict=True)
    }
    for name in ("axi", "axil"):
        assert latencies(profile, f"top.{name}") == {
            kind: spread(counts[name][kind]) for kind in ("read", "write")
        }
    for name in ("ahb", "apb", "wb", "wbp"):
        ours = {f"{kind}s": each[0] for kind, each in latencies(profile, f"top.{name}").items()}
        assert ours.items() <= counts[name].items()
    bursts = {bar.value: bar.count for bar in profile.findings.histograms if bar.subject == "top.axis"}
    assert bursts == Counter(counts["axis"]["bursts"])


# What busperf 0.1.0 prints for each: busy, backpressure, no data and free. On a credit bus it calls having no
# credit "no transaction", and having one unused "free".
@pytest.mark.parametrize(
    ("name", "theirs"),
    [
        ("test", [(9, 5, 3, 3)]),
        ("dump", [(0, 0, 15, 0)] * 2),
        ("ahb", [(9, 5, 1, 5)]),
        ("apb", [(11, 5, 0, 4)]),
        ("credit_valid", [(14, 3, 3, 0)]),
    ],
)
def test_busperf_agrees_on_its_own_traces(shared, name, theirs):
    buses = profile_trace(shared / "bus-traces" / f"{name}.vcd").buses
    assert [(b.transfer_cycles, b.stall_cycles, b.starved_cycles, b.idle_cycles) for b in buses] == theirs
