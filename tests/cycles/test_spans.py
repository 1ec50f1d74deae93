import numpy as np
import pytest

from wavescope.cycles.spans import Spans, bits_of, mask_of


@pytest.mark.parametrize("seed", range(20))
def test_spans_bits_and_masks_say_the_same(seed):
    rng = np.random.default_rng(seed)
    mask = rng.random(rng.integers(0, 70)) < rng.random()
    bits = sum(1 << cycle for cycle, on in enumerate(mask) if on)
    spans = Spans.from_bits(bits)
    assert bits_of(mask) == bits == spans.bits()
    assert mask_of(bits, len(mask)).tolist() == mask.tolist()
    assert Spans.from_cycles(np.flatnonzero(mask)).edges.tolist() == spans.edges.tolist()
    split = spans.split(np.arange(len(mask)))
    assert (len(split), split.total, split.bits()) == (mask.sum(), mask.sum(), bits)
