import pytest
import torch


@pytest.fixture(autouse=True, scope="module")
def _threads():
    """One thread, since spinning threads crawl on a busy machine."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)
