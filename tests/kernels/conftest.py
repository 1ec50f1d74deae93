import pytest
import torch


@pytest.fixture
def two_threads_and_a_seed():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    torch.manual_seed(0)
    yield
    torch.set_num_threads(before)
