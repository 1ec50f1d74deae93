"""What a fitted model leaves for use elsewhere."""
