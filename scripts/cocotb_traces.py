"""Make tests/cycles/data/cocotb.fst: traffic from other people's bus models, with their own counts beside it.

    pip install cocotb cocotbext-axi cocotbext-ahb cocotbext-apb cocotbext-wishbone
    python scripts/cocotb_traces.py

It needs Icarus Verilog. The design is only wires: the models drive both ends of each bus.
"""

import json
import random
import shutil
import tempfile
from collections import defaultdict
from pathlib import Path

import cocotb
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles
from cocotb.utils import get_sim_time
from cocotb_tools.runner import get_runner
from cocotbext import ahb, apb, axi
from cocotbext.axi import axi_channels, axil_channels
from cocotbext.wishbone.driver import WBOp, WishboneMaster
from cocotbext.wishbone.monitor import WishboneSlave

DATA = Path(__file__).resolve().parents[1] / "tests" / "cycles" / "data"
PERIOD_NS = 10
_LITE = (
    "awaddr:12 awvalid awready wdata:32 wstrb:4 wvalid wready bresp:2 bvalid bready araddr:12 arvalid arready"
)
_LITE += " rdata:32 rresp:2 rvalid rready"
_BURSTS = "awid:2 awlen:8 awsize:3 awburst:2 wlast bid:2 arid:2 arlen:8 arsize:3 arburst:2 rid:2 rlast"
WIRES = {
    "axi": f"{_LITE} {_BURSTS}",
    "axil": _LITE,
    "axis": "tdata:64 tkeep:8 tvalid tready tlast",
    "ahb": "haddr:32 hsize:3 htrans:2 hwdata:32 hrdata:32 hwrite hready hresp",
    "apb": "psel penable pwrite paddr:12 pwdata:32 pready prdata:32 pstrb:4 pprot:3 pslverr",
    "wb": "cyc stb we adr:12 datwr:32 datrd:32 ack",
    "wbp": "cyc stb we adr:12 datwr:32 datrd:32 ack stall",
}
rng = random.Random(1)


def chances(share):
    while True:
        yield rng.random() < share


def watch(dut, monitor, bus):
    """The cycle and the fields of each transfer that the library's own monitor sees."""
    seen, watcher = [], monitor(bus, dut.clk, dut.rst_n, False)

    async def collect():
        while True:
            beat = await watcher.recv()
            seen.append((int(get_sim_time("ns")) // PERIOD_NS, beat))

    cocotb.start_soon(collect())
    return seen


def latencies(requests, responses, ask, answer):
    asked = defaultdict(list)
    for cycle, beat in requests:
        asked[int(getattr(beat, f"{ask}id", 0))].append(cycle)
    lasts = [(cycle, beat) for cycle, beat in responses if int(getattr(beat, f"{answer}last", 1))]
    return [cycle - asked[int(getattr(beat, f"{answer}id", 0))].pop(0) for cycle, beat in lasts]


async def memory_traffic(dut, prefix, kind, channels):
    bus = getattr(axi, f"{kind}Bus").from_prefix(dut, prefix)
    manager = getattr(axi, f"{kind}Master")(bus, dut.clk, dut.rst_n, False)
    ram = getattr(axi, f"{kind}Ram")(bus, dut.clk, dut.rst_n, False, size=4096)
    seen = {}
    for name, side in {"ar": "read", "r": "read", "aw": "write", "w": "write", "b": "write"}.items():
        for end in (manager, ram):
            getattr(getattr(end, f"{side}_if"), f"{name}_channel").set_pause_generator(chances(0.3))
        monitor = getattr(channels, f"{kind}{name.upper()}Monitor")
        seen[name] = watch(dut, monitor, getattr(getattr(bus, side), name))
    await ClockCycles(dut.clk, 8)
    jobs = [manager.write(64 * n, rng.randbytes(rng.randint(1, 32))) for n in range(25)]
    jobs += [manager.read(64 * n, rng.randint(1, 32)) for n in range(30)]
    for job in [cocotb.start_soon(job) for job in jobs]:
        await job
    await ClockCycles(dut.clk, 2)
    return {
        "transfers": len(seen["r"]) + len(seen["w"]),
        "read": latencies(seen["ar"], seen["r"], "ar", "r"),
        "write": latencies(seen["aw"], seen["b"], "aw", "b"),
    }


async def stream_traffic(dut):
    bus = axi.AxiStreamBus.from_prefix(dut, "axis")
    source, sink = (end(bus, dut.clk, dut.rst_n, False) for end in (axi.AxiStreamSource, axi.AxiStreamSink))
    source.set_pause_generator(chances(0.2))
    sink.set_pause_generator(chances(0.4))
    await ClockCycles(dut.clk, 8)
    for _ in range(30):
        await source.send(rng.randbytes(rng.randint(1, 60)))
    bursts = [-(-len((await sink.recv()).tdata) // 8) for _ in range(30)]
    return {"transfers": sum(bursts), "bursts": bursts}


async def ahb_traffic(dut):
    bus = ahb.AHBBus.from_prefix(dut, "ahb")
    ahb.AHBLiteSlaveRAM(bus, dut.clk, dut.rst_n, bp=chances(0.6))
    manager = ahb.AHBLiteMaster(bus, dut.clk, dut.rst_n, def_val=0)
    await ClockCycles(dut.clk, 8)
    writes = await manager.write([4 * n for n in range(20)], list(range(20)), pip=True)
    reads = await manager.read([4 * n for n in range(15)], pip=False)
    return {"transfers": len(writes) + len(reads), "reads": len(reads), "writes": len(writes)}


async def apb_traffic(dut):
    bus = apb.ApbBus.from_prefix(dut, "apb")
    apb.ApbRam(bus, dut.clk, size=4096).enable_backpressure(1)
    manager = apb.ApbMaster(bus, dut.clk)
    await ClockCycles(dut.clk, 8)
    for n in range(12):
        await manager.write(4 * n, n)
    for n in range(9):
        await manager.read(4 * n)
    return {"transfers": 21, "reads": 9, "writes": 12}


async def wishbone_traffic(dut, prefix):
    manager = WishboneMaster(dut, prefix, dut.clk)
    WishboneSlave(dut, prefix, dut.clk, waitreplygen=iter(lambda: rng.randint(0, 3), None))
    await ClockCycles(dut.clk, 8)
    done = []
    for _ in range(6):
        done += await manager.send_cycle([WBOp(4, 7), WBOp(8), WBOp(12)])
    return {"transfers": len(done), "reads": 12, "writes": 6}


@cocotb.test()
async def traffic(dut):
    dut.rst_n.value = 0
    cocotb.start_soon(Clock(dut.clk, PERIOD_NS, "ns").start())
    await ClockCycles(dut.clk, 1)
    jobs = {
        "axi": memory_traffic(dut, "axi", "Axi", axi_channels),
        "axil": memory_traffic(dut, "axil", "AxiLite", axil_channels),
        "axis": stream_traffic(dut),
        "ahb": ahb_traffic(dut),
        "apb": apb_traffic(dut),
        "wb": wishbone_traffic(dut, "wb"),
        "wbp": wishbone_traffic(dut, "wbp"),
    }
    running = {name: cocotb.start_soon(job) for name, job in jobs.items()}
    await ClockCycles(dut.clk, 4)
    dut.rst_n.value = 1
    counts = {name: await job for name, job in running.items()}
    await ClockCycles(dut.clk, 4)
    (DATA / "cocotb.json").write_text(json.dumps(counts) + "\n")


def main():
    wires = (
        wire.partition(":")
        for prefix, text in WIRES.items()
        for wire in f"{prefix}_{text}".replace(" ", f" {prefix}_").split()
    )
    ports = ", ".join(f"input [{int(width or 1) - 1}:0] {name}" for name, _, width in wires)
    dump = 'initial begin $dumpfile("trace.fst"); $dumpvars(0, top); end'
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "top.v")
        source.write_text(f"module top (input clk, input rst_n, {ports}); {dump} endmodule\n")
        runner = get_runner("icarus")
        runner.build(sources=[source], hdl_toplevel="top", build_dir=folder, timescale=("1ns", "1ps"))
        runner.test(Path(__file__).stem, "top", build_dir=folder, waves=True)
        shutil.copy(Path(folder, "trace.fst"), DATA / "cocotb.fst")


if __name__ == "__main__":
    main()
