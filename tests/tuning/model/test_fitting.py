import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from support.timings import CONFIGS, SMS, fitted, gemm_model, law_us, random_shapes, score, trials_of
from wavescope.tuning.analysis.accuracy import hold_out, split_by_size
from wavescope.tuning.analysis.picking import pick, pick_by_tables
from wavescope.tuning.analysis.sm_count import infer_sm_count
from wavescope.tuning.errors import TooThinError, TuningError
from wavescope.tuning.importers.files import read_timings
from wavescope.tuning.model.model import Model
from wavescope.tuning.model.observations import Observations
from wavescope.tuning.model.residual_fit import fit_length_scales
from wavescope.tuning.model.scoring import scores
from wavescope.tuning.model.two_tables import two_tables
from wavescope.tuning.model.waves import BUCKETS, TERMS, WaveModel, backbone_us, bucket, terms
from wavescope.tuning.shapes.mapping import GEMM, KernelMapping
from wavescope.tuning.trials import Trial, trials_table

UNSEEN = random_shapes(60, seed=9)
LARGE = {"m": 2048, "n": 2048, "k": 2048}


def observations(trials):
    return Observations.of(trials_table(trials).to_pandas(), GEMM)


def test_the_fit_recovers_a_known_law_on_unseen_shapes():
    truth = [[law_us(shape, config) for config in CONFIGS] for shape in UNSEEN]
    assert np.median(np.abs(gemm_model().predict(UNSEEN, CONFIGS) / truth - 1)) < 0.02
    assert score(gemm_model().best, UNSEEN) > 0.99


def test_latency_steps_where_a_wave_ends():
    full, over = gemm_model().predict(
        [{"m": 128 * m, "n": 128, "k": 2048} for m in (SMS, SMS + 1)], CONFIGS[-1:]
    )
    assert over / full == pytest.approx(2, rel=0.1)


def test_waves_past_the_timed_ones_are_extrapolated_and_flagged():
    shape = {"m": 40_000, "n": 20_000, "k": 1024}
    chosen = pick(gemm_model(), shape)
    assert chosen.predicted_us == pytest.approx(law_us(shape, chosen.config), rel=0.1)
    assert [reason.split()[0] for reason in chosen.outside[:2]] == ["m=40,000,", "n=20,000,"]
    assert "waves are extrapolated" in chosen.outside[2]


def test_sparse_samples_with_a_dropped_micro_still_pick_well():
    shapes = random_shapes(90)
    loser = CONFIGS[-1] | {"num_warps": 1}
    trials = trials_of(
        shapes, keep=lambda shape, config: (shapes.index(shape) + CONFIGS.index(config) // 2) % 4 == 0
    )
    trials += [Trial(shape, loser, 1.3 * law_us(shape, loser)) for shape in shapes[:2]]
    model = fitted(trials, sampled=True)
    assert score(model.best, UNSEEN) > 0.98
    assert all(model.best(shape) != loser for shape in UNSEEN)


def test_slow_spells_of_the_machine_are_not_blamed_on_the_configs_timed_in_them():
    shapes, random = random_shapes(90), np.random.default_rng(0)
    timed = [(s, random.choice([1, 1.8]), random.permutation(CONFIGS)[:3]) for s in shapes]
    trials = [Trial(s, c, slow * law_us(s, c), spread=0.2) for s, slow, configs in timed for c in configs]
    steady = [replace(trial, spread=0.0) for trial in trials]
    wary, trusting = (score(fitted(t, sampled=True).best, UNSEEN) for t in (trials, steady))
    assert wary > max(0.97, trusting)


@pytest.mark.parametrize("dim", [0, 2])
def test_the_local_factor_learns_which_size_its_residuals_follow(dim):
    sizes = np.random.default_rng(0).uniform(6, 12, (60, 3))
    log_error = 0.1 * np.outer(np.sin(3 * sizes[:, dim]), [1, -1])
    inverse = fit_length_scales(np.hstack([sizes, np.zeros((60, 5))]), log_error, np.exp(log_error))
    assert inverse[dim] > 4 * np.delete(inverse, dim).max()


def test_the_quick_backbone_equals_the_sum_of_its_terms():
    random = np.random.default_rng(0)
    grid, loops = random.integers(1, 900, (2, 7, 3)).astype(float)
    elements, rows = random.random(7), random.random((3, TERMS))
    slow = (terms(grid, loops, elements[:, None], SMS) * rows).sum(axis=2)
    assert backbone_us(rows.T, grid, loops, elements[:, None], SMS) == pytest.approx(slow)


def test_a_launchs_latency_uses_the_coefficients_of_its_regime_config_and_bucket():
    random = np.random.default_rng(0)
    model = WaveModel(random.random((2, 3, TERMS)), random.normal(size=(2, 3, BUCKETS, 4)), np.empty(0))
    (grid, loops, elements), regime = random.integers(1, 900, (3, 50)) * 1.0, random.integers(2, size=50)
    config, every = random.integers(3, size=50), terms(grid, loops, elements, SMS)
    base = (every * model.backbone[regime, config]).sum(axis=1)
    change = (every[:, :4] * model.corrections[regime, config, bucket(np.ceil(grid / SMS))]).sum(axis=1)
    slow = np.clip(base + change, base / 2, base * 2)
    assert model.at(grid, loops, elements, regime, config, SMS) == pytest.approx(slow)


def test_the_local_factor_follows_a_slow_patch_that_no_wave_term_explains():
    def slowdown(shape):
        return 1 + 0.5 * np.exp(-(np.log2(shape["n"] / 256) ** 2))

    model = fitted(
        [replace(t, latency_us=t.latency_us * slowdown(t.shape)) for t in trials_of(random_shapes(80))]
    )
    truth = [[law_us(shape, config) * slowdown(shape) for config in CONFIGS] for shape in UNSEEN]
    without = replace(model, residuals=replace(model.residuals, weights=0 * model.residuals.weights))
    full, waves_alone = (np.mean(np.abs(m.predict(UNSEEN, CONFIGS) / truth - 1)) for m in (model, without))
    assert full < 0.75 * waves_alone


def test_a_buckets_term_takes_up_what_the_backbone_leaves():
    grid = np.arange(1.0, 8 * SMS)
    bump = np.where(np.ceil(grid / SMS) == 2, 1.3, 1)
    mapping = KernelMapping("rows", ("r",), grid="cdiv(r, block_m)", loops="1")
    trials = [Trial({"r": g}, {"block_m": 1}, 10 * factor) for g, factor in zip(grid, bump, strict=True)]
    zero = np.zeros(2, dtype=np.intp)
    second, third = fitted(trials, mapping).wave_model.at(
        np.array([1.5, 2.5]) * SMS, np.ones(2), np.zeros(2), zero, zero, SMS
    )
    assert second > 1.05 * third


def test_unaligned_strides_have_their_own_latency():
    aligned = random_shapes(60)
    odd = [shape | {"k": shape["k"] - 1} for shape in aligned[:30]]
    model = fitted(trials_of(aligned) + [replace(t, latency_us=2 * t.latency_us) for t in trials_of(odd)])
    fast, slow = model.predict([LARGE, LARGE | {"k": 2047}], CONFIGS[-1:])
    assert slow / fast == pytest.approx(2, rel=0.1)


def test_one_lucky_timing_does_not_unseat_a_config_timed_everywhere():
    shapes, best = random_shapes(40), CONFIGS[-1]
    lucky = best | {"num_warps": 8}
    model = fitted(
        [*trials_of([*shapes, LARGE]), Trial(LARGE, lucky, 0.85 * law_us(LARGE, best))], sampled=True
    )
    assert np.less(*model.predict([LARGE], [lucky, best])[0])
    assert model.best(LARGE) == best


def test_a_config_that_was_never_timed_is_predicted_from_its_tile():
    config = CONFIGS[4] | {"block_n": 128}
    assert gemm_model().predict([LARGE], [config]).item() == pytest.approx(law_us(LARGE, config), rel=0.25)


def test_a_config_is_not_picked_where_an_autotuner_would_not_offer_it():
    shapes, clamped = random_shapes(80), CONFIGS[-1] | {"num_warps": 8}
    small = [Trial(shape, clamped, 0.5 * law_us(shape, clamped)) for shape in shapes if shape["m"] <= 128]
    model = fitted(trials_of(shapes) + small)
    assert model.best(LARGE | {"m": 128}) == clamped
    assert model.best(LARGE) != clamped


@pytest.mark.parametrize(("status", "crashed"), [("wrong", False), ("failed", True)])
def test_a_config_that_was_once_wrong_or_crashed_is_never_picked(status, crashed):
    best, shapes = gemm_model().best(LARGE), random_shapes(40)
    trials = [
        replace(t, latency_us=None, status=status, crashed=crashed)
        if (t.shape, t.config) == (shapes[0], best)
        else t
        for t in trials_of(shapes)
    ]
    assert fitted(trials).best(LARGE) != best


def test_each_specialization_has_its_own_tables():
    half = trials_of(random_shapes(30, dtype="float16"))
    single = [
        replace(t, latency_us=t.latency_us * (40 if t.config["block_m"] == 128 else 4))
        for t in trials_of(random_shapes(20, dtype="float32"))
    ]
    model = fitted(half + single)
    assert model.best(LARGE)["block_m"] == 128
    assert model.best(LARGE | {"dtype": "float32"})["block_m"] == 64
    assert (
        "was not timed; this is from dtype=float16" in pick(model, LARGE | {"dtype": "bfloat16"}).outside[0]
    )


def test_the_vendor_library_competes_where_it_was_timed():
    shapes, library = random_shapes(40), {"vendor": "mm"}
    model = fitted(trials_of(shapes) + [Trial(s, library, 20 + 0.5 * law_us(s, CONFIGS[-1])) for s in shapes])
    assert (pick(model, LARGE).config, pick(model, LARGE).waves) == (library, None)
    assert "vendor" not in pick(model, LARGE, vendor=False).config
    assert pick(model, {"m": 32, "n": 32, "k": 32}).vendor.config == library


def test_a_pick_explains_itself():
    chosen = pick(gemm_model(), {"m": 1024, "n": 1280, "k": 2048})
    assert (chosen.config, chosen.grid, chosen.waves, chosen.last_wave_fill) == (CONFIGS[-1], 80, 4, 1)
    assert chosen.runner_up.predicted_us > chosen.predicted_us
    assert "80 tiles, each a loop of 64 steps, in 4 waves, the last 100% full" in chosen.explain()[1]
    assert chosen.outside == ()


@pytest.mark.parametrize(
    ("shape", "message"), [({"m": 1, "n": 1}, "lacks k"), (LARGE | {"q": 1}, "have no 'q'")]
)
def test_a_pick_names_what_is_wrong_with_the_shape(shape, message):
    with pytest.raises(TuningError, match=message):
        pick(gemm_model(), shape)


def test_a_users_own_mapping_fits():
    mapping = KernelMapping("rows", ("R",), grid="cdiv(R, block_m)", loops="block_n")
    model = fitted(trials_of([{"R": 50 * i} for i in range(1, 40)], mapping=mapping), mapping)
    assert score(model.best, [{"R": 333}, {"R": 1501}], mapping) > 0.98


def test_the_two_tables_alone_pick_nearly_as_well():
    tables = two_tables(gemm_model(), 0)
    assert score(lambda shape: tables.ranked(shape)[0], UNSEEN[:25]) > 0.96
    assert tables.ranked(LARGE)[0]["num_stages"] == 4
    assert tables.ranked(LARGE | {"k": 32})[0]["num_stages"] == 2
    choice, line = pick_by_tables(gemm_model(), LARGE)
    assert choice.predicted_us == pytest.approx(law_us(LARGE, choice.config), rel=0.1)
    assert line.startswith("Two tables (row from wave 9, L anchor 64): 128×128×32 w4 s4")
    assert tables.ranked({"m": 10**6, "n": 10**5, "k": 2048})[0] == CONFIGS[-1]


def test_a_model_survives_storage_and_refuses_a_newer_or_damaged_one():
    saved = json.loads(gemm_model().to_json())
    assert Model.from_json(json.dumps(saved)).predict(UNSEEN) == pytest.approx(
        gemm_model().predict(UNSEEN), rel=1e-3
    )
    unscaled = replace(gemm_model(), residuals=replace(gemm_model().residuals, inverse_scales=np.ones(4)))
    first = saved | {"format": 1, "residuals": {n: saved["residuals"][n] for n in ("centres", "weights")}}
    assert Model.from_json(json.dumps(first)).predict(UNSEEN) == pytest.approx(
        unscaled.predict(UNSEEN), rel=1e-3
    )
    with pytest.raises(TuningError, match="newer Wavescope"):
        Model.from_json(json.dumps(saved | {"format": 3}))
    with pytest.raises(TuningError, match="damaged"):
        Model.from_json(json.dumps(saved | {"configs": saved["configs"] * 2}))


def test_two_sizes_are_too_thin():
    with pytest.raises(TooThinError, match="3 sizes or more; these cover 2"):
        fitted(trials_of(random_shapes(2)))


def test_specializations_of_one_size_are_held_out_together():
    observed = observations(
        trials_of(random_shapes(20, layout="nn") + random_shapes(20, layout="nt"), CONFIGS[:1])
    )
    training = split_by_size(observed, seed=0)
    assert training.sum() == 28
    assert not set(observed.size_ids[training]) & set(observed.size_ids[~training])


def test_held_out_shapes_do_not_reach_the_fit():
    observed = observations(trials_of(random_shapes(30)))
    slowed = np.where(split_by_size(observed, seed=0)[:, None], 1, 2) * observed.latency_us
    assert hold_out(replace(observed, latency_us=slowed), SMS, seed=0).error == pytest.approx(0.5, abs=0.02)


def test_scores_are_those_of_the_shapes_that_offered_a_choice():
    picks = {"candidates": [3, 3, 2], "best_us": 1.0, "picked_us": [1, 4, 99], "single_us": [4, 4, 99]}
    expected = {"shapes": 2, "score": 0.5, "fifth_percentile": 0.2875, "worst": 0.25}
    assert scores(pd.DataFrame(picks)) == pytest.approx(expected | {"best_single_config": 0.25})


def test_the_sm_count_shows_in_the_timings():
    assert infer_sm_count(observations(trials_of(random_shapes(60)))) == SMS


def test_picks_on_real_cutlass_timings_beat_the_best_single_config(shared):
    timings = read_timings([shared / "gpu-timings" / "cutlass-profiler"])
    observed = Observations.of(timings.trials, timings.mapping)
    assert infer_sm_count(observed) == 68
    result = scores(hold_out(observed, 68, seed=0).picks)
    assert result["score"] > max(0.97, result["best_single_config"])
