"""`free_weights`: the memory really goes, and what can no longer be done raises."""

import gc
import weakref

import psutil
import pytest
import torch
from torch import nn

import wavescope
from support.language_models import prompt, tiny
from support.variants import Lambda
from wavescope.variants.accuracy import relative_error
from wavescope.variants.errors import SearchError, UnservedError
from wavescope.variants.search.rules import precision

pytestmark = pytest.mark.filterwarnings("ignore:.*means little")
FREED = {"budget_s": 0.05, "progress": False, "free_weights": True}


@pytest.fixture(autouse=True)
def short_ladder(monkeypatch):
    monkeypatch.setattr(precision, "_LADDER", {"int16-int16": 0.3, "int8-int8": 0.5})


def tied(words=1024, width=256):
    def forward(m, ids):
        return m.head(m.inner(m.table(ids)).tanh()) * m.scale

    torch.manual_seed(0)
    model = Lambda(forward, table=nn.Embedding(words, width), inner=nn.Linear(width, width))
    model.head, model.scale = nn.Linear(width, words, bias=False).eval(), 2.0
    model.head.weight = model.table.weight
    return model


def ids(*shape):
    return torch.randint(1024, shape)


@torch.no_grad()
def test_an_int8_model_with_a_tied_embedding_takes_a_quarter(tmp_path):
    model, twin = tied(), tied()
    before = sum(weight.nbytes for weight in model.parameters())
    storages = [weakref.ref(weight.untyped_storage()) for weight in model.parameters() if weight.dim() > 1]
    # The cap settles it, so that timings do not.
    cap = 0.27 * before / 2**20
    fast = wavescope.optimize(model, [(ids(2, 9),), (ids(3, 20),)], max_error=0.1, max_weight_mb=cap, **FREED)
    assert [storage() for storage in storages] == [None, None]
    assert 0.25 < fast.weight_bytes / before < 0.26
    runners = [runner for kept in fast._dispatcher.runners for runner in kept]
    packed = {id(x): x.nbytes for runner in runners for x in runner.slots(()) if x is not None}
    assert sum(packed.values()) / before < 0.26
    for x in (ids(1, 1), ids(1, 30), ids(4, 1), ids(5, 40)[:, ::2]):
        assert relative_error(fast(x), twin(x)) < 0.1
    with pytest.raises(IndexError):
        fast(ids(2, 3) + 1024)
    fast.save(tmp_path / "plan.json")
    loaded = wavescope.load_plan(tmp_path / "plan.json", twin, free_weights=True)
    assert torch.equal(loaded(x), fast(x))
    assert loaded.weight_bytes == fast.weight_bytes


@torch.no_grad()
def test_what_needs_the_weights_raises_and_names_the_cause():
    model = tied()
    fast, x = wavescope.optimize(model, [(ids(2, 9),)], max_error=0.1, **FREED), ids(2, 5)
    state = tied().state_dict()
    for needs in (
        lambda: fast(x[0]),
        lambda: model(x),
        model.state_dict,
        lambda: model.load_state_dict(state),
    ):
        with pytest.raises(UnservedError, match="weights were freed, by free_weights=True"):
            needs()
    expected = fast(x)
    model.scale = 3.0
    with pytest.raises(UnservedError, match="scale has changed"):
        fast(x)
    model.scale = 2.0
    assert torch.equal(fast(x), expected)
    model.inner.bias.add_(1)
    with pytest.raises(UnservedError, match="a weight has changed"):
        fast(x)


@torch.no_grad()
def test_a_weight_that_the_graph_also_reads_in_place_is_kept():
    model = Lambda(
        lambda m, x: m.b(m.a(x).tanh()) + m.a.weight.sum(1), a=nn.Linear(64, 64), b=nn.Linear(64, 64)
    )
    x = torch.randn(5, 64)
    expected = model(x)
    fast = wavescope.optimize(model, [(x,)], max_error=0.1, max_weight_mb=0.03, **FREED)
    assert (model.a.weight.isnan().any(), model.b.weight.isnan().all()) == (False, True)
    assert relative_error(fast(x), expected) < 0.1


def test_the_process_gives_the_memory_back():
    model = nn.Sequential(*(nn.Linear(1024, 1024) for _ in range(24))).eval()
    wavescope.optimize(model[:1], [(torch.randn(3, 1024),)], max_error=0.3, budget_s=0.05, progress=False)
    gc.collect()
    before = psutil.Process().memory_info().rss
    fast = wavescope.optimize(model, [(torch.randn(3, 1024),)], max_error=0.3, max_weight_mb=26, **FREED)
    assert fast.weight_bytes < 25 << 20
    assert before - psutil.Process().memory_info().rss > 48 << 20  # of 96, less the 24 that serve


@torch.no_grad()
def test_generation_goes_on_in_ways_that_the_workload_did_not_show():
    model, twin = (tiny("llama", tie_word_embeddings=True) for _ in range(2))

    def workload():
        return [model.generate(**prompt(model, 9, seed=seed), max_new_tokens=3) for seed in range(2)]

    handle = wavescope.accelerate(model, workload, max_error=0.002, **FREED)
    [found] = handle.report().accuracy.values()
    assert (found.error <= 0.002, found.top_token > 0.9, found.kl < 1e-4) == (True, True, True)
    assert model.model.layers[0].mlp.down_proj.weight.isnan().all()
    for text, options in [
        (prompt(model, 1), {}),
        (prompt(model, 7, 4), {}),
        (prompt(model, 5), {"num_beams": 2}),
    ]:
        ours, theirs = (each.generate(**text, **options, max_new_tokens=4) for each in (model, twin))
        assert torch.equal(ours, theirs)
    with pytest.raises(SearchError, match="cannot be undone"):
        handle.undo()
