"""Which config wins where, and why a pick wins, against the law that made the timings."""

from dataclasses import replace

import numpy as np
import pytest

from support.timings import CONFIGS, gemm_model, law_us
from wavescope.tuning.analysis.landscape import Axis, Cells, Landscape
from wavescope.tuning.analysis.picking import pick
from wavescope.tuning.shapes.labels import config_label

BASE, AXES = {"k": 1024}, [Axis("m", 1, 512), Axis("n", 1, 512)]


def indices(*places):
    return [gemm_model().configs.index(CONFIGS[place]) for place in places]


def with_coverage(**arrays):
    return replace(gemm_model(), coverage=replace(gemm_model().coverage, **arrays))


@pytest.mark.parametrize("places", [(1, 3, 7), (7, 1, 3)])
def test_each_shapes_winner_is_the_fastest_of_all_the_chosen(places):
    race, cells = Landscape(gemm_model()).head_to_head(BASE, AXES, indices(*places)), Cells.of(*AXES)
    shapes = [BASE | {"m": int(m), "n": int(n)} for n in cells.ys[::4] for m in cells.xs[::4]]
    true_us = np.array([[law_us(shape, CONFIGS[place]) for place in places] for shape in shapes])
    winner, lead = (each.reshape(len(cells.ys), -1)[::4, ::4].ravel() for each in (race.winner, race.lead))
    first, second = np.sort(true_us).T[:2]
    assert (winner == true_us.argmin(axis=1))[second / first > 1.1].all()
    assert lead == pytest.approx(second / first - 1, abs=0.1)
    assert race.answer.startswith(race.labels[np.bincount(race.winner + 1)[1:].argmax()])
    assert race.sentence(places.index(1)).startswith("wins mostly where")


def test_a_lead_within_the_models_error_wins_nothing():
    race = Landscape(replace(gemm_model(), error=0.5)).head_to_head(BASE, AXES, indices(0, 1))
    assert race.answer.startswith("None of these configs is clearly the fastest")
    assert race.sentence(1) == "wins nowhere by more than noise."
    assert "too close to call" in race.verdict_at(0)


def test_a_config_that_gave_wrong_results_cannot_win():
    eligible, (slow, wrong) = gemm_model().coverage.eligible.copy(), indices(0, 1)
    eligible[:, wrong] = 0
    race = Landscape(with_coverage(eligible=eligible)).head_to_head(BASE, AXES, [slow, wrong])
    assert set(race.winner) == {0}
    assert race.sentence(1).startswith("cannot win")


def test_a_pick_says_why_it_beats_the_best_other_tile():
    why = pick(gemm_model(), {"m": 64, "n": 160, "k": 2048}).why
    assert why.startswith("The best other tile, 32×64×32 w4 s4, takes ")
    assert why.endswith("keep 100% of the device busy over 1 wave; the other's 6 keep 30% busy over 1.")


def test_a_runner_up_that_looks_faster_comes_with_its_reason():
    shape, margin = {"m": 2048, "n": 2048, "k": 2048}, gemm_model().coverage.margin.copy()
    fastest = gemm_model().best(shape)
    margin[gemm_model().configs.index(fastest)] = 0.5
    chosen = pick(with_coverage(margin=margin), shape)
    assert chosen.config != fastest
    assert f"{config_label(fastest)} looks " in chosen.why
    assert "too few to trust" in chosen.why
