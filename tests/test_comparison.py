import math

import pytest

from support.runs import ended_run
from wavescope.comparison import Comparison, Metric, compare_results, compare_settings
from wavescope.store.store import RunError


@pytest.mark.parametrize(
    ("metric", "verdict"),
    [
        (Metric("t", "us", 100, 100), "same"),
        (Metric("t", "us", 100, 104, noise=0.05), "within noise"),
        (Metric("t", "us", 100, 106, noise=0.05), "worse"),
        (Metric("t", "us", 100, 90), "better"),
        (Metric("speed-up", "x", 2, 1, lower_is_better=False), "worse"),
        (Metric("t", "cycles", 0, 1), "worse"),
        (Metric("t", "us", math.nan, 1), "unknown"),
        (Metric("t", "us", 0, math.nan), "unknown"),
    ],
)
def test_verdicts(metric, verdict):
    assert metric.verdict == verdict


def test_a_regression_must_pass_both_the_threshold_and_the_noise():
    metrics = [
        Metric("small", "us", 100, 102),
        Metric("noisy", "us", 100, 120, noise=0.3),
        Metric("advisory", "us", 100, 200, gates=False),
        Metric("real", "us", 100, 120, noise=0.1),
    ]
    assert [metric.name for metric in Comparison(metrics).regressions(0.05)] == ["real"]


def test_only_settings_that_differ_are_listed(store):
    old = ended_run(store, "tuning", params={"a": 1, "b": 2}, environment={"versions": {"torch": "1"}})
    new = ended_run(store, "tuning", params={"a": 1, "c": [3]}, environment={"versions": {"torch": "2"}})
    assert sorted(compare_settings(store, old, new).to_numpy().tolist()) == [
        ["b", "2", ""],
        ["c", "", "[3]"],
        ["environment.versions.torch", "1", "2"],
    ]


def test_runs_of_two_kinds_are_not_compared(store):
    with pytest.raises(RunError, match="Choose two runs of one kind"):
        compare_results(store, ended_run(store, "tuning"), ended_run(store, "cycles"))
