"""Our fused CPU kernels against PyTorch's, on seeded random shapes."""

import math
import random

import pytest
import torch
from torch.nn import functional

from wavescope.kernels.cpu.attention import attention
from wavescope.kernels.cpu.gemm import gemm, pack
from wavescope.kernels.cpu.launching import allocate
from wavescope.kernels.cpu.operators import im2col, winograd
from wavescope.kernels.cpu.operators.norm import norm
from wavescope.kernels.cpu.operators.pooling import max_pool
from wavescope.kernels.cpu.operators.rotation import rotate
from wavescope.kernels.cpu.tape import Taped
from wavescope.kernels.operands import OperandError
from wavescope.variants.runtime.operators.pointwise import ACTIVATIONS

pytestmark = pytest.mark.usefixtures("two_threads_and_a_seed")


def close(found, expected, tolerance=2e-5):
    torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance, equal_nan=True)


def test_norms_match_at_any_width_and_far_from_zero():
    for rows, width in [(1, 1), (3, 7), (40, 384), (200, 131), (0, 8)]:
        x, gain, shift = torch.randn(rows, width) + 30, torch.randn(width), torch.randn(width)
        close(norm(x, gain, shift, 1e-5, True), functional.layer_norm(x, [width], gain, shift), 2e-4)
        close(norm(x, None, None, 1e-6, False), functional.rms_norm(x, [width], eps=1e-6))


def test_rotation_matches_on_random_shapes_and_broadcast_tables():
    rng = random.Random(2)
    for _ in range(60):
        *sizes, half = (rng.choice([1, 2, 5, 8, 19]) for _ in range(4))
        x = torch.randn(*sizes, 2 * half)
        cos, sin = (torch.randn(*(rng.choice([1, size]) for size in sizes), 2 * half) for _ in range(2))
        expected = x * cos + torch.cat((-x[..., half:], x[..., :half]), -1) * sin
        operand = rng.choice([x, x.transpose(1, 2).flatten(2)])
        close(rotate(operand, cos, sin, sizes[1]), expected.transpose(1, 2).flatten(2))


def test_convolution_over_patches_matches_for_any_window():
    rng = random.Random(1)
    for _ in range(60):
        window, stride = ((rng.randint(1, most), rng.randint(1, most)) for most in (5, 3))
        padding = (rng.randint(0, 6), rng.randint(0, 2))
        x = torch.randn(rng.randint(1, 2), rng.choice([1, 3, 20]), rng.randint(5, 14), rng.randint(5, 14))
        weight, bias = torch.randn(19, x.shape[1], *window) / 5, torch.randn(19)
        expected = functional.conv2d(x, weight, bias, stride, padding)
        residual = torch.randn_like(expected)
        found = im2col.conv(x, im2col.pack_filters(weight, bias), residual, window, stride, padding, "relu")
        close(found, (expected + residual).relu())


@pytest.mark.parametrize("side", [2, 4])
def test_winograd_matches_at_ragged_sizes(side):
    rng = random.Random(side)
    for name, activation in [*ACTIVATIONS.items()] * 6:
        x = torch.randn(rng.randint(1, 3), 16, rng.randint(3, 13), rng.randint(3, 13))
        weight, bias, padding = (
            torch.randn(32, 16, 3, 3) / 12,
            torch.randn(32),
            (rng.randint(0, 2), rng.randint(0, 2)),
        )
        expected = functional.conv2d(x, weight, bias, padding=padding)
        residual = torch.randn_like(expected)
        found = winograd.conv(x, winograd.pack_filters(weight, bias, side), residual, padding, name)
        close(found, activation(expected + residual), 1e-4)


def test_large_images_are_convolved_in_parts():
    x, weight = torch.randn(2, 32, 101, 99), torch.randn(32, 32, 3, 3) / 17
    expected = functional.conv2d(x, weight, padding=1) + x
    close(im2col.conv(x, im2col.pack_filters(weight, None), x, (3, 3), (1, 1), (1, 1), None), expected)
    close(winograd.conv(x, winograd.pack_filters(weight, None, 2), x, (1, 1), None), expected)


def test_max_pooling_matches_and_passes_nan_on():
    x = torch.randn(2, 11, 9, 14)
    x[0, 3, 4, 4] = math.nan
    for window, stride, padding in [((3, 3), (2, 2), (1, 1)), ((2, 3), (1, 2), (0, 1))]:
        close(max_pool(x, window, stride, padding), functional.max_pool2d(x, window, stride, padding))


def test_a_large_result_is_an_ordinary_aligned_tensor():
    out = allocate(torch.empty(0), (3, 1 << 22))
    assert (out.shape, out.dtype, out.data_ptr() % 64, out.is_contiguous()) == (
        (3, 1 << 22),
        torch.float32,
        0,
        True,
    )


def test_operands_that_raw_code_would_misread_are_refused():
    with pytest.raises(OperandError, match="fp32"):
        norm(torch.ones(2, 8).double(), None, None, 1e-5, True)
    with pytest.raises(OperandError, match="8 elements"):
        norm(torch.ones(2, 8), torch.ones(4), None, 1e-5, True)
    with pytest.raises(OperandError, match="packed for 16 channels"):
        winograd.conv(
            torch.ones(1, 8, 4, 4),
            winograd.pack_filters(torch.ones(16, 16, 3, 3), None, 2),
            None,
            (1, 1),
            None,
        )


def counted(function):
    def wrapper(*args):
        wrapper.calls += 1
        return function(*args)

    wrapper.calls = 0
    return wrapper


def test_a_tape_replays_a_chain_on_new_tensors_without_running_its_python():
    gain, first, second = torch.randn(48), pack(torch.randn(96, 48) / 7), pack(torch.randn(48, 32) / 5)

    def block(x, mask):
        q, k, v = gemm(norm(x, gain, None, 1e-5, True), first).chunk(3, -1)
        return gemm(attention(q, k, v, mask, 4, 4, 0.3, False), second, None, "gelu", x)

    taped = Taped(function := counted(block), [gain])
    for tokens in (1, 70, 1, 70, 70):
        x, mask = torch.randn(3, tokens, 48)[1:], torch.randn(tokens, tokens)
        assert torch.equal(taped(x, mask), block(x, mask))
    assert function.calls == 2


@pytest.mark.parametrize(
    "make",
    [lambda: (torch.randn(8, 5).T, torch.randn(5, 8)), lambda: (torch.randn(5, 8),) * 2],
    ids=["copied", "shared"],
)
def test_a_call_that_copies_an_input_or_shares_memory_is_never_replayed(make):
    weight = pack(torch.randn(8, 8))
    taped = Taped(function := counted(lambda x, residual: gemm(x, weight, residual=residual)))
    for x, residual in (make(), make()):
        assert torch.equal(taped(x, residual), gemm(x, weight, residual=residual))
    assert function.calls == 2


def test_a_freed_copy_is_never_mistaken_for_a_later_buffer():
    first, second = pack(torch.randn(256, 64)), pack(torch.randn(64, 256))

    def block(x):
        return gemm(gemm(x, first), second)

    for rows in range(2, 40):
        taped = Taped(function := counted(block))
        for x in torch.randn(2, 64, rows).mT:
            assert torch.equal(taped(x), block(x))
        assert function.calls == 2
