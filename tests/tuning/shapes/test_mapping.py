import itertools

import numpy as np
import pytest

from wavescope.errors import LimitError
from wavescope.tuning.errors import TuningError
from wavescope.tuning.shapes import formulas
from wavescope.tuning.shapes.geometry import Launch, Shapes
from wavescope.tuning.shapes.gpus import driver_name, find_gpu, known_gpus, match_gpu, same_gpu
from wavescope.tuning.shapes.labels import read_shape
from wavescope.tuning.shapes.mapping import ATTENTION, BUILT_IN, GEMM, GROUPED_GEMM, KernelMapping
from wavescope.tuning.shapes.routing import expert_tiles
from wavescope.tuning.shapes.space import Space

TILE = {"block_m": 64, "block_n": 32, "block_k": 16}


@pytest.mark.parametrize(("grid", "waves", "fill"), [(1, 1, 1 / 108), (108, 1, 1), (109, 2, 1 / 108)])
def test_one_tile_past_a_full_wave_adds_a_wave(grid, waves, fill):
    launch = Launch(grid, 1, sm_count=108)
    assert (launch.waves, launch.last_wave_fill) == (waves, fill)


@pytest.mark.parametrize(
    ("mapping", "shape", "config", "grid", "loops"),
    [
        (GEMM, {"m": 65, "n": 64, "k": 100}, TILE, 4, 7),
        (GEMM, {"m": 65, "n": 64, "k": 100, "batch": 3}, TILE | {"split_k": 2}, 24, 4),
        (GROUPED_GEMM, {"counts": [3, 0, 65, 64], "n": 33, "k": 16}, TILE, 8, 1),
        (ATTENTION, {"seq_q": 1024, "heads": 8}, TILE, 128, 32),
        (ATTENTION, {"seq_q": 1024, "heads": 8, "causal": 1}, TILE, 128, 17),
        (ATTENTION, {"seq_q": 1, "seq_kv": 1024, "heads": 8, "causal": 1}, TILE, 8, 32),
    ],
)
def test_shapes_map_to_a_grid_and_a_loop_count(mapping, shape, config, grid, loops):
    launch = Launch.of(mapping, shape, config, 4)
    assert (launch.grid, launch.loops) == (grid, loops)
    assert [values.item() for values in Shapes.of(mapping, [shape]).launches([config])] == [grid, loops]


def test_the_macro_is_whatever_changes_g_or_l():
    config = TILE | {"num_warps": 4}
    assert (GEMM.macro(config), GEMM.micro(config)) == (TILE, {"num_warps": 4})
    assert ATTENTION.micro(config) == {"block_k": 16, "num_warps": 4}


@pytest.mark.parametrize(
    ("tokens", "experts", "block"), list(itertools.product([1, 40, 900], [8, 64], [16, 64]))
)
def test_expected_tiles_match_simulated_routing(tokens, experts, block):
    counts = np.random.default_rng(0).binomial(tokens, 2 / experts, (4000, experts))
    simulated = np.ceil(counts / block).sum(axis=1).mean()
    assert expert_tiles(None, tokens, 2, experts, block) == pytest.approx(simulated, rel=0.03)


@pytest.mark.parametrize("mapping", BUILT_IN.values())
def test_a_mapping_survives_storage(mapping):
    assert KernelMapping.from_json(mapping.to_json()) == mapping


@pytest.mark.parametrize(
    "formula", ["m ** n", "m.real", "open(m)", "[m]", "cdiv(m)", "'a' * m", "m +", "lambda: 1"]
)
def test_formulas_are_arithmetic_alone(formula):
    with pytest.raises(TuningError, match="formula"):
        formulas.parse(formula)


def test_sizes_and_formulas_have_limits():
    with pytest.raises(LimitError, match="400 characters"):
        formulas.parse("m + " * 200 + "m")
    with pytest.raises(LimitError, match="limit on a size"):
        GEMM.complete({"m": 2**40, "n": 1, "k": 1})


@pytest.mark.parametrize(
    "text",
    ["2147483649", "1" + "0" * 30, "1e30", "1E+999", "1" + ",000" * 9, "9" * 5000],
    ids=lambda t: t[:12],
)
def test_a_size_past_the_limit_names_it_however_it_is_typed(text):
    with pytest.raises(LimitError, match=r"^m is [\d,.e+]{1,13}; the limit on a size is 2,147,483,648"):
        GEMM.complete(read_shape({"m": text, "n": "1", "k": "1"}, GEMM.dims))
    if "," not in text:
        with pytest.raises(LimitError, match="the limit on a size"):
            read_shape({"counts": f"1,{text}"}, GROUPED_GEMM.dims)
        with pytest.raises(LimitError, match="the limit on a size"):
            Space({"m": 1}).with_settings({"m": f"1:{text}"})


def test_a_size_may_be_typed_with_an_exponent():
    assert GEMM.complete(read_shape({"m": "1.5e3", "n": "1", "k": "1"}, GEMM.dims))["m"] == 1500


@pytest.mark.parametrize("size", [0, -1, 1.5, "x", float("nan"), float("inf"), None])
def test_a_size_is_a_whole_number(size):
    with pytest.raises(TuningError, match="m must be a whole number"):
        GEMM.complete({"m": size, "n": 1, "k": 1})


@pytest.mark.parametrize(
    ("name", "sms"),
    [
        ("h100", 132),
        ("NVIDIA H100 PCIe", 114),
        ("NVIDIA_H100_80GB_HBM3", 132),
        ("rtx2080ti", 68),
        ("H20", 78),
        ("NVIDIA H800", 132),
        ("NVIDIA H800 PCIe", 114),
        ("NVIDIA A10G", 80),
        ("NVIDIA A10", 72),
        ("NVIDIA GeForce RTX 5090", 170),
    ],
)
def test_gpus_are_found_as_drivers_and_people_name_them(name, sms):
    assert find_gpu(name).sm_count == sms


@pytest.mark.parametrize("gpu", known_gpus(), ids=lambda gpu: gpu.name)
def test_each_gpu_is_itself_alone_under_its_short_name_and_its_drivers(gpu):
    assert match_gpu(gpu.name.lower().replace(" ", "-")) == match_gpu(driver_name(gpu.name)) == gpu
    assert [other for other in known_gpus() if same_gpu(other.name, driver_name(gpu.name))] == [gpu]


@pytest.mark.parametrize(("name", "known"), [("h200nvl", "H200 NVL"), ("NVIDIA GH200 144G HBM3e", "GH200")])
def test_the_h200s_relatives_are_not_taken_for_it(name, known):
    assert find_gpu(name).name == known


def test_a_relative_of_a_known_gpu_is_not_taken_for_it():
    assert match_gpu("RTX 3090 Ti") is match_gpu("RTX 4090 Laptop GPU") is None
    assert (same_gpu("H100", "NVIDIA H100 80GB HBM3"), same_gpu("H100", "NVIDIA H100 PCIe")) == (True, False)
    assert not same_gpu("RTX 5090", "NVIDIA GeForce RTX 5090 D")
    with pytest.raises(TuningError, match="Known GPUs: A100"):
        find_gpu("Z9")
