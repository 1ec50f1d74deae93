"""Do many small pieces of work in other processes, so that a crash or a hang costs one piece."""
