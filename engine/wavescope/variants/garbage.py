"""With PyTorch and Transformers loaded, a full collection of garbage takes half a second."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def no_collection() -> Iterator[None]:
    """No collection runs meanwhile, and what is allocated does not bring one on straight afterwards."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled and not gc.get_freeze_count():  # what a server has frozen before it forks must stay so
            gc.freeze()
            gc.unfreeze()  # everything is now old, and the counts start again
        if enabled:
            gc.enable()
