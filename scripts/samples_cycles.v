// A packet source, a FIFO and a checksum engine that is slower than the source in bursts.
`timescale 1ns / 1ps

module source (input clk, input reset, output reg out_valid, input out_ready, output [7:0] out_data);
  reg [15:0] noise;
  assign out_data = noise[7:0];
  always @(posedge clk)
    if (reset) begin
      noise <= 16'hace1;
      out_valid <= 0;
    end else if (!out_valid || out_ready) begin
      noise <= {noise[14:0], noise[15] ^ noise[13] ^ noise[12] ^ noise[10]};
      out_valid <= noise[9:8] == 0;
    end
endmodule

module fifo (
    input clk, input reset,
    input in_valid, output in_ready, input [7:0] in_data,
    output out_valid, input out_ready, output [7:0] out_data
);
  reg [7:0] slots[0:3];
  reg [2:0] head, tail;
  assign in_ready = (head ^ tail) != 3'b100;
  assign out_valid = head != tail;
  assign out_data = slots[head[1:0]];
  always @(posedge clk)
    if (reset) {head, tail} <= 0;
    else begin
      if (in_valid && in_ready) begin
        slots[tail[1:0]] <= in_data;
        tail <= tail + 1;
      end
      if (out_valid && out_ready) head <= head + 1;
    end
endmodule

module divider (input clk, input reset, input start, input [7:0] value, output done);
  reg [7:0] rest;
  assign done = rest == 1;
  always @(posedge clk) rest <= reset ? 0 : start ? value | 8'd2 : rest >> 1;
endmodule

module checksum (input clk, input reset, input in_valid, output in_ready, input [7:0] in_data);
  localparam IDLE = 0, ADD = 1, DIVIDE = 2, WRITE = 3;
  reg [1:0] state;
  reg [7:0] word, sum;
  wire done;
  divider divide (.clk(clk), .reset(reset), .start(state == ADD && word[0] && word[1]), .value(word), .done(done));
  assign in_ready = state == IDLE;
  always @(posedge clk)
    if (reset) {state, word, sum} <= 0;
    else
      case (state)
        IDLE: if (in_valid) begin word <= in_data; state <= ADD; end
        ADD: begin sum <= sum + word; state <= word[0] && word[1] ? DIVIDE : IDLE; end
        DIVIDE: if (done) state <= WRITE;
        WRITE: state <= IDLE;
      endcase
endmodule

module stream;
  reg clk = 0, reset = 1;
  wire fill_valid, fill_ready, drain_valid, drain_ready;
  wire [7:0] fill_data, drain_data;
  source packets (clk, reset, fill_valid, fill_ready, fill_data);
  fifo queue (clk, reset, fill_valid, fill_ready, fill_data, drain_valid, drain_ready, drain_data);
  checksum engine (clk, reset, drain_valid, drain_ready, drain_data);
  always #5 clk = ~clk;

  // The bench's own count, against which the profile can be checked.
  integer transfers = 0, stalls = 0;
  always @(posedge clk) begin
    if (fill_valid === 1 && fill_ready === 1) transfers <= transfers + 1;
    if (fill_valid === 1 && fill_ready === 0) stalls <= stalls + 1;
  end

  initial begin
    $dumpfile("stream.vcd");
    $dumpvars(0, packets, queue, engine, clk, reset, fill_valid, fill_ready, drain_valid, drain_ready);
    #20 reset = 0;
    #5982 $display("%0d transfers, %0d stalls", transfers, stalls);
    $finish;
  end
endmodule
