"""`tuned_gemm`: from timings to a wave model, through a plan, to the tile that is launched."""

import math
from dataclasses import replace

import pytest
import torch
from torch import nn

import wavescope
from wavescope.kernels.cpu import gemm as kernel
from wavescope.kernels.cpu.gemm import Tile
from wavescope.variants.plan import Plan
from wavescope.variants.runtime.operators import linear
from wavescope.variants.runtime.tile_picker import MAX_ROWS, picker
from wavescope.variants.search import tiles

FEW_ROWS, MANY_ROWS = Tile(48, 192, 768), Tile(144, 192, 768)


def known_us(x, weight, flush, tile):
    """In place of a timing: each block has a fixed cost, and pays for its padding."""
    blocks = math.ceil(len(x) / tile.block_m) * (weight.n // tile.block_n) * (weight.k // tile.block_k)
    return blocks * (100 + tile.block_m)


@pytest.fixture
def model(monkeypatch):
    monkeypatch.setattr(tiles, "_cold_us", known_us)
    return tiles.tune_tiles([4, 100, 288], [(384, 768)], lambda: None, math.inf)


def test_the_picker_follows_the_timings_and_leaves_taller_products_to_the_kernel(model):
    pick = picker(model)
    assert [pick(m, 384, 768) for m in (4, 288, MAX_ROWS + 1)] == [FEW_ROWS, MANY_ROWS, None]


def test_no_time_gives_no_model():
    assert tiles.tune_tiles([4], [(64, 64)], lambda: None, -1) is None


def test_a_loaded_plan_launches_the_tile_that_its_model_picks(model, tmp_path, monkeypatch):
    layer, path = nn.Linear(768, 384), tmp_path / "plan.json"
    wavescope.optimize(layer, [(torch.randn(4, 768),)], budget_s=0.01).save(path)
    plan = Plan.load(path)
    [front] = plan.fronts
    original = front.variants[0]
    root = original.graph.root
    tuned = replace(
        original, id="tuned", graph=original.graph.replace({root: root.copy_with(kernel="tuned")})
    )
    replace(plan, fronts=[replace(front, variants=[original, tuned])], tiles=model.to_json()).save(path)
    fast, launched = wavescope.load_plan(path, layer, pin="tuned"), []
    monkeypatch.setattr(linear, "gemm", lambda *args: launched.append(args[2]) or kernel.gemm(*args))
    for x in (torch.randn(5, 768), torch.randn(280, 768)):
        torch.testing.assert_close(fast(x), layer(x), rtol=1e-4, atol=1e-4)
    assert launched == [FEW_ROWS, MANY_ROWS]
