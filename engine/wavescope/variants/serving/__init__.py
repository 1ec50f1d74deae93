"""`wavescope.accelerate`: record the calls that a workload makes, and serve them in place."""
