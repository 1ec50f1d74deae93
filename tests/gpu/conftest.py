"""Tests that launch Triton kernels. `make gpu-check` runs them on a GPU, or else under the interpreter."""

import os

import pytest
import torch

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"


@pytest.fixture
def device():
    if INTERPRETED:
        from wavescope.kernels.gpu.absent import interpreting

        with interpreting():
            yield "cpu"
    elif torch.cuda.is_available():
        yield "cuda"
    else:
        pytest.skip("needs a GPU, or TRITON_INTERPRET=1 from the start as under `make gpu-check`")


@pytest.fixture
def cuda():
    if INTERPRETED or not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return "cuda"
