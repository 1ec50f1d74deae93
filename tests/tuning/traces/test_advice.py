import random

import pytest

from support.profiler_traces import H100, TILED, Trace
from wavescope.tuning.traces.profile import read_profile
from wavescope.tuning.traces.tiling import Tiling, tiling_of


@pytest.fixture
def advice(tmp_path):
    def of(trace, kind=None):
        rows = read_profile(trace.write(tmp_path / "t.json")).advice.to_dict("records")
        return [row for row in rows if kind in (None, row["kind"])]

    return of


def test_sizes_that_fill_their_waves_get_no_advice(advice):
    assert advice(Trace().mm(2304, 1536, 4096, 200)) == []


def test_a_size_just_past_an_edge_gets_its_stake_and_the_nearest_full_sizes(advice):
    [row] = advice(Trace().mm(2312, 1536, 4096, 400))
    assert (row["kind"], row["stake_us"]) == ("past a wave's edge", pytest.approx(400 * 96 / 216))
    assert row["finding"] == "120 tiles of 256×128 take 2 waves of 108, and the last is 11% full."
    assert row["change"] == (
        "Shrink m from 2,312 to 2,304 (100% full), or n from 1,536 to 1,280 (93% full), for 1 wave. "
        "Grow n from 1,536 to 2,688 (94% full), or m from 2,312 to 4,608 (100% full), for 2 waves."
    )


def test_a_persistent_kernels_waves_are_those_of_its_tiles(advice):
    kernel = "nvjet_tst_128x256_64x4_2x1_v_bz_coopA_TNT"
    [row] = advice(Trace(H100).mm(3072, 1536, 4096, 100, kernel, blocks=[2, 66, 1]))
    assert row["finding"].startswith("144 tiles of 256×128 take 2 waves of 132")
    assert "taken to loop over the tiles" in row["finding"]


def test_with_no_known_tile_the_advice_is_in_blocks(advice):
    [row] = advice(Trace().call("mine", "my_kernel", 100, 120))
    assert row["change"] == "Shrink the work by 10% to 108 blocks, or grow it by 80% to 216."
    assert tiling_of(TILED, {"m": 2312, "n": 1536, "batch": 1}, [7, 7, 1], 108) is None


def test_offered_sizes_are_the_largest_that_fit_their_waves():
    rng, offered = random.Random(0), 0
    for _ in range(200):
        sizes = {"m": rng.randint(1, 5000), "n": rng.randint(1, 5000), "batch": rng.randint(1, 3)}
        tiling = Tiling(sizes, {"m": 128, "n": 64, "batch": 1}, rng.randint(1, 3), rng.choice([108, 264]))
        now = tiling.launch()
        for waves in (now.waves - 1, now.waves):
            for dim, size in tiling.filling(waves):
                offered += 1
                assert tiling.launch(**{dim: size}).waves == waves < tiling.launch(**{dim: size + 1}).waves
                assert tiling.launch(**{dim: size}).last_wave_fill > now.last_wave_fill
    assert offered > 200


def test_the_public_traces_tiles_explain_their_grids(shared):
    gemms = read_profile(shared / "gpu-traces" / "a100-training.json.gz").gemms
    for row in gemms[gemms["kernel"].str.contains("tensorop|ampere_sgemm")].itertuples():
        grid = [int(row.grid_x), int(row.grid_y), int(row.grid_z)]
        tiling = tiling_of(row.kernel, {"m": row.m, "n": row.n, "batch": row.batch}, grid, 108)
        assert not tiling.persistent
        assert tiling.launch().grid <= grid[0] * grid[1] * grid[2] < 2 * tiling.launch().grid


def test_a_misaligned_size_stakes_its_distance_from_the_best_pace(advice):
    [row] = advice(Trace().mm(2304, 1536, 4096, 200).mm(2304, 1536, 4095, 600), "alignment")
    assert (row["change"], row["stake_us"]) == ("Pad k to 4,096.", pytest.approx(400, abs=1))


def test_only_contiguous_sizes_on_tensor_cores_need_aligning(advice):
    assert advice(Trace().mm(2303, 1536, 4096, 200), "alignment") == []
    assert (
        advice(Trace().mm(2304, 1536, 4095, 200, "ampere_sgemm_128x256_tn", dtype="float"), "alignment") == []
    )
    transposed = {"Input Strides": [[1, 2303], [1536, 1]]}
    [row] = advice(Trace().mm(2303, 1536, 4096, 200, operator_args=transposed), "alignment")
    assert row["change"] == "Pad m to 2,304."


def test_small_products_could_be_one_if_they_run_close_together(advice):
    heads, layers = Trace().mm(2304, 1536, 4096, 200), Trace()
    for _ in range(12):
        heads.mm(128, 128, 64, 8)
        for n in (384, 128, 512, 256):
            layers.mm(128, n, 64, 8)
    [row] = advice(heads, "small products")
    assert row["finding"].startswith("About 12 equal products of 8.0 µs")
    assert 11 * 5 <= row["stake_us"] < 12 * 8
    assert advice(layers, "small products") == []
