"""Source-to-source rewrites that save cycles, and the analyses that make them safe."""
