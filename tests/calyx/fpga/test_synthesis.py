import json
import subprocess
from dataclasses import astuple, replace

import pytest

from support.calyx import TRIPLE, compiler, design_of, harness_of, program
from support.fpga import DOT, DOT_IMAGE, flow, meter
from wavescope.calyx.fpga.critical_path import locate
from wavescope.calyx.fpga.devices import DEVICES, Area
from wavescope.calyx.fpga.routing import Hop
from wavescope.calyx.fpga.synthesis import HOST
from wavescope.calyx.fpga.top import TOP, top_verilog
from wavescope.calyx.language.design import load, read_sources
from wavescope.calyx.run.requests import sample_programs
from wavescope.calyx.toolchain.passes import OFF_BY_DEFAULT, Passes

# Yosys has models of all the ECP5's cells but its hard blocks. It uses the multiplier with no registers.
MULTIPLIER = """module MULT18X18D(input {inputs}, SIGNEDA, SIGNEDB, SOURCEA, SOURCEB, output {outputs});
  wire signed [18:0] a = {{SIGNEDA & A17, {a}}}, b = {{SIGNEDB & B17, {b}}};
  assign {{{outputs}}} = a * b;
endmodule"""
BENCH = """module bench;
  reg clk = 0, go = 0, reset = 1, write = 0; reg [1:0] select = 0; reg [2:0] address = 0; reg [7:0] data = 0;
  wire done; wire [7:0] rows, out;
  {top} top(.clk(clk), .pin_go(go), .pin_reset(reset), .pin_done(done), .host_select(select),
    .host_write(write), .host_address(address), .host_data(data),
    .host_read_0_read_data(rows), .host_read_1_read_data(out));
  task tick(input integer n); repeat (n) begin #1 clk = 1; #1 clk = 0; end endtask
  initial begin
    tick(4); reset = 0; tick(2); write = 1;
    {writes}
    write = 0; select = 0; go = 1; tick({cycles}); go = 0;
    repeat (2) begin tick(1); $display("%0d", done); end
    {reads}
  end
endmodule"""


@pytest.fixture(scope="module")
def dot():
    return meter().synthesised([(design_of(DOT), Passes())])[0]


def gates(netlist, folder):
    """The netlist as Verilog that needs no library."""
    bits = {port: ", ".join(f"{port}{bit}" for bit in reversed(range(18))) for port in "ABC"}
    outputs = ", ".join(f"P{bit}" for bit in reversed(range(36)))
    model = MULTIPLIER.format(inputs=", ".join(bits.values()), outputs=outputs, a=bits["A"], b=bits["B"])
    (folder / "multiplier.v").write_text(model)
    (folder / "netlist.json").write_text(json.dumps(netlist.document))
    script = (
        "read_json netlist.json; read_verilog -defer -D NO_INCLUDES +/ecp5/cells_sim.v; "
        "read_verilog multiplier.v; "
        f"hierarchy -check -top {TOP}; proc; flatten -wb; opt_clean -purge; write_verilog -noattr gates.v"
    )
    flow().yosys.run(["-q", "-p", script], folder)
    return folder / "gates.v"


def test_the_synthesised_netlist_leaves_the_same_memories_in_the_same_cycles(dot, tmp_path):
    expected = harness_of(DOT_IMAGE).run(design_of(DOT), Passes())
    assert expected.words["out"] == (3 * 11 + 5 * 2 + 7 * 9,)
    places = [("rows", 1, word // 3 + 2 * (word % 3)) for word in range(6)] + [("out", 2, 0)]
    words = [*DOT_IMAGE["rows"], *DOT_IMAGE["out"]]
    point = "select = {1}; address = {2};"
    writes = (f"{point.format(*at)} data = {word}; tick(1);" for at, word in zip(places, words, strict=True))
    reads = (f'{point.format(*at)} tick(3); $display("%0d", {at[0]});' for at in places)
    bench = BENCH.format(top=TOP, writes=" ".join(writes), cycles=expected.cycles, reads=" ".join(reads))
    (tmp_path / "bench.v").write_text(bench)
    sources = ["bench.v", gates(dot.netlist, tmp_path)]
    subprocess.run(["iverilog", "-g2012", "-s", "bench", *sources], cwd=tmp_path, check=True)
    printed = subprocess.check_output(["vvp", "a.out"], cwd=tmp_path, text=True).split()
    assert list(map(int, printed)) == [0, 1, *expected.words["rows"], *expected.words["out"]]


def test_the_cells_areas_add_up_to_the_designs_and_go_to_the_right_cells(dot):
    cells = dot.area_by_cell
    assert tuple(map(sum, zip(*map(astuple, cells.values()), strict=True))) == astuple(dot.area)
    assert {name for name, area in cells.items() if area.dsps} == {"mul"}  # and not the address of `rows`
    assert cells["add"].luts >= 8
    assert cells["sum"].flip_flops in (8, 9)  # with `done`, if anything reads it
    assert cells[HOST].flip_flops >= 8 + 16


def test_a_design_that_is_too_large_says_what_it_lacks_and_is_not_routed():
    small = replace(DEVICES["ecp5"], capacity=Area(10_000, 10_000, 0, 1))
    found = meter(small).measure(design_of(DOT), Passes())
    assert found.fault.startswith(
        "The design does not fit the Lattice ECP5 LFE5U-25F-6: it needs 1 DSPs, and"
    )
    assert (found.area.dsps, found.mhz) == (1, None)


def test_memories_that_cannot_fit_are_refused_before_synthesis():
    huge = design_of(program("@external big = seq_mem_d1(32, 1048576, 20);", "", ""))
    found = meter().measure(huge, Passes())
    assert "its memories hold 33,554,448 bits" in found.fault
    assert "ecp5-85k" in found.fault
    assert found.area is None


def test_verilog_that_yosys_refuses_is_a_fault_and_no_crash():
    extern = 'extern "own.sv" { comb primitive own(in: 8) -> (out: 8); }'
    text = program("o = own();", "o.in = a.out;", "invoke b(in = o.out)();", extern)
    verilog = "module own(input [7:0] in, output [7:0] out); absent a(in, out); endmodule"
    found = meter().measure(design_of(text, **{"own.sv": verilog}), Passes())
    assert found.fault.startswith("Yosys refused the design: ")
    assert "absent" in found.fault


def test_one_program_gives_one_verilog_though_the_compiler_shuffles_ref_ports():
    design = load(read_sources(sample_programs()["pipeline"]), compiler().library)
    # A pass that is off anyway is switched off, so that the compiler runs anew each time.
    builds = [Passes(disable=(name,)) for name in OFF_BY_DEFAULT]
    assert len({top_verilog(compiler(), design, passes) for passes in builds}) == 1


def test_a_path_is_told_in_cells_groups_and_lines():
    hops = [Hop("fsm", 0, 0.5), Hop("mul", 1, 0.5), Hop("add", 1, 2), Hop("sum", 0.1, 0), Hop(HOST, 1, 0)]
    control, _, add, total, host = locate(design_of(DOT), hops, {})
    assert (control.type, host.type) == ("control", "port")
    assert (add.type, add.groups, add.file, add.line) == ("std_add", "gather (line 13)", "p.futil", 13)
    assert total.source.startswith("group gather {")
    assert locate(design_of(DOT), [Hop("mul", 0, 9)], {})[0].groups == "invoke mul (line 19)"


def test_a_cell_that_the_compiler_shared_names_the_group_that_is_on_the_path():
    shared = {("main", "next"): "add"}
    for start, group in (("i", "step"), ("a", "gather")):
        steps = locate(design_of(TRIPLE), [Hop(start, 0, 0.5), Hop("add", 1, 2)], shared)
        assert steps[1].groups == f"{group} (line 4)"
