"""Damaged plans, shapes and model names give a right result or a message."""

import contextlib
import json
from dataclasses import replace

import pytest
import torch
from torch import nn

import wavescope
from support.fuzzing import PIECES, damaged_json, mangled, rounds
from support.variants import Speech
from wavescope.errors import WavescopeError
from wavescope.variants.models.specs import check_model, parse_shapes, shape_text
from wavescope.variants.plan import Plan
from wavescope.variants.run.requests import search_request
from wavescope.variants.runtime import dummy_inputs
from wavescope.variants.runtime.plan_loading import apply

LIKELY = [
    1,
    2,
    3,
    16,
    -2,
    [1, 1],
    [0, 0],
    [-1, -1],
    [9, 9],
    "linear",
    "input",
    "weight",
    "conv",
    "own",
    "winograd4",
]


def pooled():
    return nn.Sequential(nn.Conv2d(16, 16, 3, padding=1), nn.BatchNorm2d(16), nn.MaxPool2d(3, 2, 1)).eval()


@pytest.mark.parametrize(("build", "shape"), [(Speech, (2, 6, 9)), (pooled, (2, 16, 7, 7))])
def test_a_damaged_plan_gives_the_models_results_or_a_message(build, shape, tmp_path):
    model, x, path = build(), torch.randn(shape), tmp_path / "plan.json"
    fast = wavescope.optimize(model, [(x,)], budget_s=0.01)
    captured, plan = fast._dispatcher.captured, fast._dispatcher.plan
    fronts = [replace(front, variants=front.variants[:2]) for front in plan.fronts]
    replace(plan, fronts=fronts, pin=tuple(front.variants[1].id for front in fronts)).save(path)
    whole, outcomes = path.read_text(), set()
    for rng in rounds(60):
        saved = json.loads(whole)
        # Most damage goes to the graphs that will run, since generated code reads their numbers.
        part = rng.choice(saved["fronts"])["variants"][1]
        part["graph"] = damaged_json(part["graph"], rng, LIKELY)
        others = [json.dumps(damaged_json(json.loads(whole), rng, LIKELY)), mangled(whole, rng)]
        path.write_text(rng.choice([json.dumps(saved)] * 2 + others), encoding="utf-8")
        try:
            dummy_inputs.rebuild(damaged := Plan.load(path), model)
            loaded = apply(captured, damaged)
        except WavescopeError:
            outcomes.add("refused")
            continue
        outcomes.add("loaded")
        torch.testing.assert_close(loaded(x), model(x), rtol=1e-2, atol=1e-2)
        assert len(loaded.front()) >= len(damaged.fronts)
        loaded.save(path)
    assert outcomes == {"refused", "loaded"}


def test_shapes_that_are_read_are_positive_and_read_the_same_when_written_out():
    read = 0
    for rng in rounds(3000):
        with contextlib.suppress(WavescopeError):
            shapes = parse_shapes(mangled("1x8, 4 X 128;2*16*3", rng, [*PIECES, "×", "x", "7"]))
            read += 1
            assert all(size > 0 for shape in shapes for size in shape)
            assert parse_shapes(",".join(map(shape_text, shapes))) == shapes
    assert read > 100


def test_a_model_name_gives_a_request_or_a_message():
    made = 0
    for rng in rounds(1000):
        text = rng.choice(["hf:org/name", "builtin:encoder", f"{__file__}:pooled"])
        with contextlib.suppress(WavescopeError):
            spec = search_request(mangled(text, rng, [*PIECES, "~", "/", ".py", "a" * 300])).params["model"]
            made += 1
            assert check_model(spec) == spec
    assert made > 100
