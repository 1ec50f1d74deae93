import weakref

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from wavescope.tuning.live.checking import Expected, copy_inputs
from wavescope.tuning.live.memory import bytes_to_check
from wavescope.tuning.shapes.mapping import GROUPED_GEMM

pytest.importorskip("triton")

from wavescope.tuning.tunables.triton_kernels import triton_kernel


class PeakBytes(TorchDispatchMode):
    def __init__(self):
        self.peak, self.live = 0, weakref.WeakSet()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        if isinstance(result, torch.Tensor):
            self.live.add(result.untyped_storage())
            self.peak = max(self.peak, sum(storage.nbytes() for storage in self.live))
        return result


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("gemm", {"m": 512, "n": 512, "k": 16, "batch": 1}),
        ("gemm", {"m": 1, "n": 512, "k": 512, "batch": 1}),
        ("grouped_gemm", {"m": 8, "n": 128, "k": 128, "experts": 16, "topk": 2, "counts": (1,) * 16}),
        (
            "attention",
            {"seq_q": 64, "seq_kv": 256, "batch": 2, "heads": 4, "kv_heads": 1, "head_dim": 64, "causal": 1},
        ),
    ],
)
def test_the_estimate_covers_what_a_check_holds_and_not_twice_that(name, shape):
    kernel, shape = triton_kernel(name, "interpreter", False, False), shape | {"dtype": "bfloat16"}
    library = [*kernel.vendor.values()][-1]
    library(
        *kernel.inputs_for("cpu", shape)
    )  # a causal bias cannot be made under a dispatch mode, and is kept
    with PeakBytes() as held:
        inputs = kernel.inputs_for("cpu", shape)
        expected = Expected(kernel.reference(*copy_inputs(inputs)), None)
        copies = copy_inputs(inputs)
        assert not expected.mismatch(library(*copies))
    assert held.peak <= bytes_to_check(kernel.mapping, [shape])[0] < 2 * held.peak


def test_a_4_gb_layer_of_experts_fits_on_an_80_gb_card():
    shape = {"m": 4096, "n": 5760, "k": 2880, "experts": 128, "topk": 4, "dtype": "bfloat16"}
    assert bytes_to_check(GROUPED_GEMM, [shape])[0] < 16e9
