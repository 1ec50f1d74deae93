import json
from contextlib import suppress

import pytest

from support.calyx import BITS, IMPORTS, design_of
from support.fuzzing import mangled, rounds
from wavescope.calyx.errors import DataError
from wavescope.calyx.language.memories import read_memories
from wavescope.errors import LimitError

SIGNED = BITS | {"is_signed": True}
FIXED = SIGNED | {"numeric_type": "fixed_point", "frac_width": 4}


def design(memory="comb_mem_d1(8, 2, 1)"):
    return design_of(f"{IMPORTS} component main() -> () {{ cells {{ @external m = {memory}; }} wires {{}} }}")


def read(data, form, memory="comb_mem_d1(8, 2, 1)"):
    return read_memories(json.dumps({"m": {"data": data, "format": form}}), design(memory))["m"]


@pytest.mark.parametrize(
    ("data", "form", "words", "shown"),
    [
        ([0, 255], BITS, (0, 255), [0, 255]),
        (["7", 2.0], BITS, (7, 2), [7, 2]),
        ([-128, -1], SIGNED, (128, 255), [-128, -1]),
        ([-1.25, 0.1], FIXED, (236, 2), ["-1.25", "0.125"]),
        (["7.5", 0], {**FIXED, "width": None, "int_width": 4}, (120, 0), ["7.5", "0"]),
        ([1, 200], BITS | {"width": 32}, (1, 200), [1, 200]),
    ],
)
def test_numbers_become_words_and_back(data, form, words, shown):
    memory = read(data, form)
    assert memory.words == words
    assert memory.values(words) == shown


def test_floating_point_is_ieee():
    form = {"numeric_type": "ieee754_float", "is_signed": True, "width": 32}
    memory = read([[1.5], [float("-inf")]], form, "seq_mem_d2(32, 2, 1, 1, 1)")
    assert memory.words == (0x3FC00000, 0xFF800000)
    assert memory.values(memory.words) == [[1.5], ["-inf"]]


@pytest.mark.parametrize(
    ("data", "form", "message"),
    [
        ([0, 256], BITS, "value 1, 256, does not fit 8 unsigned bits"),
        ([-1, 0], BITS, "does not fit 8 unsigned"),
        ([0.5, 0], BITS, "is not a whole number"),
        ([True, 0], BITS, "is not a number"),
        (["1e999999999", 0], BITS, "is out of range"),
        ([1, 2, 3], BITS, "3 values are given, but the program's memory holds 2"),
        ([[1], 2], BITS, "rows differ in length"),
        ([1, 300], BITS | {"width": 16}, "16 bits wide, but the program's memory is 8"),
        ([1, 2], {"numeric_type": "bitnum", "width": 8}, "is_signed"),
        ([1, 2], FIXED | {"int_width": 5}, "that add up"),
    ],
)
def test_data_that_does_not_fit_says_why(data, form, message):
    with pytest.raises(DataError, match=message):
        read(data, form)


@pytest.mark.parametrize(
    ("text", "message"),
    [(None, r"external memories \(m\)"), ('{"M": 1}', "lacks m. It has: M"), ("[" * 10**5, "not JSON")],
)
def test_missing_data_says_what_is_missing(text, message):
    with pytest.raises(DataError, match=message):
        read_memories(text, design())


def test_memories_past_the_limit_are_refused():
    with pytest.raises(LimitError, match="words"):
        read_memories("{}", design("seq_mem_d1(8, 1000000000, 30)"))


def test_any_json_is_read_or_refused_clearly():
    fixed, read_count = design(), 0
    odd = [None, True, -1, 0, 8, 16, 10**40, 0.5, float("nan"), "x", "sNaN", "1e-9999", [], [[]], [1, 2], {}]
    for rng in rounds(2000):
        form = dict(rng.choice([BITS, FIXED, BITS | {"numeric_type": "ieee754_float", "width": 16}]))
        form[rng.choice([*form, "int_width", "other"])] = rng.choice(odd)
        entry = {"data": rng.choice([[1, 2], [rng.choice(odd), 1], rng.choice(odd)]), "format": form}
        text = json.dumps({"m": entry})
        with suppress(DataError):
            memory = read_memories(rng.choice([text, text, mangled(text, rng)]), fixed)["m"]
            assert len(memory.values(memory.words)) == 2
            read_count += 1
    assert read_count > 50
