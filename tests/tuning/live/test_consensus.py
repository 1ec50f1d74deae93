from dataclasses import replace

import pytest
import torch

from support import toy_kernels
from support.runs import run_here
from wavescope.tuning.errors import TuningError
from wavescope.tuning.live.consensus import consensus, output_of
from wavescope.tuning.run.live_requests import tune_request
from wavescope.tuning.run.runs import stored_trials
from wavescope.tuning.tunables.user_kernel import UserFile, tunable_of

X = torch.arange(1.0, 9.0)


def judged(run, count):
    """Whether each config passes."""
    configs = [{"block": block} for block in range(1, count + 1)]
    spec = replace(toy_kernels.spec, reference=None, configs=configs, run=run)
    kernel = tunable_of(spec, UserFile("mine.py", b"", "spec"))
    expected = consensus(kernel, {}, [X], (), lambda error: None)
    return [not expected.mismatch(output_of(kernel, config, [X])) for config in configs]


@pytest.mark.parametrize("wrong", [1, 2, 5])
def test_the_odd_one_out_is_wrong_wherever_it_stands(wrong):
    assert judged(lambda x, block: x * (2 + (block == wrong)), 5) == [block != wrong for block in range(1, 6)]


def test_an_output_left_unwritten_loses_even_to_a_minority():
    def run(x, block):
        out = torch.empty_like(x)
        out[: 8 if block == 2 else 4] = 1
        return out

    assert judged(run, 3) == [False, True, False]


def test_a_kernel_that_returns_nothing_is_judged_by_its_inputs():
    def run(x, block):
        x *= 2 + (block == 1)

    assert judged(run, 3) == [False, True, True]


def test_configs_that_all_differ_end_the_run_with_advice():
    with pytest.raises(TuningError, match=r"No two configs agree .* Give the spec a `reference`"):
        judged(lambda x, block: x * block, 4)


def test_a_run_with_no_reference_says_so_and_outlives_a_crashing_voter(store, brief):
    run = run_here(store, tune_request(f"{toy_kernels.__file__}:unreferenced", threads=1))
    assert run.status == "done", run.error
    assert "This is a weaker check" in run.summary["notes"][0]
    trials = stored_trials(store, run.id)
    moods = trials["config"].str.extract('"mood":"([^"]*)"')[0].dropna()
    assert {mood: set(own) for mood, own in trials["status"].groupby(moods)} == {
        "fine": {"ok"}, "crashes": {"failed"}, "skips a tile": {"wrong"},
    }  # fmt: skip
