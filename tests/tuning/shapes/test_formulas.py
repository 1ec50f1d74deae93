"""Random formulas against Python's own arithmetic."""

import math
from contextlib import suppress

import pytest

from support.fuzzing import PIECES, mangled, rounds
from wavescope.errors import WavescopeError
from wavescope.tuning.shapes.formulas import evaluate
from wavescope.tuning.shapes.geometry import Launch
from wavescope.tuning.shapes.mapping import KernelMapping

FORMS = [f"({{}} {operator} {{}})" for operator in ("+", "-", "*", "/", "//", "%", "<", ">=", "==", "or")]
FORMS += ["cdiv({}, {})", "min({}, {})", "max({}, {})", "({} if {} else {})"]
WORDS = [*PIECES, "cdiv", "'a'", "dtype", "**", " and ", " not ", " in ", "1j", "b''", "*m", "\ud800", "None"]
WORDS += ["expert_tiles(m, m, n, m, n)", "(" * 150, "m+" * 180, "-" * 300]


def formula(rng, depth=3):
    if not depth or rng.random() < 0.2:
        return rng.choice(["m", "n", "3", "0.5", "64"])
    return rng.choice(FORMS).format(*(formula(rng, depth - 1) for _ in range(3)))


def test_a_formula_means_what_python_means():
    compared = 0
    for rng in rounds(200):
        text, values = formula(rng), {"m": rng.randrange(1, 500), "n": rng.randrange(1, 9)}
        with suppress(ZeroDivisionError, WavescopeError):
            expected = eval(text, values | {"cdiv": lambda a, b: math.ceil(a / b)})
            assert evaluate(text, values) == pytest.approx(float(expected)), text
            compared += 1
    assert compared


def test_a_mangled_formula_gives_numbers_or_a_message():
    shape, accepted = {"m": 300, "n": 4, "dtype": "float16"}, 0
    for rng in rounds(300):
        text = mangled(formula(rng, 2), rng, WORDS)
        with suppress(WavescopeError):
            grid = Launch.of(KernelMapping("own", ("m", "n"), text, "1"), shape, {"x": 2}, 1).grid
            expected = evaluate(text, {"m": 300.0, "n": 4.0, "x": 2.0})
            assert grid == max(math.ceil(expected), 1), text
            accepted += 1
    assert accepted
