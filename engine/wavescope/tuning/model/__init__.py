"""From trials to a latency model, and its reduction to tables."""
