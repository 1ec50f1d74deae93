"""Choices and bounds that the command line shows, kept apart so that `--help` imports no parser."""

SIMULATOR_CHOICES = ("auto", "icarus", "verilator")
DEFAULT_MAX_CYCLES = 5_000_000
MAX_CYCLES = 100_000_000
FPGA_CHOICES = ("ecp5", "ecp5-45k", "ecp5-85k")
