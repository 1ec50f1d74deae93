"""Read VCD, FST and GHW waveforms, and sample them on a clock."""
