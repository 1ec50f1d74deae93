"""Find buses by their names, tell which are one, and measure them."""
