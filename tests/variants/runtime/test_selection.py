"""The portfolio and the predictor, on fronts with known timings."""

import pytest
import torch
from torch import nn

from support.variants import CPU
from wavescope.variants.capture.samples import capture
from wavescope.variants.errors import SearchError
from wavescope.variants.plan import Front, Plan, Variant
from wavescope.variants.runtime import selection
from wavescope.variants.runtime.predictor import Predictor
from wavescope.variants.search.rules.catalogue import moves
from wavescope.variants.search.timing import summarise


@pytest.fixture(scope="module")
def program():
    return capture(nn.Linear(512, 512, bias=False), [(torch.randn(2, 512),)]).program  # 1 MB


def kept(program, packed, swapped, noise=0.01, **settings):
    graph = program.classes[0].graph
    graphs = {move.rule.name: graph.replace(move.changes) for move in moves(graph, CPU)}
    timings = [
        ("plain", graph, [100, 100]),
        ("packed", graphs["packed_gemm"], packed),
        ("swapped", graphs["swap_operands"], swapped),
    ]
    variants = [Variant(name, graph, [], latency_us, [noise] * 2, 0.0) for name, graph, latency_us in timings]
    plan = Plan(["small", "large"], [100, 100], [Front(0, variants, [[1], [100]])], {}, [], None, **settings)
    return [variant.id for variant in selection.choose(program, plan)[0].variants]


def test_specialists_that_each_win_somewhere_are_both_kept(program):
    assert kept(program, packed=[40, 90], swapped=[80, 70]) == ["packed", "swapped"]


def test_a_gain_inside_the_noise_earns_no_place(program):
    assert kept(program, packed=[40, 90], swapped=[80, 85], noise=0.04) == ["packed"]
    assert kept(program, packed=[95, 96], swapped=[97, 99], noise=0.04) == ["plain"]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"max_weight_mb": 1.5}, ["swapped"]),
        ({"max_weight_mb": 2.0}, ["packed", "swapped"]),
        ({"pin": ("fixed",)}, ["packed"]),
        ({"pin": ("smallest",)}, ["swapped"]),
        ({"pin": ("original",)}, ["plain"]),
        ({"pin": ("swapped",)}, ["swapped"]),
    ],
)
def test_caps_and_pins_decide_what_is_kept(program, settings, expected):
    assert kept(program, packed=[40, 90], swapped=[80, 70], **settings) == expected


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"max_weight_mb": 0.5}, "below the model's own weights, 1.00 MB"),
        ({"max_weight_mb": 1.5, "pin": ("packed",)}, "pinned variants do not fit"),
        ({"pin": ("s9v9",)}, "Cannot pin 's9v9'"),
    ],
)
def test_what_cannot_be_met_is_refused(program, settings, message):
    with pytest.raises(SearchError, match=message):
        kept(program, packed=[40, 90], swapped=[80, 70], **settings)


def test_the_predictor_finds_the_crossover_between_samples_and_holds_beyond_them():
    rows = [1, 16, 256]
    steady = Variant("steady", None, [], [50 + m for m in rows], None, 0.0)
    nimble = Variant("nimble", None, [], [10 + 2 * m for m in rows], None, 0.0)  # they cross at 40 rows
    predict = Predictor([[m] for m in rows], [steady, nimble])
    assert [predict([m]) for m in (0.1, 1, 5, 24, 80, 256, 1e6)] == [1, 1, 1, 1, 0, 0, 0]


def test_noise_follows_the_spread_and_shrinks_with_repeats():
    (few_us, few), (many_us, many) = summarise([[90, 110, 90, 110], [90, 110] * 32])
    assert few_us == many_us == 100
    assert few == pytest.approx(4 * many)
    assert summarise([[100.0] * 9])[0][1] < many
