"""Share an error bound between a model's layers, and measure the plans that result."""
