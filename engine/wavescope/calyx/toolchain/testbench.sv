// Resets the design, raises `go`, and counts the cycles until `done`. The timing is that of Calyx's own
// test bench, so that cycle k is at time 70 + 20k in the trace.
module toplevel;
  logic clk = 0, reset = 1, go = 0;
  wire done;
  longint edges = 0, limit = 0;

  `ENTRY main (.go(go), .clk(clk), .reset(reset), .done(done));

  initial begin
    if (!$value$plusargs("CYCLE_LIMIT=%d", limit)) $finish;
`ifdef TRACE
    $dumpfile("instrumented.vcd");
    $dumpvars(0, main);
`endif
  end

  always #10 clk = ~clk;

  always @(posedge clk) begin
    edges <= edges + 1;
    if (edges == 3) begin
      reset <= 0;
      go <= 1;
    end
  end

`ifdef __ICARUS__
  // A sign of life. Icarus spins in a combinational loop for ever, where Verilator reports it.
  integer heartbeat;
  initial heartbeat = $fopen("heartbeat");
  always @(posedge clk) begin
    if (edges[3:0] == 0) begin
      $fwrite(heartbeat, ".");
      $fflush(heartbeat);
    end
  end
`endif

  always @(negedge clk) begin
    if (go && done === 1'b1) begin
      $display("wavescope: finished %0d", edges - 4);
      $finish;
    end else if (edges - 3 >= limit) begin
      $display("wavescope: stopped %0d", edges - 3);
      $finish;
    end
  end
endmodule
