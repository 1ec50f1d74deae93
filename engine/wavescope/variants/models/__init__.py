"""The models and shapes that a command can name."""
