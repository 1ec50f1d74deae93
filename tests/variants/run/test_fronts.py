"""Runs that search generation or a workload, and runs that hold a front of plans under an error bound."""

import pytest
import torch
import transformers

import wavescope
from support.runs import run_here
from support.variants import mlp
from wavescope.exporting import export_run
from wavescope.variants.errors import PlanError, SearchError
from wavescope.variants.models.prose import Prose, default_text
from wavescope.variants.run import face
from wavescope.variants.run.requests import search_request
from wavescope.variants.settings import Settings

SIZES = {"vocab_size": 384, "hidden_size": 64, "intermediate_size": 256, "num_attention_heads": 2}


def saved(folder, model):
    model.save_pretrained(folder)
    transformers.ByT5Tokenizer().save_pretrained(folder)
    return f"hf:{folder}"


def test_generation_is_timed_by_token_and_each_plan_of_its_front_keeps_its_error(store, tmp_path):
    torch.manual_seed(0)
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**SIZES, num_hidden_layers=1)).eval()
    request = search_request(saved(tmp_path, model), ["1x12"], Settings(1, max_error=0.02), generate=True)
    run = run_here(store, request)
    summary, front = face.summary_of(run), face.results(store, run.id).front
    assert front.shapes == list(summary.latency_us) == ["1x12, first token", "1x12, next token"]
    for system, at in summary.generation["1x12"].items():
        assert at["first_token_ms"] == pytest.approx(summary.latency_us["1x12, first token"][system] / 1e3)
        assert at["tokens_per_s"] == pytest.approx(1e6 / summary.latency_us["1x12, next token"][system])
    assert summary.accuracy["error"] == front.points["error"][front.chosen] <= 0.02
    assert summary.accuracy["kl"] is not None
    assert "passages of Python's manual" in summary.notes[0]
    assert len(front.at("1x12, next token")) == len(front.points) > 1
    prompt = Prose(transformers.ByT5Tokenizer(), "Words that no search has read. " * 9, "cpu")(1, 20)
    options = {"max_new_tokens": 1, "output_logits": True, "return_dict_in_generate": True}
    [expected] = model.generate(prompt, **options).logits
    for point in front.points.itertuples():
        export_run(store, run, "plan", tmp_path / "plan.json", {"point": str(point.point)})
        wavescope.accelerate(model, plan=tmp_path / "plan.json", strict=True)
        [found] = model.generate(prompt, **options).logits
        assert (found - expected).norm() / expected.norm() < 3 * point.error + 1e-5
    with pytest.raises(PlanError, match=f"Its points are 0 to {point.point}"):
        export_run(store, run, "plan", tmp_path / "plan.json", {"point": "99"})


def test_the_error_is_checked_on_the_users_own_text(store, tmp_path):
    name = saved(tmp_path, transformers.BertModel(transformers.BertConfig(**SIZES, num_hidden_layers=1)))
    (text := tmp_path / "mine.txt").write_text(default_text()[:2000], encoding="utf-16")
    run = run_here(store, search_request(name, ["1x9", "2x30"], Settings(0.5, max_error=0.05), text=text))
    search = face.results(store, run.id)
    assert "--max-error 0.05 --text mine.txt" in run.command
    assert not any("Python's manual" in note for note in run.summary["notes"])
    assert run.summary["accuracy"]["worst_cosine"] > 0.99
    assert search.front.shapes == list(search.front.layers["shape"].unique()) == ["1x9", "2x30"]
    assert search.front.shares(search.front.chosen).groupby("shape")["share"].sum().tolist() == pytest.approx(
        [1, 1]
    )
    with pytest.raises(SearchError, match="2,000 characters are too few"):
        run_here(store, search_request(name, ["4x400"], Settings(max_error=0.05), text=text))
    with pytest.raises(SearchError, match="BertModel, which writes no text"):
        run_here(store, search_request(name, generate=True))


def test_no_passage_is_handed_out_twice():
    tokenizer = transformers.ByT5Tokenizer()
    prose = Prose(tokenizer, "abcdefghijklmnopqrstuvwxyz", "cpu")
    rows = [*prose(2, 4), *prose(1, 6)]
    assert tokenizer.batch_decode(rows, skip_special_tokens=True) == ["abc", "def", "ghijk"]


def test_accelerate_stores_all_of_a_workloads_kinds_of_call_as_one_run(store, tmp_path):
    parts = torch.nn.ModuleDict({"first": mlp(), "second": mlp()}).eval()
    x = torch.randn(3, 32)
    with torch.no_grad():
        expected = parts["second"](parts["first"](x))
        wavescope.accelerate(parts, lambda: parts["second"](parts["first"](x)), budget_s=0.1, db=store.path)
        [run] = store.runs()
        search = face.results(store, run.id)
        assert (run.summary["parts"], list(run.summary["latency_us"])) == (2, ["the workload"])
        first, second = map(search.shapes_of, sorted(search.subgraphs["subgraph"]))
        assert second == [f"{shape} (part 2)" for shape in first]
        export_run(store, run, "plan", tmp_path / "plan.json", {"pin": "original"})
        wavescope.accelerate(parts, plan=tmp_path / "plan.json", strict=True)
        torch.testing.assert_close(parts["second"](parts["first"](x)), expected)
    with pytest.raises(PlanError, match="several parts"):
        export_run(store, run, "plan", tmp_path / "plan.json", {"pin": "s0v1"})


@pytest.mark.parametrize(
    ("precision", "words"),
    [
        ("bf16-bf16", "bf16"),
        ("int8g32-int16", "int8 weights in groups of 32, int16 activations"),
        ("exact", "exact"),
    ],
)
def test_a_precision_is_put_in_words(precision, words):
    assert face.precision_words(precision) == words
