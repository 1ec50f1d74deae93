"""From a captured model to a plan: try rewrites, measure them, and keep each subgraph's Pareto front."""
