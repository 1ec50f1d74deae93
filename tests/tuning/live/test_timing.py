import itertools

from wavescope.tuning.live import timing


def test_rounds_from_a_disturbed_spell_are_run_again_and_left_out(monkeypatch):
    calls = [lambda: 1000, lambda: 2000]
    slowness = itertools.chain([1] * 4, [9] * 6, itertools.repeat(1))
    monkeypatch.setattr(timing, "_fastest_us", lambda call, _: call() * next(slowness))
    assert timing.time_on_cpu(calls, budget_ms=0) == [[1000] * 5, [2000] * 5]


def test_a_machine_that_never_calms_costs_three_times_the_rounds_at_most(monkeypatch):
    turn = itertools.count(1)
    monkeypatch.setattr(timing, "_fastest_us", lambda *_: 1000 * next(turn))
    assert timing.time_on_cpu([print], budget_ms=0) == [[2000, 3000, 4000, 5000, 6000]]
    assert next(turn) == 17


def test_a_cpu_timing_ignores_interference_in_up_to_half_its_repeats():
    assert timing.undisturbed_us([30, 10, 12, 500, 11, 25]) == 11
