"""Everything besides its inputs that a model's result depends on, and whether it has changed."""
