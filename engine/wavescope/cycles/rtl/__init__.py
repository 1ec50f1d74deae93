"""The profile of any other design: signal activity, state machines, buses and the bottleneck."""
