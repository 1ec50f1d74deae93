"""Area and clock rate on one FPGA: estimate them, measure them, and search for the least time."""
