// A packet engine. A DMA reads memory over AXI; each word is enciphered and checksummed side by side, joined,
// and queued for a port. Half way through, the cipher gets a shorter key and the port drops to a lower rate.
`timescale 1ns / 1ps

module memory (
    input clk, input rst_n,
    input s_axi_arvalid, output s_axi_arready, input [1:0] s_axi_arid, input [15:0] s_axi_araddr,
    input [7:0] s_axi_arlen,
    output reg s_axi_rvalid, input s_axi_rready, output reg [1:0] s_axi_rid, output [31:0] s_axi_rdata,
    output s_axi_rlast
);
  // Each id has a bank. A bank that must open another row takes longer, so answers overtake each other.
  reg [3:0] pending;
  reg [31:0] delays, lengths;
  reg [7:0] left;
  reg [31:0] word;
  integer bank;
  assign s_axi_arready = !pending[s_axi_arid];
  assign s_axi_rlast = left == 0;
  assign s_axi_rdata = word * 32'h9e3779b1;
  always @(posedge clk)
    if (!rst_n) {pending, s_axi_rvalid, left, word, delays} <= 0;
    else begin
      for (bank = 0; bank < 4; bank = bank + 1)
        if (delays[8*bank+:8] != 0) delays[8*bank+:8] <= delays[8*bank+:8] - 1;
        else if (pending[bank] && !s_axi_rvalid) {s_axi_rvalid, s_axi_rid, left} <= {1'b1, bank[1:0], lengths[8*bank+:8]};
      if (s_axi_arvalid && s_axi_arready) begin
        pending[s_axi_arid] <= 1;
        delays[8*s_axi_arid+:8] <= s_axi_araddr[9:8] == 0 ? 30 : 6;
        lengths[8*s_axi_arid+:8] <= s_axi_arlen;
      end
      if (s_axi_rvalid && s_axi_rready) begin
        word <= word + 1;
        if (s_axi_rlast) {s_axi_rvalid, pending[s_axi_rid]} <= 0;
        else left <= left - 1;
      end
    end
endmodule

module dma (
    input clk, input rst_n,
    output m_axi_arvalid, input m_axi_arready, output reg [1:0] m_axi_arid, output reg [15:0] m_axi_araddr,
    output [7:0] m_axi_arlen,
    input m_axi_rvalid, output m_axi_rready, input [1:0] m_axi_rid, input [31:0] m_axi_rdata, input m_axi_rlast,
    output reg m_axis_tvalid, input m_axis_tready, output reg [31:0] m_axis_tdata, output reg m_axis_tlast
);
  reg [2:0] open;
  assign m_axi_arvalid = rst_n && open < 3;
  assign m_axi_arlen = m_axi_araddr[7] ? 7 : 3;
  assign m_axi_rready = !m_axis_tvalid || m_axis_tready;
  always @(posedge clk)
    if (!rst_n) {open, m_axi_arid, m_axi_araddr, m_axis_tvalid} <= 0;
    else begin
      open <= open + (m_axi_arvalid && m_axi_arready) - (m_axi_rvalid && m_axi_rready && m_axi_rlast);
      if (m_axi_arvalid && m_axi_arready) {m_axi_arid, m_axi_araddr} <= {m_axi_arid + 2'd1, m_axi_araddr + 16'h1a0};
      if (m_axi_rready) {m_axis_tvalid, m_axis_tdata, m_axis_tlast} <= {m_axi_rvalid, m_axi_rdata, m_axi_rlast};
    end
endmodule

module fifo (
    input clk, input rst_n,
    input in_valid, output in_ready, input [31:0] in_data,
    output out_valid, input out_ready, output [31:0] out_data
);
  // verilator tracing_off
  reg [31:0] slots[0:7];
  // verilator tracing_on
  reg [3:0] head, tail;
  assign in_ready = (head ^ tail) != 4'b1000;
  assign out_valid = head != tail;
  assign out_data = slots[head[2:0]];
  always @(posedge clk)
    if (!rst_n) {head, tail} <= 0;
    else begin
      if (in_valid && in_ready) {slots[tail[2:0]], tail} <= {in_data, tail + 4'd1};
      if (out_valid && out_ready) head <= head + 1;
    end
endmodule

module splitter (
    input clk, input rst_n,
    input in_valid, output in_ready, input [31:0] in_data,
    output reg out_a_valid, input out_a_ready, output reg out_b_valid, input out_b_ready, output reg [31:0] word
);
  assign in_ready = (!out_a_valid || out_a_ready) && (!out_b_valid || out_b_ready);
  always @(posedge clk)
    if (!rst_n) {out_a_valid, out_b_valid} <= 0;
    else if (in_ready) {out_a_valid, out_b_valid, word} <= {in_valid, in_valid, in_data};
    else {out_a_valid, out_b_valid} <= {out_a_valid && !out_a_ready, out_b_valid && !out_b_ready};
endmodule

module cipher (
    input clk, input rst_n, input [2:0] rounds,
    input in_valid, output in_ready, input [31:0] in_data,
    output out_valid, input out_ready, output reg [31:0] out_data
);
  localparam [1:0] IDLE = 0, ROUND = 1, REKEY = 2, SEND = 3;
  reg [1:0] state;
  reg [2:0] left;
  assign in_ready = state == IDLE;
  assign out_valid = state == SEND;
  always @(posedge clk)
    if (!rst_n) state <= IDLE;
    else
      case (state)
        IDLE: if (in_valid) {out_data, left, state} <= {in_data, rounds, ROUND};
        ROUND: begin
          {out_data, left} <= {{out_data[26:0], out_data[31:27]} ^ 32'h5bd1e995, left - 3'd1};
          if (left == 1) state <= out_data[3:0] == 0 ? REKEY : SEND;
        end
        REKEY: state <= SEND;
        SEND: if (out_ready) state <= IDLE;
      endcase
endmodule

module checksum (
    input clk, input rst_n,
    input in_valid, output in_ready, input [31:0] in_data,
    output reg out_valid, input out_ready, output reg [31:0] out_data
);
  assign in_ready = !out_valid;
  always @(posedge clk)
    if (!rst_n) {out_valid, out_data} <= 0;
    else if (in_valid && in_ready) {out_valid, out_data} <= {1'b1, out_data + in_data};
    else if (out_ready) out_valid <= 0;
endmodule

module joiner (
    input clk, input rst_n,
    input in_a_valid, output in_a_ready, input [31:0] in_a_data,
    input in_b_valid, output in_b_ready, input [31:0] in_b_data,
    output reg out_valid, input out_ready, output reg [31:0] out_data
);
  wire room = !out_valid || out_ready;
  assign {in_a_ready, in_b_ready} = {room && in_b_valid, room && in_a_valid};
  always @(posedge clk)
    if (!rst_n) out_valid <= 0;
    else if (room) {out_valid, out_data} <= {in_a_valid && in_b_valid, in_a_data ^ in_b_data};
endmodule

module port (input clk, input rst_n, input [2:0] gap, input in_valid, output in_ready, input [31:0] in_data);
  reg [2:0] pause;
  assign in_ready = pause == 0;
  always @(posedge clk) pause <= !rst_n ? 0 : in_valid && in_ready ? gap : pause - (pause != 0);
endmodule

module engine;
  reg clk = 0, rst_n = 0, late = 0;
  wire mem_arvalid, mem_arready, mem_rvalid, mem_rready, mem_rlast, read_tvalid, read_tready, read_tlast;
  wire [1:0] mem_arid, mem_rid;
  wire [7:0] mem_arlen;
  wire [15:0] mem_araddr;
  wire word_valid, word_ready, plain_valid, plain_ready, copy_valid, copy_ready, coded_valid, coded_ready;
  wire sum_valid, sum_ready, framed_valid, framed_ready, line_valid, line_ready;
  wire [31:0] mem_rdata, read_tdata, word_data, plain_data, coded_data, sum_data, framed_data, line_data;
  memory dram (clk, rst_n, mem_arvalid, mem_arready, mem_arid, mem_araddr, mem_arlen,
      mem_rvalid, mem_rready, mem_rid, mem_rdata, mem_rlast);
  dma reader (clk, rst_n, mem_arvalid, mem_arready, mem_arid, mem_araddr, mem_arlen,
      mem_rvalid, mem_rready, mem_rid, mem_rdata, mem_rlast, read_tvalid, read_tready, read_tdata, read_tlast);
  fifo rx_fifo (clk, rst_n, read_tvalid, read_tready, read_tdata, word_valid, word_ready, word_data);
  splitter split (clk, rst_n, word_valid, word_ready, word_data,
      plain_valid, plain_ready, copy_valid, copy_ready, plain_data);
  cipher cipher (clk, rst_n, late ? 3'd1 : 3'd4, plain_valid, plain_ready, plain_data, coded_valid, coded_ready, coded_data);
  checksum checksum (clk, rst_n, copy_valid, copy_ready, plain_data, sum_valid, sum_ready, sum_data);
  joiner frame (clk, rst_n, coded_valid, coded_ready, coded_data, sum_valid, sum_ready, sum_data,
      framed_valid, framed_ready, framed_data);
  fifo tx_fifo (clk, rst_n, framed_valid, framed_ready, framed_data, line_valid, line_ready, line_data);
  port port (clk, rst_n, late ? 3'd4 : 3'd0, line_valid, line_ready, line_data);
  always #5 clk = ~clk;

  initial begin
    $dumpfile("dma.vcd");
    $dumpvars(0, engine);
    #40 rst_n = 1;
    #26000 late = 1;
    #13962 $finish;
  end
endmodule
