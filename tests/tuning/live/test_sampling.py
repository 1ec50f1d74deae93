"""The plan and the loop, against a made-up GPU whose true latencies are known."""

import json
import math
from collections import defaultdict

import numpy as np
import pytest

from wavescope.errors import LimitError
from wavescope.tuning.errors import TuningError
from wavescope.tuning.live.calibration import calibrate, planned_timings, surviving_micros
from wavescope.tuning.live.devices import Device
from wavescope.tuning.live.effort import EFFORTS
from wavescope.tuning.live.orders import LoadedKernel
from wavescope.tuning.live.sampling import cells, cover, sampling_plans, staircase
from wavescope.tuning.model.fitting import fit
from wavescope.tuning.shapes.geometry import Launch
from wavescope.tuning.shapes.mapping import BUILT_IN, GEMM, GROUPED_GEMM, key
from wavescope.tuning.shapes.random_shapes import draw_shapes, typical_shape, why_invalid
from wavescope.tuning.shapes.space import bounds
from wavescope.tuning.trials import Trial, trials_table
from wavescope.tuning.tunables.catalog import KERNELS, default_space
from wavescope.tuning.tunables.tunable import combinations

SMS = 132
CONFIGS = combinations(block_m=(16, 64, 128), block_n=(32, 128), block_k=(64,), num_stages=(1, 2, 3, 4))


def kernel(name="gemm", memory_gib=80, **settings):
    device = Device("cuda", "toy", SMS, memory_gib, {})
    return LoadedKernel(device, BUILT_IN[name], default_space(name, "cuda").with_settings(settings), CONFIGS)


def true_us(shape, config):
    launch = Launch.of(GEMM, shape, config, SMS)
    step = 0.1 + config["block_m"] * config["block_n"] / 20_000
    penalty = {1: 2.0, 2: 1.2, 3: 1.0, 4: 1.1}[config["num_stages"]]
    return 3 + launch.waves * (1 + launch.loops * step * penalty)


def run(toy, effort="quick", judge=lambda shape, config: Trial(shape, config, true_us(shape, config))):
    effort, (plan,) = sampling_plans(toy, EFFORTS[effort], seed=0)
    stages = defaultdict(list)

    def measure(stage, orders):
        trials = [judge(order.shape, config) for order in orders for config in order.configs]
        stages[stage] += trials
        return trials

    return calibrate(toy, plan, effort, measure, np.random.default_rng(0)), stages, plan


def test_picks_on_unseen_shapes_are_nearly_the_best_from_few_timings():
    toy = kernel()
    trials, _, plan = run(toy)
    model = fit(trials_table(trials).to_pandas(), GEMM, SMS, sampled=True)
    shapes = draw_shapes(GEMM, toy.space, toy.space.each_specialization()[0], 200, np.random.default_rng(9))
    ratios = [min(true_us(s, c) for c in CONFIGS) / true_us(s, model.best(s)) for s in shapes]
    assert np.exp(np.log(ratios).mean()) > 0.98
    assert len(trials) <= sum(count for _, count in planned_timings(toy, plan, EFFORTS["quick"]))
    assert len(trials) < len(shapes) * len(CONFIGS) / 10


def test_a_hopeless_micro_is_timed_once_and_only_winners_sweep():
    _, stages, _ = run(kernel())
    screened = [
        trial for trial in stages["Finding each tile's best settings"] if trial.config["num_stages"] == 1
    ]
    assert len(screened) == 6
    assert {trial.config["num_stages"] for trial in stages["Timing each tile from few waves to many"]} == {3}


def test_a_micro_that_wins_on_one_screening_shape_alone_is_kept():
    times = {1: (10, 10), 2: (9, 30), 3: (9.9, 10.2), 4: (20, 20)}
    trials = [Trial({"m": m}, c, times[c["num_stages"]][m]) for c in CONFIGS[:4] for m in (0, 1)]
    (kept,) = surviving_micros(kernel(), trials, 3).values()
    assert [config["num_stages"] for config in kept] == [1, 2]


@pytest.mark.parametrize(("latency_us", "stages"), [(9.8, 1), (7.0, 2)])
def test_other_macros_overrule_a_narrow_win_but_not_a_clear_one(latency_us, stages):
    trials = [Trial({"m": 1}, config, 9.5 + config["num_stages"] / 2) for config in CONFIGS]
    trials[1] = Trial({"m": 1}, CONFIGS[1], latency_us)
    first, *_ = surviving_micros(kernel(), trials, 1).values()
    assert first[0]["num_stages"] == stages


def test_wrong_and_failing_configs_leave_the_race():
    def judge(shape, config):
        if config["num_stages"] == 3 or config["block_m"] == 128:
            return Trial(shape, config, None, status="wrong" if config["num_stages"] == 3 else "failed")
        return Trial(shape, config, true_us(shape, config))

    trials, stages, _ = run(kernel(), judge=judge)
    assert sum(trial.status == "wrong" for trial in trials) == 6
    assert all(
        t.status == "ok"
        for t in stages["Timing each tile from few waves to many"]
        + stages["Timing the likely winners on new shapes"]
    )


def test_every_macro_is_sampled_at_both_ends_of_its_first_waves_at_several_loop_counts():
    _, (plan,) = sampling_plans(kernel(), EFFORTS["full"], seed=0)
    for index, macro in enumerate(plan.macros):
        launches = [Launch.of(GEMM, shape, macro, SMS) for shape, macros in plan.sweep if index in macros]
        for wave in (2, 3, 4):
            own = [launch for launch in launches if launch.waves == wave]
            assert min(x.last_wave_fill for x in own) < 0.15 < 0.85 < max(x.last_wave_fill for x in own)
            assert len({int(math.log2(x.loops)) for x in own}) >= 3
        assert sum(x.waves == 1 for x in launches) > sum(x.waves == 2 for x in launches)


@pytest.mark.parametrize("sm_count", [1, 2, 132])
@pytest.mark.parametrize("effort", EFFORTS)
def test_the_cover_fills_each_cell_exactly_once(sm_count, effort):
    rng = np.random.default_rng(0)
    grid, loops = np.ceil(2 ** rng.uniform(0, [[[13]], [[7]]], size=(2, 400, 5)))
    cell = cells(grid, loops, sm_count, EFFORTS[effort])
    chosen = cover(cell)
    for macro in range(5):
        filled = [cell[shape, macro] for shape, macros in chosen.items() if macro in macros]
        assert sorted(filled) == sorted(set(cell[:, macro]) - {-1})


def test_the_staircase_straddles_wave_edges():
    toy, config = kernel(), CONFIGS[-1]
    shapes = staircase(toy, [{"m": 1, "n": 4096, "k": 512, "batch": 1}], config, np.random.default_rng(0))
    assert [shape["m"] for shape in shapes[:4]] == [512, 513, 1024, 1025]
    assert [Launch.of(GEMM, shape, config, SMS).waves for shape in shapes[:4]] == [1, 2, 2, 3]


def test_the_plan_follows_the_seed():
    first, again, other = (sampling_plans(kernel(), EFFORTS["quick"], seed)[1] for seed in (1, 1, 2))
    assert first == again != other


def test_a_single_shape_is_timed_without_a_fit():
    trials, _, _ = run(kernel(m="64", n="256", k="256"))
    assert {json.loads(key(trial.shape))["m"] for trial in trials} == {64}
    assert {key(trial.config) for trial in trials} == set(map(key, CONFIGS))


@pytest.mark.parametrize("backend", ["cpu", "cuda", "interpreter"])
@pytest.mark.parametrize("name", KERNELS)
def test_drawn_shapes_are_valid_and_inside_the_space(name, backend):
    mapping, space = BUILT_IN[name], default_space(name, backend)
    shapes = draw_shapes(mapping, space, space.each_specialization()[0], 200, np.random.default_rng(0))
    for shape in [*shapes, typical_shape(mapping, space)]:
        assert why_invalid(mapping, shape) is None
        assert all(bounds(size)[0] <= shape[dim] <= bounds(size)[1] for dim, size in space.sizes.items())


def test_routing_is_uneven_and_sends_each_token_to_distinct_experts():
    space = kernel("grouped_gemm", m="256", experts="8", topk="4").space
    routings = [s["counts"] for s in draw_shapes(GROUPED_GEMM, space, {}, 100, np.random.default_rng(0))]
    assert all(sum(counts) == 1024 and max(counts) <= 256 for counts in routings)
    assert min(map(min, routings)) < 16


def test_impossible_and_oversized_spaces_are_refused():
    with pytest.raises(TuningError, match="topk must not exceed experts"):
        sampling_plans(kernel("grouped_gemm", experts="2", topk="4"), EFFORTS["quick"], 0)
    with pytest.raises(LimitError, match="too much to check in 80 GiB"):
        sampling_plans(kernel(n="1000000", k="1000000"), EFFORTS["quick"], 0)
    with pytest.raises(LimitError, match="too much to check in 24 GiB"):  # idle experts take memory too
        sampling_plans(
            kernel("grouped_gemm", 24, m="1", experts="128", n="8192", k="8192"), EFFORTS["quick"], 0
        )
    with pytest.raises(LimitError, match="the limit is 4,096"):
        sampling_plans(kernel("grouped_gemm", experts="2000000000"), EFFORTS["quick"], 0)
