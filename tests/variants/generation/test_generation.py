"""Transformers' own `generate` on accelerated tiny models, against the same models' eager results."""

import copy
import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import transformers

import wavescope
from support.language_models import prompt, tiny
from wavescope.variants.generation import prologue, replay
from wavescope.variants.runtime.lowering import lower
from wavescope.variants.serving.original import originals

EVERYTHING = {"return_dict_in_generate": True, "output_logits": True}


def accelerated(model, **options):
    def workload():
        return model.generate(**prompt(model, 5), max_new_tokens=4)

    return wavescope.accelerate(model, workload, **{"budget_s": 0.1, "strict": True} | options)


def generate(model, inputs, tokens=9, **options):
    torch.manual_seed(1)
    return model.generate(**inputs, max_new_tokens=tokens, **EVERYTHING, **options)


def assert_alike(found, expected):
    assert torch.equal(found.sequences, expected.sequences)
    torch.testing.assert_close(found.logits, expected.logits, rtol=1e-4, atol=1e-4)


def assert_as_eager(model, inputs, tokens=9, **options):
    found = generate(model, inputs, tokens, **options)
    with originals():
        assert_alike(found, generate(model, inputs, tokens, **options))
    return found


def continued(turn, *tokens):
    """The inputs of a second turn."""
    ids = torch.cat([turn.sequences, torch.tensor([tokens])], 1)
    return {"input_ids": ids, "attention_mask": torch.ones_like(ids)}


def replays(handle):
    [(_, server)] = [pair for host in handle._hosts for pair in host._servers if pair[0].name == "generation"]
    return list(server._bound.replays.values())


@pytest.fixture(scope="module")
def served():
    model = tiny("llama", max_position_embeddings=4096)
    return model, accelerated(model)


@pytest.fixture
def model(served):
    return served[0]


@pytest.mark.parametrize(
    "family", ["gpt2", "qwen3", "gemma2", "gemma3_text", "mistral", "phi", "opt", "bart", "t5", "whisper"]
)
def test_each_family_is_served_at_sizes_that_the_workload_never_had(family):
    model = tiny(family)
    handle = accelerated(model)
    for lengths, options in [((1,), {}), ((9, 3, 7), {}), ((4, 4), {}), ((4, 2), {"num_beams": 3})]:
        assert_as_eager(model, prompt(model, *lengths, seed=1), **options)
    assert handle.report().served >= 4 * 9
    before = replays(handle)
    assert_as_eager(model, prompt(model, 5, 8, 2), 12)
    assert replays(handle) == before != []


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"do_sample": True, "top_k": 20, "num_return_sequences": 2},
        {"num_beams": 4, "num_return_sequences": 2},
        {"prefill_chunk_size": 4},
    ],
    ids=["greedy", "sampling", "beams", "chunked prompt"],
)
@pytest.mark.parametrize("lengths", [(1,), (13,), (13, 1, 6)], ids=str)
def test_tokens_and_logits_are_eagers(model, lengths, options):
    assert_as_eager(model, prompt(model, *lengths), **options)


def test_guessing_ahead_crops_the_cache_and_asks_for_several_logits(model):
    ids = prompt(model, 4)["input_ids"].repeat(1, 4)
    assert_as_eager(model, {"input_ids": ids}, 20, prompt_lookup_num_tokens=3)


def test_a_streamer_gets_each_token(model):
    class Streamer(list):
        put = list.append

        def end(self):
            self.append(None)

    found = generate(model, prompt(model, 5), streamer=(streamed := Streamer()))
    assert streamed[-1] is None
    assert torch.equal(torch.cat([tokens.flatten() for tokens in streamed[:-1]]), found.sequences[0])


def test_a_context_of_2000_tokens_and_a_cache_that_outgrows_its_room(model):
    assert_as_eager(model, prompt(model, 2000), 5)
    assert_as_eager(model, prompt(model, 3), 300)


@pytest.mark.parametrize("carry", [lambda x: x, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_second_turn_reuses_the_cache(model, carry):
    with torch.inference_mode():
        first = generate(model, prompt(model, 6))
    assert type(first.past_key_values) is transformers.DynamicCache
    second = generate(model, continued(first, 5, 6, 7), past_key_values=carry(first.past_key_values))
    with originals():
        assert_alike(second, generate(model, continued(first, 5, 6, 7)))


def test_the_original_and_the_graph_can_extend_each_others_caches(model):
    first = generate(model, prompt(model, 6))
    with originals():
        second = generate(model, continued(first, 5), past_key_values=first.past_key_values)
    third = generate(model, continued(second, 8, 9), past_key_values=second.past_key_values)
    with originals():
        assert_alike(third, generate(model, continued(second, 8, 9)))


@torch.no_grad()
def test_appending_leaves_the_cache_where_it_is_and_earlier_tensors_as_they_were(model):
    cache = transformers.DynamicCache()
    ids = prompt(model, 40)["input_ids"]

    def extend(start, stop):
        positions = torch.arange(start, stop)[None]
        model(
            ids[:, start:stop],
            position_ids=positions,
            past_key_values=cache,
            use_cache=True,
            return_dict=True,
        )
        return cache.layers[1].values

    before = extend(0, 8)
    assert {extend(start, start + 1).data_ptr() for start in range(8, 30)} == {before.data_ptr()}
    longest, expected = cache.layers[1].values, cache.layers[1].values.clone()
    cache.crop(-10)
    ids = ids.flip(1)
    assert extend(20, 25).shape[2] == 25
    assert torch.equal(longest, expected)


def test_a_step_on_packed_weights_is_one_tape_whatever_the_caches_length(served, monkeypatch):
    model, handle = served
    dispatcher = handle._kinds[0].dispatcher
    program, runners = dispatcher.captured.program, []
    for index, graph in enumerate(site.graph for site in program.sites):
        while plain := [node for node in graph.find("linear") if node["kernel"] == "vendor"]:
            graph = graph.replace({plain[0]: plain[0].copy_with(kernel="packed")})
        runners.append(dispatcher.binder.bind(lower(graph), program.weights(index)))
    monkeypatch.setattr(dispatcher, "choose", lambda _: (runners, {}))
    assert_as_eager(model, prompt(model, *[3] * 5), 3)
    recorded = replays(handle)[-1]
    assert_as_eager(model, prompt(model, 21, 2, 3, 4, 5), 40)
    assert replays(handle)[-1] is recorded
    assert [isinstance(step, replay.Segment) for step in recorded.steps[-2:]] == [True, False]
    assert sum(isinstance(step, replay.Segment) for step in recorded.steps) == 1


def test_threads_generate_at_once(model):
    prompts = [prompt(model, *lengths, seed=seed) for seed in range(4) for lengths in ((4,), (7,), (6, 2))]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda inputs: generate(model, inputs, 20), prompts))
    with originals():
        for inputs, result in zip(prompts, found, strict=True):
            assert_alike(result, generate(model, inputs, 20))


def test_a_forked_worker_goes_on_from_its_parents_cache(model):
    first = generate(model, prompt(model, 6))
    with originals():
        expected = generate(model, continued(first, 5))

    def work():
        assert_alike(generate(model, continued(first, 5), past_key_values=first.past_key_values), expected)

    worker = multiprocessing.get_context("fork").Process(target=work, daemon=True)
    worker.start()
    worker.join(60)
    worker.kill()
    assert worker.exitcode == 0
    work()


def test_a_memo_stops_growing_and_stays_right(served, monkeypatch):
    model, handle = served
    monkeypatch.setattr(prologue, "_MAX_BYTES", 5000)
    for _ in range(2):
        assert_as_eager(model, prompt(model, *[3] * 6, 2), 30)
    memos = [step for step in replays(handle)[-1].steps if isinstance(step, prologue.Memo)]
    assert memos
    assert all(0 < len(memo._kept) < 10 for memo in memos)


def test_new_weights_are_followed():
    model = tiny("gpt2")
    accelerated(model)
    before = assert_as_eager(model, prompt(model, 4))
    model.load_state_dict({name: weight.flip(0) for name, weight in model.state_dict().items()})
    assert not torch.allclose(assert_as_eager(model, prompt(model, 4)).logits[-1], before.logits[-1])


def test_a_saved_plan_serves_another_copy_of_the_model(served, tmp_path):
    served[1].save(tmp_path / "plan")
    other = tiny("llama", max_position_embeddings=4096)
    handle = wavescope.accelerate(other, plan=tmp_path / "plan", strict=True)
    assert_as_eager(other, prompt(other, 7, 2))
    assert handle.report().served == 9


def test_the_prompt_and_the_step_are_samples_of_one_search(served):
    [kind] = served[1]._kinds
    assert sorted(kind.dispatcher.plan.samples) == ["prompt 1x48", "prompt 1x5", "step 1x8"]


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"cache_implementation": "static", "disable_compile": True}, "the cache is a StaticCache"),
        ({"output_hidden_states": True}, "the argument output_hidden_states differs"),
    ],
)
def test_what_cannot_be_served_says_why(model, options, reason):
    with pytest.raises(wavescope.WavescopeError, match=reason):
        generate(model, prompt(model, 4), **options)


def test_a_model_that_cannot_be_captured_says_why_once_and_stays_right():
    model = tiny("llama", num_hidden_layers=1)
    rotary = model.model.rotary_emb
    rotary.register_forward_hook(lambda _, args, tables: tables if tables[0].max() > 0 else None)
    with pytest.warns(UserWarning, match="LlamaForCausalLM runs as it is.*branches on the values") as caught:
        accelerated(model, strict=False)
    assert sum("runs as it is" in str(warning.message) for warning in caught) == 1
    assert_as_eager(model, prompt(model, 6, 3))


def test_a_call_that_could_be_differentiated_is_left_to_the_original(model):
    cache = transformers.DynamicCache()
    with pytest.raises(wavescope.WavescopeError, match=r"needs torch.no_grad\(\)"):
        model(**prompt(model, 4), position_ids=torch.arange(4)[None], past_key_values=cache)
    assert cache.get_seq_length() == 0


@torch.no_grad()
def test_a_hand_written_loop_is_served_from_its_first_call_and_stays_in_bf16():
    model = tiny("llama").bfloat16()

    def loop(length, cache=None):
        ids, rows = prompt(model, length + 3)["input_ids"], []
        for part in ids.split([length, 1, 1, 1], 1):
            found = model(part, past_key_values=cache)
            cache = found.past_key_values
            rows.append(found.logits)
        return torch.cat(rows, 1), cache

    handle = wavescope.accelerate(model, lambda: loop(4), budget_s=0.1)
    found, cache = loop(7)
    assert (handle.report().served, handle.report().unserved) == (4, 0)
    with originals():
        expected = loop(7)[0]
    assert found.dtype == torch.bfloat16
    assert (found - expected).norm() < 0.05 * expected.norm()
    with pytest.warns(UserWarning, match="output_hidden_states"):
        model(torch.tensor([[5]]), past_key_values=cache, output_hidden_states=True)
    assert (cache.get_seq_length(), cache.layers[0].keys.dtype) == (11, torch.bfloat16)


def test_bad_input_raises_the_originals_own_error():
    model = tiny("gpt2", max_position_embeddings=12)
    accelerated(model, strict=False)
    with (
        pytest.warns(UserWarning, match="fails on these inputs"),
        pytest.raises(IndexError, match="of range"),
    ):
        generate(model, prompt(model, 8))
    for ids in ([[3, 1000]], [[-1]]):
        with pytest.raises(IndexError, match="of range"):
            generate(model, {"input_ids": torch.tensor(ids)})
    assert_as_eager(model, prompt(model, 2))
