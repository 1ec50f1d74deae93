import pytest
import torch

from wavescope.tuning.live.checking import Expected, call_poisoned, copy_inputs


@pytest.fixture
def reference():
    return torch.randn(40, 30, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("scale", [1e-3, 1, 1e3])
def test_rounding_passes_and_one_bad_element_does_not(reference, dtype, scale):
    expected, output = Expected(reference * scale, None), (reference * scale).to(dtype)
    assert expected.mismatch(output) is None
    output[7, 3] += scale
    assert "1 of 1,200 elements" in expected.mismatch(output)
    assert "at [7, 3]" in expected.mismatch(output)


def test_nan_passes_only_where_the_reference_has_it(reference):
    spoiled = reference.clone()
    spoiled[0, :2] = torch.tensor([torch.nan, -torch.inf])
    assert "gave nan" in Expected(reference, None).mismatch(spoiled)
    assert Expected(spoiled, None).mismatch(spoiled) is None
    assert "2 of 1,200" in Expected(spoiled, None).mismatch(reference)


def test_integers_must_be_equal_and_shapes_must_match(reference):
    expected = Expected((reference, torch.tensor(2**40)), None)
    assert expected.mismatch((reference, torch.tensor(2**40))) is None
    assert "1 of 1 elements" in expected.mismatch((reference, torch.tensor(2**40 + 1)))
    assert "returned tensors of shapes []" in expected.mismatch(None)


def test_a_stated_tolerance_replaces_the_default(reference):
    assert Expected(reference, None).mismatch(reference * 1.05)
    assert Expected(reference, 0.1).mismatch(reference * 1.05) is None


def test_an_output_that_was_never_written_cannot_pass_on_stale_memory():
    assert call_poisoned(lambda: torch.empty(64)).isnan().all()
    assert not torch.are_deterministic_algorithms_enabled()


def test_copies_keep_strides_and_leave_the_original_alone(reference):
    copy, number = copy_inputs([reference.T[::2], 3])
    assert (copy.stride(), number) == (reference.T[::2].stride(), 3)
    copy.zero_()
    assert reference.all()
