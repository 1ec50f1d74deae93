"""The kernels behind each operator of a subgraph."""
