"""All that the engine knows of PyTorch's private names. `test_adapters.py` fails when one changes."""
