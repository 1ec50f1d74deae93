from wavescope.tuning.live.failures import failure_notes
from wavescope.tuning.trials import Trial


def test_each_kind_of_failure_gets_a_note_with_an_example():
    outcomes = {"good": "ok ok failed", "odd": "ok failed failed", "big": "failed failed", "bad": "wrong ok"}
    trials = [
        Trial({"n": n}, {"is": name}, 1.0 if status == "ok" else None, status=status, reason="why")
        for name, statuses in outcomes.items()
        for n, status in enumerate(statuses.split(), start=1)
    ]
    assert [note.partition(": why")[0] for note in failure_notes(trials)] == [
        '1 config gave wrong output, and will not be picked. One is {"is":"bad"} at n=1',
        'No config ran on 1 of the shapes, so picks say nothing there: {"is":"good"} at n=3',
        '1 config did not run, and will not be picked. One is {"is":"big"} at n=1',
        '1 config failed on only some shapes. One is {"is":"odd"} at n=2',
    ]
    assert failure_notes([trial for trial in trials if trial.status == "ok"]) == []
