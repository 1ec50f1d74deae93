"""Random pipelines in Verilog, with forks and joins. The bench counts each link's transfers and stalls.

Each stage's cycles an item are read from the command line, so that one build serves many runs.
"""

import re
import subprocess
from dataclasses import dataclass, field

# How a stage names its input's valid, ready and data, and then its output's.
STYLES = [
    "in_valid in_ready in_data out_valid out_ready out_data",
    "s_axis_tvalid s_axis_tready s_axis_tdata m_axis_tvalid m_axis_tready m_axis_tdata",
    "valid_i ready_o data_i valid_o ready_i data_o",
    "a_valid a_ready a_data b_valid b_ready b_data",
    "io_enq_valid io_enq_ready io_enq_bits io_deq_valid io_deq_ready io_deq_bits",
    "valid_in ready_out data_in valid_out ready_in data_out",
]
_TIMER = "reg [7:0] left; always @(posedge clk) left <= rst ? 0 : @iv && @ir ? pace - 1 : left - (left != 0);"
_HOLD = "reg full; reg [15:0] word; assign @od = word; always @(posedge clk) if (@iv && @ir) word <= @id + 1;"
_FULL = "always @(posedge clk) full <= !rst && (@iv && @ir || full && !(@ov && @or));"
KINDS = {
    "late": f"{_TIMER} {_HOLD} {_FULL} assign @ov = full && left == 0; assign @ir = !full || @ov && @or;",
    "early": f"{_TIMER} {_HOLD} {_FULL} assign @ov = full; assign @ir = left == 0 && (!full || @or);",
    "fifo": f"""{_TIMER} reg [15:0] slots[0:3]; reg [2:0] head, tail;
        assign @ir = left == 0 && (head ^ tail) != 4; assign @ov = head != tail;
        assign @od = slots[head[1:0]];
        always @(posedge clk) if (rst) {{head, tail}} <= 0; else begin
          if (@iv && @ir) begin slots[tail[1:0]] <= @id; tail <= tail + 1; end
          if (@ov && @or) head <= head + 1; end""",
}
_PARTS = """`timescale 1ns / 1ps
module first (input clk, rst, input [7:0] pace,
    output out_valid, input out_ready, output reg [15:0] out_data);
  reg [7:0] left; assign out_valid = left == 0;
  always @(posedge clk) if (rst) {left, out_data} <= 0;
    else if (out_valid && out_ready) {left, out_data} <= {pace - 8'd1, out_data + 16'd3};
    else left <= left - (left != 0);
endmodule
module last (input clk, rst, input [7:0] pace, input in_valid, output in_ready, input [15:0] in_data);
  reg [7:0] left; assign in_ready = left == 0;
  always @(posedge clk) left <= rst ? 0 : in_valid && in_ready ? pace - 1 : left - (left != 0);
endmodule
module split (input clk, rst, input in_valid, output in_ready, input [15:0] in_data,
    output reg out0_valid, input out0_ready, output reg [15:0] out0_data,
    output reg out1_valid, input out1_ready, output reg [15:0] out1_data);
  assign in_ready = (!out0_valid || out0_ready) && (!out1_valid || out1_ready);
  always @(posedge clk) if (rst) {out0_valid, out1_valid} <= 0;
    else if (in_ready)
      {out0_valid, out1_valid, out0_data, out1_data} <= {in_valid, in_valid, in_data, ~in_data};
    else {out0_valid, out1_valid} <= {out0_valid && !out0_ready, out1_valid && !out1_ready};
endmodule
module meet (input clk, rst, input in0_valid, output in0_ready, input [15:0] in0_data,
    input in1_valid, output in1_ready, input [15:0] in1_data,
    output reg out_valid, input out_ready, output reg [15:0] out_data);
  wire room = !out_valid || out_ready;
  assign in0_ready = room && in1_valid; assign in1_ready = room && in0_valid;
  always @(posedge clk) if (rst) out_valid <= 0;
    else if (room) {out_valid, out_data} <= {in0_valid && in1_valid, in0_data - in1_data};
endmodule
"""


@dataclass
class Pipeline:
    """`links` are the source and the sink of `l0`, `l1` and so on. `paced` instances can be slowed."""

    links: list = field(default_factory=list)
    paced: list = field(default_factory=list)
    modules: list = field(default_factory=list)
    body: list = field(default_factory=list)

    def place(self, module, inputs, outputs, *, paced=True):
        name = f"u{len(self.body)}"
        made = list(range(len(self.links), len(self.links) + outputs))
        self.links += [[name, None] for _ in made]
        for link in inputs:
            self.links[link][1] = name
        self.paced += [name] * paced
        wires = [f"l{link}_{part}" for link in (*inputs, *made) for part in ("valid", "ready", "data")]
        self.body.append(f"{module} {name} (clk, rst, {', '.join([f'pace_{name}'] * paced + wires)});")
        return made

    def stages(self, rng, link, count, kinds=tuple(KINDS)):
        for _ in range(count):
            names = dict(zip(("iv", "ir", "id", "ov", "or", "od"), rng.choice(STYLES).split(), strict=True))
            ports = "input @iv, output @ir, input [15:0] @id, output @ov, input @or, output [15:0] @od"
            module = f"stage{len(self.modules)}"
            text = f"module {module} (input clk, rst, input [7:0] pace, {ports}); {KINDS[rng.choice(kinds)]}"
            self.modules.append(
                re.sub(r"@(\w\w)", lambda role, names=names: names[role[1]], text) + " endmodule"
            )
            [link] = self.place(module, [link], 1)
        return link

    def verilog(self):
        lines = [_PARTS, *self.modules, "module bench; reg clk = 0, rst = 1; always #5 clk = ~clk;"]
        ends = []
        for n in range(len(self.links)):
            lines += [
                f"wire l{n}_valid, l{n}_ready; wire [15:0] l{n}_data; integer moved{n} = 0, held{n} = 0;",
                f"always @(posedge clk) if (!rst && l{n}_valid)",
                f"  if (l{n}_ready) moved{n} <= moved{n} + 1; else held{n} <= held{n} + 1;",
            ]
            ends.append(f'$display("link {n} %0d %0d", moved{n}, held{n});')
        changes = []
        for name in self.paced:
            lines.append(
                f'reg [7:0] pace_{name}; initial if (!$value$plusargs("{name}=%d", pace_{name})) $stop;'
            )
            changes.append(f'if ($value$plusargs("then_{name}=%d", pace_{name})) $display("changed");')
        start = 'initial begin $dumpfile("trace.vcd"); $dumpvars(0, bench); #40 rst = 0; #10000'
        return "\n".join([*lines, *self.body, start, *changes, "#10002", *ends, "$finish; end endmodule\n"])


def random_pipeline(rng, *, forks):
    design = Pipeline()
    [link] = design.place("first", [], 1)
    link = design.stages(rng, link, rng.randint(1, 3))
    for _ in range(forks):
        # With a FIFO at its end, a branch's latency cannot limit the rate, so the slowest stage does.
        branches = [
            design.stages(rng, each, rng.randint(0, 2))
            for each in design.place("split", [link], 2, paced=False)
        ]
        [link] = design.place(
            "meet", [design.stages(rng, each, 1, ["fifo"]) for each in branches], 1, paced=False
        )
        link = design.stages(rng, link, rng.randint(0, 2))
    design.place("last", [link], 0)
    return design


def build(simulator, source, folder, top="bench"):
    """The command that runs the simulation."""
    if simulator == "icarus":
        subprocess.run(["iverilog", "-g2012", "-o", folder / "bench.vvp", source], check=True)
        return ["vvp", "-n", folder / "bench.vvp"]
    quick = ["-MAKEFLAGS", "OPT_FAST=-O0 OPT_GLOBAL=-O0", "-Wno-fatal", "--top-module", top]
    subprocess.run(
        ["verilator", "--binary", "--trace", *quick, source], cwd=folder, check=True, capture_output=True
    )
    return [folder / "obj_dir" / f"V{top}"]


def simulate(command, folder, *flags, **settings):
    """What it prints, as the words of each line. The trace is `trace.vcd` in the folder."""
    flags = [*flags, *(f"+{name}={value}" for name, value in settings.items())]
    printed = subprocess.run(
        [*command, *flags], cwd=folder, check=True, capture_output=True, text=True
    ).stdout
    return [line.split() for line in printed.splitlines() if line.strip()]
