"""The error bound, as a user meets it. Timings decide what is rounded, so a model of them stands in."""

import math
import warnings

import numpy as np
import pytest
import torch
from torch import nn

import wavescope
from support.variants import Lambda
from wavescope.kernels.cpu.elements import BYTES, NAMES
from wavescope.variants.accuracy import relative_error
from wavescope.variants.capture.samples import capture
from wavescope.variants.errors import SearchError
from wavescope.variants.search.bench import Bench
from wavescope.variants.search.planning import find
from wavescope.variants.search.rules import precision
from wavescope.variants.search.searcher import Observer
from wavescope.variants.settings import Settings

QUICK = {"budget_s": 0.05, "progress": False}
WIDTH = 64


@pytest.fixture(autouse=True)
def roofline(monkeypatch):
    """A product costs the bytes of its weights or its arithmetic, whichever is more."""

    def latency_us(_, runner, inputs):
        total, rows = 1.0, math.prod(inputs[0].shape[:-1])
        for step in runner.schedule.steps:
            weights, activations, _ = NAMES[step.params.get("precision", "fp32-fp32")]
            product = step.op.startswith(("linear", "conv"))
            total += max(BYTES[weights], rows / 8 * BYTES[activations]) * product
        return total

    monkeypatch.setattr(Bench, "_latency_us", latency_us)
    monkeypatch.setattr(Bench, "_calls", lambda *_, **__: {})
    # Each precision takes a second to compile.
    monkeypatch.setattr(precision, "_LADDER", {"int16-int16": 0.3, "int8g32-int16": 0.4, "int8-int8": 0.5})


def signal(rows):
    """Smooth, as real data is and noise is not."""
    return torch.randn(rows, WIDTH).cumsum(1).div(4).sin() + torch.rand(rows, 1)


def examples(*rows):
    return [(signal(count),) for count in rows or (2, 40, 48, 96)]


def blocks(depth=3):
    layers = [layer for _ in range(depth) for layer in (nn.Linear(WIDTH, WIDTH), nn.Tanh())]
    return nn.Sequential(*layers).eval()


def names(fast):
    return {name for layer in fast.precisions() for name in layer.precisions}


@torch.no_grad()
def error_of(fast, model, rows=50):
    x = signal(rows)
    return relative_error(fast(x), model(x))


@pytest.mark.parametrize(
    ("bound", "expected"), [(1e-6, {"fp32-fp32"}), (1e-3, {"int16-int16"}), (0.2, {"int8-int8"})]
)
def test_the_bound_holds_on_new_calls_and_is_spent(bound, expected):
    model = blocks()
    fast = wavescope.optimize(model, examples(), max_error=bound, max_weight_mb=0.1, **QUICK)
    assert {layer.precisions[-1] for layer in fast.precisions()} == expected
    assert max(error_of(fast, model, rows) for rows in (3, 50, 200)) <= bound
    [found] = fast.report().accuracy.values()
    assert (found.error <= bound, found.calls, found.caveat, found.kl) == (True, 2, None, None)
    assert 1 - 4 * bound**2 - 1e-9 <= found.worst_cosine <= 1


def test_without_a_bound_nothing_is_rounded():
    model = blocks()
    fast = wavescope.optimize(model, examples(), **QUICK)
    assert (names(fast), fast.report().accuracy) == ({"fp32-fp32"}, {})
    assert error_of(fast, model) < 1e-6


def test_a_sensitive_layer_keeps_more_bits():
    def forward(m, x):
        return m.loud(x).sin() + 0.01 * m.quiet(x).sin()

    model = Lambda(forward, loud=nn.Linear(WIDTH, WIDTH), quiet=nn.Linear(WIDTH, WIDTH))
    fast = wavescope.optimize(model, examples(), max_error=1e-3, **QUICK)
    assert {layer.name: layer.precisions[-1] for layer in fast.precisions()} == {
        "loud": "int16-int16",
        "quiet": "int8-int8",
    }


def test_the_front_is_measured_and_each_shape_gets_its_own_precisions():
    model, calls = blocks(4), examples(1, 2, 96, 128)
    result = find(capture(model, calls, held_out=examples(40, 60)), Settings(max_error=0.009), Observer())
    [chosen], [single] = ([p for p in result.points if getattr(p, role)] for role in ("chosen", "single"))
    assert chosen.plan is result.plan
    assert max(chosen.accuracy.error, single.accuracy.error) <= 0.009
    assert any(layer.precisions[0] != layer.precisions[-1] for layer in chosen.layers)
    assert all(len(set(layer.precisions)) == 1 for layer in single.layers)
    errors = [point.accuracy.error for point in result.points]
    assert errors == sorted(errors)
    assert errors[0] < 1e-6 < errors[1] < errors[-1]
    assert all(len(point.latency_us) == 4 and min(point.latency_us) > 0 for point in result.points)
    # Error is an objective of the trees: rounded variants stand on their fronts beside exact ones.
    assert {"round_to" in " ".join(node.sequence) for node in result.studies[0].front()} == {True, False}


def test_held_out_calls_that_break_the_bound_tighten_it_and_say_so():
    model, spiky = blocks(1), signal(40)
    model[0].weight.data[:, 0] = 0
    spiky[:, 0] = 60  # spoils the scale of int8 activations
    with pytest.warns(UserWarning, match="broke the bound on the held-out calls and was tightened"):
        fast = wavescope.optimize(model, examples(40, 96), held_out=[(spiky,)], max_error=0.03, **QUICK)
    assert relative_error(fast(spiky), model(spiky).detach()) <= 0.03


@pytest.mark.parametrize(
    ("calls", "caveat"),
    [
        (lambda: [(torch.randn(rows, WIDTH),) for rows in (40, 50)], "look random"),
        (lambda: [(torch.rand(rows, WIDTH),) for rows in (40, 50)], "look random"),
        (lambda: examples(40), "No call could be held out"),
        (lambda: [(x,) for whole in [signal(90)] for x in (whole[:40], whole)], "No call could be held out"),
        (lambda: examples(2, 5), "only 5 rows of output"),
    ],
)
def test_a_check_that_means_little_says_so(calls, caveat):
    with pytest.warns(UserWarning, match=caveat):
        fast = wavescope.optimize(blocks(1), calls(), max_error=0.05, **QUICK)
    assert caveat in str(fast.report())


def test_logits_alone_count_and_get_kl_and_the_top_token():
    def forward(m, x):
        return {"logits": m.head(x), "tiny": m.other(x) - m.other.bias, "best": m.head(x).argmax(-1)}

    model = Lambda(forward, head=nn.Linear(WIDTH, 200), other=nn.Linear(WIDTH, WIDTH))
    x = signal(300)
    fast = wavescope.optimize(model, examples(40, 96), held_out=[(x,)], max_error=0.05, **QUICK)
    [found] = fast.report().accuracy.values()
    ours, theirs = fast(x)["logits"], model(x)["logits"].detach()
    kl = nn.functional.kl_div(ours.log_softmax(-1), theirs.softmax(-1), reduction="batchmean")
    assert found.error == pytest.approx(float((ours - theirs).norm() / theirs.norm()), rel=1e-3)
    assert found.kl == pytest.approx(float(kl), rel=0.05)
    assert found.top_token == pytest.approx(np.mean((ours.argmax(-1) == theirs.argmax(-1)).numpy()))


def test_a_saved_plan_rounds_alike_and_notices_other_weights(tmp_path):
    model, x, path = blocks(), signal(70), tmp_path / "plan.json"
    fast = wavescope.optimize(model, examples(), max_error=0.02, **QUICK)
    fast.save(path)
    loaded = wavescope.load_plan(path, model)
    assert torch.equal(loaded(x), fast(x))
    assert loaded.report().accuracy == fast.report().accuracy
    assert names(wavescope.load_plan(path, model, pin="original")) == {"fp32-fp32"}
    with pytest.warns(UserWarning, match="measured on other weights"):
        wavescope.load_plan(path, blocks())
    model.load_state_dict(blocks().state_dict())
    with pytest.warns(UserWarning, match="measured on other weights"):
        assert error_of(fast, model) < 0.04


def test_a_plan_loads_and_serves_however_badly_a_made_up_input_rounds(tmp_path):
    """Real inputs are large here, and drown an error that swamps the bound on `randn`."""
    model = Lambda(lambda m, x: m.a(x.sin()).sin() + x * 1e-3, a=nn.Linear(WIDTH, WIDTH))
    model.a.weight.data *= 20
    calls = [(1e6 * x,) for (x,) in examples()]
    wavescope.optimize(model, calls, max_error=1e-3, **QUICK).save(tmp_path / "plan.json")
    loaded, x = wavescope.load_plan(tmp_path / "plan.json", model, strict=True), torch.randn(1, WIDTH)
    assert relative_error(loaded(x), model(x).detach()) > 0.02


def test_a_rounded_plan_still_notices_a_model_that_acts_otherwise_at_a_size_of_one():
    def forward(m, x):
        return m.a(x) + 0.01 * x.squeeze().dim()

    model, x = Lambda(forward, a=nn.Linear(WIDTH, WIDTH)), signal(1)
    fast = wavescope.optimize(model, examples(), max_error=0.1, **QUICK)
    with pytest.warns(UserWarning, match="acts otherwise than it was traced"):
        assert torch.equal(fast(x), model(x))


def test_convolutions_are_rounded_too():
    model = nn.Sequential(nn.Conv2d(4, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 8, 1)).eval()
    images = [
        (signal(4 * side * batch).view(batch, 4, side, WIDTH),) for batch, side in ((2, 4), (3, 6), (2, 9))
    ]
    fast = wavescope.optimize(model, images[:2], max_error=0.1, **QUICK)
    assert names(fast) == {"int8-int8"}
    assert 1e-3 < relative_error(fast(*images[2]), model(*images[2]).detach()) <= 0.1


def test_accelerate_takes_the_bound_and_holds_recorded_calls_out(tmp_path):
    model, x = blocks(), signal(50)
    expected = model(x).detach()

    @torch.no_grad()
    def workload():
        return [model(signal(rows)) for rows in (20, 30, 40, 50, 60, 70, 80)]

    handle = wavescope.accelerate(model, workload, max_error=0.05, **QUICK)
    with torch.no_grad():
        assert 1e-3 < relative_error(found := model(x), expected) <= 0.05
        assert [found.calls for found in handle.report().accuracy.values()] >= [2]
        handle.save(tmp_path / "plan")
        wavescope.accelerate(model, plan=tmp_path / "plan")
        assert torch.equal(model(x), found)


def test_the_backend_takes_the_bound():
    torch.compiler.reset()
    model = blocks()
    fast = torch.compile(model, backend="wavescope", options={"max_error": 0.05, "budget_s": 0.05})
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        assert all(1e-3 < error_of(fast, model, rows) <= 0.05 for rows in (40, 50, 60))
    assert any("No call could be held out" in str(warning.message) for warning in said)


def test_a_bound_that_cannot_be_used_is_refused_or_reported():
    for bound in (0, -0.1, 1, 2.0, math.nan, "1%"):
        with pytest.raises(SearchError, match=r"between 0 and 1, such as 0\.02 for 2%"):
            wavescope.optimize(blocks(), examples(), max_error=bound)
    with pytest.raises(SearchError, match="this model returns none"):
        wavescope.optimize(
            Lambda(lambda m, x: m.a(x).argmax(-1), a=blocks(1)), examples(), max_error=0.1, **QUICK
        )
    with pytest.warns(UserWarning, match="max_error has no effect here"):
        wavescope.optimize(blocks(1).double(), [(signal(9).double(),)], max_error=0.1, **QUICK)
