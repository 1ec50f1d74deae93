"""No verdict without grounds, in any engine."""

import itertools
import json
import math
from dataclasses import replace

import pandas as pd
import pytest

from support.cli import wavescope, wavescope_json
from support.runs import ended_run, run_here
from support.timings import imported, plain_table, random_shapes, trials_of
from wavescope.comparison import Comparison, Metric, compare_results, same_subject
from wavescope.cycles.run.requests import trace_request
from wavescope.store.samples import load_samples
from wavescope.variants.run.verdict import Claim

TABLE = plain_table(trials_of(random_shapes(24)))
FASTER = TABLE.assign(latency_us=TABLE["latency_us"] / 2)


@pytest.fixture
def samples(store):
    return {run.name: run for run in load_samples(store)}


def withheld(store, baseline, candidate):
    """The opening sentence, once it is clear that nothing else gives a verdict."""
    found = compare_results(store, baseline, candidate)
    tables = [found.metric_table(), *found.tables.values()]
    assert {each for table in tables if "verdict" in table for each in table["verdict"]} <= {"no verdict"}
    assert (found.verdict, found.regressions(0)) == ("no verdict", [])
    return found.answer


@pytest.mark.parametrize(
    ("pairs", "verdict", "answer"),
    [
        ([(50, 40), (9, 9)], "better", "The candidate is better: the t falls by 20.0%, from 50 to 40 µs."),
        ([(0, 4)], "worse", "The candidate is worse: the t rises from 0 to 4 µs."),
        ([(50, 40), (10, 20)], "mixed", "from 50 to 40 µs, but the t rises by 100.0%, from 10 to 20 µs."),
        ([(50, 49)], "within noise", "from 50 to 49 µs, and noise alone can move it by 5.0%."),
        ([(50, 50)], "same", "No change: the t stays at 50 µs."),
        ([(math.nan, 1)], "no verdict", "The runs have no figure in common."),
    ],
)
def test_the_answer_gives_the_verdict_and_its_figures(pairs, verdict, answer):
    found = Comparison([Metric("t", "µs", *pair, noise=0.05) for pair in pairs])
    assert found.verdict == verdict
    assert found.answer.endswith(answer)
    assert not found.metric_table()["change_percent"].map(math.isinf).any()


def test_of_the_samples_only_a_program_and_its_improvement_get_a_verdict(store, samples):
    for old, new in itertools.combinations(samples.values(), 2):
        if old.kind == new.kind and old.name.split()[0] != new.name.split()[0]:
            assert withheld(store, old, new).startswith("No verdict. "), (old.name, new.name)
    pair = samples["packet-queue"], samples["packet-queue improved"]
    found = compare_results(store, *pair)
    assert found.answer == "The candidate is better: the run time falls by 80.3%, from 4,025 to 791 cycles."
    assert found.reasons.startswith("Both leave the same final memories")
    assert same_subject(*pair)
    assert not same_subject(samples["minilm"], samples["Built-in decoder with adapters"])


def test_an_unfinished_run_of_any_kind_gets_none(store, samples):
    for run in samples.values():
        assert compare_results(store, run, run).verdict == "same"
        assert "The candidate was cancelled" in withheld(store, run, replace(run, status="cancelled"))
        assert "The baseline failed" in withheld(store, ended_run(store, run.kind), run)


def test_speed_bought_with_precision_gets_none(store, samples):
    exact = samples["minilm"]
    rounded = replace(exact, params={**exact.params, "max_error": 0.02})
    assert "may have no error, and the candidate an error of 0.02" in withheld(store, exact, rounded)


@pytest.mark.parametrize("name", ["matmul", "dma"])
@pytest.mark.parametrize("whole_lines", [False, True])
def test_a_trace_is_not_beaten_by_its_own_beginning(store, samples, tmp_path, name, whole_lines):
    run = samples[name]
    [file] = [file for file in store.files(run.id) if file.name.endswith(".vcd")]
    text = store.file(run.id, file.name).read_bytes()
    start = text[: text.index(b"\n#", len(text) // 2) + (1 if whole_lines else 3)]
    (path := tmp_path / "start.vcd").write_bytes(start)
    answer = withheld(store, run, run_here(store, trace_request(path)))
    assert any(why in answer for why in ("had not finished", "is cut off", "different amounts of work"))


def test_fewer_cycles_for_other_memories_fail_the_command_with_the_word_that_differs(store, samples):
    old, new = samples["packet-queue"], samples["packet-queue improved"]
    name, words = next(iter(new.summary["memories"].items()))
    was, words[1] = words[1], 123456
    with store.write() as db:
        db.update_run(new.id, summary=new.summary)
    answer = withheld(store, old, store.run(new.id))
    assert f"{name}[1] is {was} in the baseline and 123456 in the candidate" in answer
    failed = wavescope("compare", old.id, new.id, "--fail-above", 5, status=1)
    assert failed.stdout.startswith(answer)
    assert "better" not in failed.stdout
    printed = wavescope_json("compare", old.id, new.id)
    assert (printed["verdict"], printed["answer"]) == ("no verdict", answer)
    assert json.dumps(printed["tables"]["Final memories, where they differ"]).count("address") == 1


def test_timings_must_be_of_the_same_problem_and_right(store, tmp_path):
    old = imported(store, tmp_path, TABLE.assign(dtype="fp32"))
    unstated = compare_results(store, old, imported(store, tmp_path, FASTER))
    assert unstated.verdict == "better"
    assert "Only the baseline states dtype=float32" in unstated.reasons
    half = imported(store, tmp_path, FASTER.assign(dtype="fp16"))
    assert "dtype=float32 and the candidate dtype=float16" in withheld(store, old, half)
    status = (FASTER["m"] == FASTER["m"][0]).map({True: "wrong", False: "ok"})
    broken = imported(store, tmp_path, FASTER.assign(dtype="fp32", status=status))
    assert "The candidate gives wrong results with every config at" in withheld(store, old, broken)


@pytest.mark.parametrize(
    ("speedups", "noises", "headline"),
    [
        ((6.7, 0.81), (1.17, 0.1), "within noise of eager"),
        ((6.7, 0.81), (0.01, 0.01), "2.33× over eager (slower at 8x128)"),
        ((2, 2), (0.01, 0.01), "2.00× over eager"),
        ((1.01, 1.01), (0, 0), "within noise of eager"),
    ],
)
def test_a_search_claims_only_what_clears_its_noise(speedups, noises, headline):
    rows = pd.DataFrame({"shape": ["1x16", "8x128"], "speedup": speedups, "noise": noises})
    claim = Claim.of("eager", rows)
    assert claim.headline == headline
    assert claim.sentence.startswith("Too close to call") == ("noise" in headline)
