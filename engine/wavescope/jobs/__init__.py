"""Start, watch, cancel and resume runs, each as its own process."""
