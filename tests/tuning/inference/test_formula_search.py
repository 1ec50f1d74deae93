import numpy as np
import pytest

from wavescope.tuning.inference.formula_search import find_capped, find_product
from wavescope.tuning.inference.trip_counts import trip_counts
from wavescope.tuning.shapes.formulas import evaluate

FACTORS = ["B", "H", "3", "SPLIT", "cdiv(M, BM)", "cdiv(N, BN)", "cdiv(B * M, BM)", "cdiv(N, BN * SPLIT)"]
FACTORS += ["cdiv(M, 64)", "cdiv(N, 2 * BN)", "cdiv(M, H)"]


def columns(rng, count=72):
    sizes = {
        name: rng.integers(1, most, count) for name, most in {"B": 9, "H": 33, "M": 5000, "N": 5000}.items()
    }
    knobs = {name: rng.choice([16, 32, 64, 128], count) for name in ("BM", "BN")}
    return sizes, knobs | {"SPLIT": rng.choice([1, 2, 4], count)}


def values(formula, sizes, knobs):
    return (evaluate(formula, sizes | knobs) * np.ones(len(sizes["B"]))).astype(np.int64)


@pytest.mark.parametrize("seed", range(25))
def test_a_random_product_is_found_and_holds_on_other_launches(seed):
    rng = np.random.default_rng(seed)
    formula = " * ".join(rng.choice(FACTORS, rng.integers(1, 5), replace=False))
    seen, others = columns(rng), columns(rng, 500)
    found = find_product(values(formula, *seen), *seen)
    assert (values(found, *others) == values(formula, *others)).all(), (formula, found)


def test_a_persistent_grid_is_a_capped_product_and_a_sum_is_none():
    seen = columns(np.random.default_rng(0))
    capped = values("min(cdiv(M, BM) * H, 132)", *seen)
    assert (find_product(capped, *seen), find_capped(capped, *seen)) == (None, ("H * cdiv(M, BM)", 132))
    assert find_product(values("cdiv(M, BM) + H", *seen), *seen) is None


def test_trip_counts_follow_assignments_and_branches_but_not_memory():
    def kernel(tl, lengths, T, BT, VARLEN):
        if VARLEN:
            T = tl.load(lengths)
        chunks, _ = tl.cdiv(T, BT), tl.program_id(0)
        for _ in range(chunks):
            for _ in tl.static_range(0, BT, 16):
                pass

    assert trip_counts(kernel, {"T": 130, "BT": 64, "VARLEN": False}) == {
        "5": 3, "5 in all": 3, "6": 4, "6 in all": 12,
    }  # fmt: skip
    assert trip_counts(kernel, {"T": 130, "BT": 64, "VARLEN": True}) == {"6": 4, "6 in all": 4}


def test_a_chunk_count_that_steps_at_powers_of_two_is_found():
    sizes, knobs = columns(np.random.default_rng(0))
    formula = "(1 if H <= 8 else 4 if H <= 16 else 16) * cdiv(M, 64)"
    assert find_product(values(formula, sizes, knobs), sizes, knobs) == formula
