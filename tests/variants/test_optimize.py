"""`wavescope.optimize`, `load_plan` and the module that they return."""

import copy
import gc
import json
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch import nn

import wavescope
from support.variants import Lambda, Speech, mlp
from wavescope.variants import constants
from wavescope.variants.capture.samples import capture
from wavescope.variants.errors import PlanError, SearchError
from wavescope.variants.models import built_ins
from wavescope.variants.plan import Plan
from wavescope.variants.runtime import dispatcher
from wavescope.variants.search.rules.rule import Rule
from wavescope.variants.search.searcher import Observer, Searcher


def close(found, expected):
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


def optimize(model, *examples, **options):
    return wavescope.optimize(model, list(examples), budget_s=0.2, **options)


def rewritten(fast, path, model):
    """The module with the first rollout pinned, so that a test does not depend on who won a timing."""
    fast.save(path)
    return wavescope.load_plan(path, model, pin=[v["id"] for v in fast.front() if v["id"].endswith("v1")])


def encoder():
    torch.manual_seed(0)
    return built_ins.Encoder(32, 2).eval()


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    model, path = encoder(), tmp_path_factory.mktemp("plan") / "plan.json"
    fast = optimize(model, (torch.randint(99, (1, 4)),), (torch.randint(99, (2, 24)),))
    return model, rewritten(fast, path, model), path


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (5, 1), (3, 70)])
def test_unseen_shapes_are_served_by_variants_without_capturing_again(searched, shape, monkeypatch):
    model, fast, _ = searched
    monkeypatch.delattr(torch.export, "export")
    tokens = torch.randint(99, shape)
    close(fast(tokens), model(tokens))
    close(fast(tokens=tokens), model(tokens))
    assert fast.embedding is model.embedding
    assert fast.choices(tokens) == {0: "s0v1", 1: "s1v1"}


def test_threads_share_one_module(searched):
    model, fast, _ = searched
    batches = [torch.randint(99, (1 + index % 3, 30 + index % 7)) for index in range(48)]
    with ThreadPoolExecutor(6) as pool:
        close(list(pool.map(fast, batches)), [model(tokens) for tokens in batches])


def test_a_plan_loads_in_a_new_process_that_imports_nothing_of_the_search_or_the_store(searched):
    program = """if True:
        import sys, torch, wavescope
        from wavescope.variants.models import built_ins
        model, tokens = built_ins.Encoder(32, 2).eval(), torch.randint(99, (2, 6))
        fast = wavescope.load_plan(sys.argv[1], model, pin=["s0v1", "s1v1"])
        torch.testing.assert_close(fast(tokens), model(tokens), rtol=1e-4, atol=1e-4)
        unwanted = ("wavescope.variants.search", "wavescope.store", "wavescope.jobs", "duckdb", "moocore")
        print(fast.choices(tokens), [name for name in sys.modules if name.startswith(unwanted)])
    """
    done = subprocess.run([sys.executable, "-c", program, searched[2]], capture_output=True, text=True)
    assert done.stdout.strip() == "{0: 's0v1', 1: 's1v1'} []", done.stderr


def test_a_plan_from_before_the_newer_patterns_loads_copies_and_saves_as_it_was(tmp_path):
    model, sound = Speech(), torch.randn(3, 6, 13)
    released = Path(__file__).with_name("released-plan.json")
    pins = [front["variants"][1]["id"] for front in json.loads(released.read_text())["fronts"]]
    fast = wavescope.load_plan(released, model, pin=pins)
    assert list(fast.choices(sound).values()) == pins
    close(copy.deepcopy(fast)(sound), model(sound))
    fast.save(tmp_path / "plan.json")
    assert Plan.load(tmp_path / "plan.json").patterns == 1


@pytest.mark.parametrize(
    "load", [wavescope.load_plan, lambda path, m, pin: (wavescope.accelerate(m, plan=path, pin=pin), m)[1]]
)
def test_a_released_plan_with_no_graph_in_it_loads(load):
    model, x = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval(), torch.randn(2, 7, 16)
    released = Path(__file__).with_name("released-plan-2.json")
    pins = [front["variants"][1]["id"] for front in json.loads(released.read_text())["fronts"]]
    expected = model(x)
    with warnings.catch_warnings(action="error", category=UserWarning):
        close(load(released, model, pin=pins)(x), expected)


def test_checkpoints_have_the_originals_keys(searched):
    model, fast, _ = searched
    state = {name: weight.clone() for name, weight in model.state_dict().items()}
    assert list(fast.state_dict()) == list(state)
    assert list(nn.Sequential(fast).state_dict()) == list(nn.Sequential(model).state_dict())
    for prefix in ("", "original."):
        assert str(fast.load_state_dict({prefix + name: x for name, x in state.items()})).startswith(
            "<All keys"
        )
    nn.Sequential(fast).load_state_dict(nn.Sequential(model).state_dict())


def test_the_originals_methods_call_the_fast_forward():
    class Encoder(nn.Linear):
        def encode(self, rows):
            self.last = len(rows)
            return self(torch.tensor(rows)) + self.forward(torch.tensor(rows))

    model, rows = Encoder(2, 3), [[1.0, 2.0]] * 4
    fast = optimize(model, (torch.ones(3, 2),))
    found = fast.encode(rows)
    assert (fast.report().served, model.last) == (2, 4)
    close(found, model.encode(rows))


def test_a_plan_for_another_model_is_refused(searched):
    with pytest.raises(PlanError, match=r"another model.*subgraph 0 differs"):
        wavescope.load_plan(searched[2], built_ins.Encoder(16, 2).eval())
    with pytest.raises(PlanError, match="takes no argument 'tokens'"):
        wavescope.load_plan(searched[2], mlp())


def test_a_plan_with_a_wrong_variant_is_refused(searched, tmp_path):
    saved = json.loads(searched[2].read_text())
    for node in saved["fronts"][1]["variants"][1]["graph"]:
        if node["params"].get("activation"):
            node["params"]["activation"] = "relu"
    (tmp_path / "plan.json").write_text(json.dumps(saved))
    with pytest.raises(PlanError, match="differ from the model's"):
        wavescope.load_plan(tmp_path / "plan.json", searched[0], pin="s1v1")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "damaged"),
        ("[1]", "damaged"),
        ('{"format": 2}', "newer Wavescope"),
        ('{"format": 1, "patterns": 99}', "newer Wavescope"),
        (None, "Cannot read"),
    ],
)
def test_an_unreadable_plan_is_named(tmp_path, text, message):
    if text is not None:
        (tmp_path / "plan.json").write_text(text)
    with pytest.raises(PlanError, match=message):
        wavescope.load_plan(tmp_path / "plan.json", mlp())


def test_it_is_for_inference_only():
    model, x = mlp(), torch.randn(3, 32)
    fast = optimize(model, (x,))
    assert not fast(x).requires_grad
    with pytest.raises(SearchError, match="inference only"):
        fast(x.clone().requires_grad_())
    with pytest.raises(SearchError, match="inference only"):
        fast.train()
    with torch.inference_mode():
        close(fast(torch.ones(5, 32)), model(torch.ones(5, 32)))


def test_other_branches_arguments_and_dtypes_run_the_original():
    class Branchy(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = mlp()

        def forward(self, x, gain=1.0, *, extra=None):
            y = self.inner(x) * gain * (2 if x.shape[0] > 50 else 5 if x.shape[0] == 1 else 3)
            return {"y": y if extra is None else y + extra, "rows": len(x.shape), "nothing": None}

    model, x = Branchy().eval(), torch.randn(4, 32)
    with pytest.warns(UserWarning, match="cannot serve 60x32"):
        fast = optimize(model, (x,), (torch.randn(9, 32),), (torch.randn(60, 32),))
    assert fast.choices(x, 1.0, extra=None) is not None
    for args, kwargs, why in [
        ((torch.randn(51, 32),), {}, "branches on a size"),
        ((x[:1],), {}, "a size of 1"),
        ((x, 2.0), {}, "gain differs"),
        ((x,), {"extra": x}, "extra differs"),
        ((x[None],), {}, "x.ndim"),
        ((x[:0],), {}, "x is empty"),
    ]:
        with pytest.warns(UserWarning, match=f"would run the original Branchy: .*{why}"):
            assert fast.choices(*args, **kwargs) is None
        with pytest.warns(UserWarning, match=f"runs the original Branchy.*{why}"):
            close(fast(*args, **kwargs), model(*args, **kwargs))
    close(fast(x), model(x))
    with pytest.warns(UserWarning, match=r"weight has changed.*float64"):
        close(fast.double()(x.double()), model(x.double()))
    assert (fast.report().served, fast.report().unserved) == (1, 7)


def test_results_belong_to_the_caller_and_keep_their_layout(tmp_path):
    def forward(m, x):
        y = m.conv(x).relu()
        return y, y.view(len(x), -1), torch.arange(x.shape[2])

    model, x = Lambda(forward, conv=nn.Conv2d(3, 8, 3)), torch.randn(2, 3, 9, 9)
    fast = rewritten(optimize(model, (x,)), tmp_path / "plan.json", model)
    for result in fast(x):
        assert result.is_contiguous()
        result.zero_()
    close(fast(x), model(x))


def test_new_weights_are_followed_and_copies_stand_alone(tmp_path):
    model, x = mlp(), torch.randn(3, 32)
    fast = rewritten(optimize(model, (x,)), tmp_path / "plan.json", model)
    before, copied = fast(x), copy.deepcopy(fast)
    model.load_state_dict(mlp().state_dict())
    close(fast(x), model(x))
    close(copied(x), before)


def test_the_losers_weights_are_freed(searched):
    fast = optimize(searched[0], (torch.randint(99, (2, 8)),), pin="smallest")
    gc.collect()
    assert fast.weight_bytes == sum(weight.nbytes for weight in searched[0].parameters())
    own = {weight.untyped_storage().data_ptr() for weight in searched[0].parameters()}
    assert {d.value.untyped_storage().data_ptr() for d in fast._dispatcher.binder._alive.values()} <= own


def test_a_wrong_variant_is_rejected_and_recorded():
    def doubled(graph, target):
        for node in graph.find("linear"):
            yield (
                node,
                {node: node.copy_with(node.arg(0), constants.scaled(node.arg(1), 1.01), *node.args[2:])},
            )

    with torch.no_grad():
        searcher = Searcher(
            capture(nn.Linear(8, 8), [(torch.randn(3, 8),)]), 0.2, 0, Observer(), [Rule("wrong", "", doubled)]
        )
        [front] = searcher.run()
    [study] = searcher.studies
    assert [variant.id for variant in front.variants] == ["s0v0"]
    assert study.verdict(study.nodes[1]).reason.startswith("differs from the original by")
    assert 1e-3 < study.verdict(study.nodes[1]).error < 0.1


def test_a_model_with_nothing_to_rewrite_or_in_another_dtype_still_runs():
    x = torch.randn(4, 32)
    close(optimize(nn.Tanh(), (x,))(x[:3]), x[:3].tanh())
    model = mlp().double()
    with pytest.warns(UserWarning, match=r"in torch\.float64 stays with PyTorch's"):
        close(optimize(model, (x.double(),))(x.double()), model(x.double()))


def test_a_model_that_draws_random_numbers_is_refused():
    with pytest.raises(SearchError, match="random numbers"):
        optimize(Lambda(lambda m, x: x + torch.randn_like(x)), (torch.ones(3, 4),))


@pytest.mark.parametrize(
    "options", [{"budget_s": 0}, {"budget_s": float("nan")}, {"seed": -1}, {"pin": "s0v1"}]
)
def test_bad_settings_are_refused(options):
    with pytest.raises(SearchError, match=r"must be|Cannot pin"):
        wavescope.optimize(mlp(), [(torch.ones(2, 32),)], **options)


def test_a_graph_that_disagrees_at_one_example_is_refused():
    model = Lambda(lambda m, x: x + 1 if torch.compiler.is_exporting() or len(x) < 5 else x + 2)
    with pytest.raises(SearchError, match="results at 9x4"):
        optimize(model, (torch.ones(3, 4),), (torch.ones(9, 4),))


def test_the_module_switches_to_the_variant_that_its_plan_timed_faster_at_each_shape(searched, tmp_path):
    saved = json.loads(searched[2].read_text())
    for front, latencies in zip(saved["fronts"], ([10, 900], [900, 10]), strict=True):
        original, rollout = front["variants"] = front["variants"][:2]
        original.update(latency_us=[100, 100], noise=[0.01] * 2)
        rollout.update(latency_us=latencies, noise=[0.01] * 2)
    (tmp_path / "plan.json").write_text(json.dumps(saved))
    fast = wavescope.load_plan(tmp_path / "plan.json", searched[0])
    few, many = torch.randint(99, (1, 5)), torch.randint(99, (3, 30))
    assert [fast.choices(few), fast.choices(many)] == [{0: "s0v1", 1: "s1v0"}, {0: "s0v0", 1: "s1v1"}]
    close([fast(few), fast(many)], [searched[0](few), searched[0](many)])


def test_under_autocast_the_original_runs(searched):
    model, fast, _ = searched
    tokens = torch.randint(99, (2, 5))
    with torch.autocast("cpu"), torch.no_grad(), pytest.warns(UserWarning, match="autocast is on"):
        assert torch.equal(fast(tokens), model(tokens))


def test_the_shapes_remembered_are_bounded(searched, monkeypatch):
    monkeypatch.setattr(dispatcher, "_MAX_ROUTES", 3)
    for tokens in range(80, 88):
        assert searched[1].choices(torch.randint(99, (2, tokens)))
        assert len(searched[1]._dispatcher._routes) <= 3


def test_a_plan_cannot_name_a_kernel(searched, tmp_path):
    saved = json.loads(searched[2].read_text())
    saved["fronts"][0]["variants"][1]["graph"][-1]["op"] = "linear.packed"
    (tmp_path / "plan.json").write_text(json.dumps(saved))
    with pytest.raises(PlanError, match="damaged"):
        Plan.load(tmp_path / "plan.json")
