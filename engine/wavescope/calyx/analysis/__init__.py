"""What advice and rewrites know of a component: its parts, their effects and their logic."""
