// A random AXI4 manager and a memory that answers out of order. The bench counts what the profile must find.
`timescale 1ns / 1ps

module noise #(parameter SEED = 1) (input clk, output reg [31:0] bits);
  wire [31:0] a = bits ^ (bits << 13);
  wire [31:0] b = a ^ (a >> 17);
  initial bits = SEED * 32'h9e3779b1 + 1;
  always @(posedge clk) bits <= b ^ (b << 5);
endmodule

module manager (
    input clk, input rst_n, input [31:0] dice,
    output reg m_axi_arvalid, input m_axi_arready, output reg [1:0] m_axi_arid,
    output reg [31:0] m_axi_araddr, output reg [7:0] m_axi_arlen,
    input m_axi_rvalid, output reg m_axi_rready, input [1:0] m_axi_rid, input [63:0] m_axi_rdata,
    input m_axi_rlast, input [1:0] m_axi_rresp,
    output reg m_axi_awvalid, input m_axi_awready, output reg [1:0] m_axi_awid,
    output reg [31:0] m_axi_awaddr, output reg [7:0] m_axi_awlen,
    output reg m_axi_wvalid, input m_axi_wready, output reg [63:0] m_axi_wdata, output m_axi_wlast,
    input m_axi_bvalid, output reg m_axi_bready, input [1:0] m_axi_bid, input [1:0] m_axi_bresp
);
  reg [7:0] beats;
  assign m_axi_wlast = beats == 1;
  always @(posedge clk)
    if (!rst_n) {m_axi_arvalid, m_axi_awvalid, m_axi_wvalid, m_axi_rready, m_axi_bready, beats} <= 0;
    else begin
      m_axi_rready <= dice[2:0] != 0;
      m_axi_bready <= dice[4:3] != 0;
      if (!m_axi_arvalid || m_axi_arready) begin
        m_axi_arvalid <= dice[6:5] == 0;
        if (dice[6:5] == 0) {m_axi_arid, m_axi_araddr, m_axi_arlen} <= {dice[8:7], dice << 3, 5'd0, dice[11:9]};
      end
      if (m_axi_awready) m_axi_awvalid <= 0;
      if (beats == 0 && !m_axi_awvalid && dice[12]) begin
        {m_axi_awvalid, m_axi_awid, m_axi_awaddr, m_axi_awlen} <= {1'b1, dice[14:13], dice << 3, 5'd0, dice[17:15]};
        beats <= {5'd0, dice[17:15]} + 8'd1;
      end
      if (m_axi_wvalid && m_axi_wready) beats <= beats - 1;
      if (!m_axi_wvalid || m_axi_wready) begin
        m_axi_wvalid <= beats > {7'd0, m_axi_wvalid} && dice[20:18] != 0;
        if (beats != 0) m_axi_wdata <= {dice, ~dice};
      end
    end
endmodule

module memory (
    input clk, input rst_n, input [31:0] dice,
    input s_axi_arvalid, output s_axi_arready, input [1:0] s_axi_arid,
    input [31:0] s_axi_araddr, input [7:0] s_axi_arlen,
    output reg s_axi_rvalid, input s_axi_rready, output reg [1:0] s_axi_rid, output reg [63:0] s_axi_rdata,
    output s_axi_rlast, output [1:0] s_axi_rresp,
    input s_axi_awvalid, output s_axi_awready, input [1:0] s_axi_awid,
    input [31:0] s_axi_awaddr, input [7:0] s_axi_awlen,
    input s_axi_wvalid, output s_axi_wready, input [63:0] s_axi_wdata, input s_axi_wlast,
    output reg s_axi_bvalid, input s_axi_bready, output reg [1:0] s_axi_bid, output [1:0] s_axi_bresp
);
  reg [3:0] reading, written;
  reg [31:0] lengths;
  reg [7:0] left;
  reg [1:0] writer;
  reg writing;
  assign {s_axi_rresp, s_axi_bresp} = 0;
  assign s_axi_arready = !reading[s_axi_arid];
  assign s_axi_rlast = left == 0;
  assign s_axi_awready = !writing && !written[s_axi_awid];
  assign s_axi_wready = writing && dice[23:21] != 0;
  always @(posedge clk)
    if (!rst_n) {reading, written, writing, left, s_axi_rvalid, s_axi_bvalid} <= 0;
    else begin
      if (s_axi_arvalid && s_axi_arready) {reading[s_axi_arid], lengths[8*s_axi_arid+:8]} <= {1'b1, s_axi_arlen};
      if (!s_axi_rvalid && reading[dice[25:24]])
        {s_axi_rvalid, s_axi_rid, left} <= {1'b1, dice[25:24], lengths[8*dice[25:24]+:8]};
      if (!s_axi_rvalid && reading[dice[25:24]] || s_axi_rvalid && s_axi_rready) s_axi_rdata <= {~dice, dice};
      if (s_axi_rvalid && s_axi_rready)
        if (s_axi_rlast) {s_axi_rvalid, reading[s_axi_rid]} <= 0;
        else left <= left - 1;
      if (s_axi_awvalid && s_axi_awready) {writing, writer} <= {1'b1, s_axi_awid};
      if (s_axi_wvalid && s_axi_wready && s_axi_wlast) {writing, written[writer]} <= 2'b01;
      if (!s_axi_bvalid && written[dice[27:26]] && dice[28]) {s_axi_bvalid, s_axi_bid} <= {1'b1, dice[27:26]};
      if (s_axi_bvalid && s_axi_bready) {s_axi_bvalid, written[s_axi_bid]} <= 0;
    end
endmodule

module bench #(parameter SEED = 1);
  reg clk = 0, rst_n = 0;
  wire arvalid, arready, rvalid, rready, rlast, awvalid, awready, wvalid, wready, wlast, bvalid, bready;
  wire [1:0] arid, rid, awid, bid, rresp, bresp;
  wire [7:0] arlen, awlen;
  wire [31:0] araddr, awaddr;
  wire [63:0] rdata, wdata;
  // verilator tracing_off
  wire [31:0] dice;
  noise #(SEED) random (clk, dice);
  integer cycle = 0, cycles, log, read_at[0:3], written_at[0:3];
  // verilator tracing_on
  manager cpu (clk, rst_n, dice, arvalid, arready, arid, araddr, arlen, rvalid, rready, rid, rdata, rlast, rresp,
      awvalid, awready, awid, awaddr, awlen, wvalid, wready, wdata, wlast, bvalid, bready, bid, bresp);
  memory ram (clk, rst_n, dice, arvalid, arready, arid, araddr, arlen, rvalid, rready, rid, rdata, rlast, rresp,
      awvalid, awready, awid, awaddr, awlen, wvalid, wready, wdata, wlast, bvalid, bready, bid, bresp);
  always #5 clk = ~clk;

  always @(posedge clk) begin
    cycle <= cycle + 1;
    rst_n <= cycle >= 3;
    if (rst_n && log != 0) begin
      if (arvalid && arready) read_at[arid] <= cycle;
      if (awvalid && awready) written_at[awid] <= cycle;
      if (rvalid && rready && rlast) $display("read %0d", cycle - read_at[rid]);
      if (bvalid && bready) $display("write %0d", cycle - written_at[bid]);
      if (rvalid && rready) $display("beat 1");
      if (wvalid && wready) $display("beat 1");
      if (arvalid && !arready || rvalid && !rready || awvalid && !awready || wvalid && !wready || bvalid && !bready)
        $display("stall 1");
    end
  end
  always @(negedge clk) if (cycle == cycles) $finish;

  initial begin
    log = $value$plusargs("cycles=%d", cycles) ? 0 : 1;
    if (log != 0) cycles = 2000;
    $dumpfile("trace.vcd");
    $dumpvars(0, bench);
  end
endmodule
