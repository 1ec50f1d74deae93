"""`wavescope.accelerate` on plain modules, and its handle."""

import copy
import gc
import inspect
import itertools
import json
import multiprocessing
import pickle
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch
from torch import nn

import wavescope
from support.variants import Lambda, mlp
from wavescope.store.store import Store
from wavescope.variants.errors import CaptureError, PlanError, SearchError, UnservedError
from wavescope.variants.models import built_ins
from wavescope.variants.serving import resizing
from wavescope.variants.serving.original import originals

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

X = torch.linspace(-1, 1, 96).view(3, 32)


def accelerate(obj, workload, **options):
    return wavescope.accelerate(obj, workload, budget_s=0.01, **options)


def assert_right(model, *args, **kwargs):
    found = model(*args, **kwargs)
    with originals():
        torch.testing.assert_close(found, model(*args, **kwargs), rtol=1e-4, atol=1e-4)


def encoder():
    return built_ins.Encoder(32, 2).eval()


def tokens(*shape):
    return torch.randint(99, shape)


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    model, path = encoder(), tmp_path_factory.mktemp("plan") / "plan"
    accelerate(model, lambda: [model(tokens(2, length)) for length in (4, 9, 30)]).save(path)
    return path


@pytest.fixture
def served(plan):
    model = encoder()
    [call] = json.loads(plan.read_text())["calls"]
    last = [front["variants"][-1]["id"] for front in call["plan"]["fronts"]]  # whoever won the timings
    return model, wavescope.accelerate(model, plan=plan, pin=last)


def test_the_object_is_patched_in_place_until_undone(capsys):
    model = mlp()
    state, signature, attributes = (
        list(model.state_dict()),
        inspect.signature(model.forward),
        set(vars(model)),
    )
    runs = []
    handle = accelerate(model, lambda: runs.append(model(X)))
    assert len(runs) == 1
    assert "wavescope   0% Running the workload" in capsys.readouterr().err
    assert (list(model.state_dict()), inspect.signature(model.forward)) == (state, signature)
    assert_right(model, torch.randn(7, 32))
    handle.undo()
    handle.undo()
    assert torch.equal(model(X), runs[0])
    assert set(vars(model)) == attributes
    assert not any("forward" in vars(part) for part in model.modules())
    assert (handle.report().served, repr(handle)) == (1, "<wavescope.Handle undone for Sequential>")
    with pytest.raises(SearchError, match="before undo"):
        handle.save("plan")


def test_the_first_unserved_call_of_each_kind_warns_and_all_are_counted(served):
    model, handle = served
    with pytest.warns(UserWarning, match="runs the original Encoder") as caught:  # noqa: PT031
        for length in (3, 4, 5):
            assert_right(model, tokens(2, length).int())
            with torch.autocast("cpu"):
                model(tokens(2, length))
            assert_right(model, tokens(2, length))
    assert [warning.filename for warning in caught] == [__file__] * 2
    assert "it is torch.int32, and was torch.int64" in str(caught[0].message)
    report = handle.report()
    assert (report.served, report.unserved) == (3, 6)
    assert report.reasons == {
        "Encoder: tokens.dtype differs from the captured call's": 3,
        "Encoder: autocast is on": 3,
    }
    assert "3  Encoder: autocast is on" in str(report)


def test_strict_raises_at_every_unserved_call(plan):
    model = encoder()
    wavescope.accelerate(model, plan=plan, strict=True)
    for _ in range(2):
        with pytest.raises(UnservedError, match=r"tokens\.dtype differs.*strict=True"):
            model(tokens(2, 3).int())


def test_each_kind_of_call_is_captured_and_all_share_their_packed_weights(tmp_path):
    model = Lambda(lambda m, x, by: m.a(x).roll(by if x.shape[0] > 8 else -by), a=nn.Linear(32, 32))
    calls = [(X, 1), (X, 2), (torch.randn(20, 32), 1)]
    accelerate(model, lambda: [model(*call) for call in calls]).save(tmp_path / "plan")
    handle = wavescope.accelerate(model, plan=tmp_path / "plan", pin="s0v1", strict=True)
    for call in (*calls, (torch.randn(40, 32), 1)):
        assert_right(model, *call)
    assert len(handle._kinds) == 3
    assert len({id(kind.dispatcher.runners[0][0]._derived[0]) for kind in handle._kinds}) == 1


def test_one_large_batch_gives_examples_that_suit_the_budget_and_single_short_inputs(monkeypatch):
    clock = itertools.count(step=0.014)  # whatever is timed takes half of what an example may
    monkeypatch.setattr(resizing, "time", SimpleNamespace(perf_counter=clock.__next__))
    model, batch = mlp(), torch.randn(32, 80, 32)
    [kind] = accelerate(model, lambda: model(batch))._kinds
    assert kind.dispatcher.plan.samples == ["1x10x32", "1x80x32", "2x80x32"]
    assert torch.equal(kind.dispatcher.captured.held_out[0][0], batch[16:])


def test_the_parts_of_a_module_that_cannot_be_captured_are_served():
    model = Lambda(lambda m, x: m.b(y) if (y := m.a(x)).abs().sum() > 0 else y, a=mlp(), b=mlp())
    with pytest.warns(UserWarning, match="only its parts are accelerated.*branches on the values"):
        handle = accelerate(model, lambda: model(X), strict=True)
    assert_right(model, X)
    assert handle.report().served == 2


def test_any_object_that_holds_modules_is_served_and_the_search_can_be_stored(tmp_path):
    holder = SimpleNamespace(first=nn.Linear(32, 8), idle=nn.Linear(2, 2), name="holder")
    handle = accelerate(holder, lambda: holder.first.forward(X), db=tmp_path / "runs.duckdb", progress=False)
    assert repr(handle) == "<wavescope.Handle serving Linear at first>"
    [run] = Store(tmp_path / "runs.duckdb").runs()
    assert (run.kind, run.name) == ("variants", "SimpleNamespace")


def test_hooks_on_the_module_itself_still_run_once(served):
    model, handle = served
    seen = []
    model.register_forward_hook(lambda _, args, result: seen.append(result))
    assert model(tokens(2, 5)) is seen[0]
    assert (len(seen), handle.report().served) == (1, 1)


def test_gradients_are_the_originals(served):
    model, handle = served
    batch = tokens(2, 5)
    with originals():
        expected = torch.autograd.grad(model(batch).pow(3).sum(), list(model.parameters()))
    with pytest.warns(UserWarning, match="again to compute gradients"):
        found = torch.autograd.grad(model(batch).pow_(3).sum(), list(model.parameters()))
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-3)
    assert handle.report().served == 1


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_stands_alone_and_is_said_to_be_slow(served, duplicate):
    model, handle = served
    with pytest.warns(UserWarning, match="not accelerated"):
        twin = duplicate(model)
    twin.embedding.weight.data.zero_()
    batch = tokens(2, 5)
    assert not torch.allclose(twin(batch), model(batch))
    assert handle.report().served == 1


def test_threads_get_right_answers_and_every_call_is_counted(served):
    model, handle = served
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda index: assert_right(model, tokens(1 + index % 3, 2 + index % 7)), range(60)))
    assert handle.report().served == 60


def test_a_forked_worker_gets_right_answers_though_a_lock_was_held(served):
    model, handle = served

    def work():
        for shape in ((2, 40), (3, 11)):
            assert_right(model, tokens(*shape))
        assert handle.report().served == 3

    torch.set_num_threads(2)
    try:
        model(tokens(2, 40))
        worker = multiprocessing.get_context("fork").Process(target=work)
        with ThreadPoolExecutor(1) as pool:
            pool.submit(handle._kinds[0].dispatcher._lock.__enter__).result()
            worker.start()
    finally:
        torch.set_num_threads(1)
    worker.join(120)
    worker.kill()
    assert worker.exitcode == 0


def test_one_check_settles_every_length_at_batch_one(served, monkeypatch):
    model, handle = served
    model(tokens(1, 2))
    monkeypatch.setattr(type(handle._kinds[0].dispatcher.captured), "eager", None)
    for length in range(3, 9):
        assert_right(model, tokens(1, length))
    assert handle.report().served == 7


def test_a_branch_behind_a_size_of_one_is_checked_at_every_shape():
    model = Lambda(lambda m, x: m.a(x) * (2 if x.shape[0] == 1 and x.shape[1] > 6 else 1), a=nn.Linear(4, 4))
    accelerate(model, lambda: model(torch.randn(2, 3, 4)))
    assert_right(model, torch.randn(1, 5, 4))
    with pytest.warns(UserWarning, match="size of 1"):
        assert_right(model, torch.randn(1, 9, 4))


def test_accelerating_again_or_undoing_frees_what_was_held(served, plan):
    model, first = served
    held = weakref.ref(first._kinds[0].dispatcher)
    second = wavescope.accelerate(model, plan=plan)
    model(tokens(2, 3))
    gc.collect()
    assert (held(), first.report().served, second.report().served) == (None, 0, 1)


def test_a_plan_loads_in_a_new_process_with_no_trace_and_no_search(plan):
    program = """if True:
        import sys, torch, wavescope
        from wavescope.variants.models import built_ins
        model, tokens = built_ins.Encoder(32, 2).eval(), torch.randint(99, (2, 6))
        expected, torch.export.export = model(tokens), None
        handle = wavescope.accelerate(model, plan=sys.argv[1], strict=True)
        torch.testing.assert_close(model(tokens), expected, rtol=1e-4, atol=1e-4)
        unwanted = ("wavescope.variants.search", "wavescope.store", "torch._dynamo", "scipy", "pandas")
        print(handle.report().served, [name for name in unwanted if name in sys.modules])
    """
    done = subprocess.run([sys.executable, "-c", program, plan], capture_output=True, text=True)
    assert done.stdout.strip() == "1 []", done.stderr


class Token:
    gain = 2


def test_a_workload_supplies_the_arguments_that_a_plan_cannot_hold(tmp_path):
    model, token = Lambda(lambda m, x, token: m.a(x) * token.gain, a=nn.Linear(32, 4)), Token()
    accelerate(model, lambda: model(X, token)).save(tmp_path / "plan")
    with pytest.raises(PlanError, match=r"is a Token, which is not saved.*a workload to accelerate"):
        wavescope.accelerate(model, plan=tmp_path / "plan")
    wavescope.accelerate(model, lambda: model(X, token), plan=tmp_path / "plan", strict=True)
    assert_right(model, X, token)


@pytest.mark.parametrize(
    ("attempt", "error", "message"),
    [
        (lambda m, _: wavescope.accelerate(m), SearchError, "Give a workload"),
        (lambda m, _: wavescope.accelerate(m, m(X)), SearchError, "Give a workload"),
        (lambda m, _: accelerate("model", lambda: 0), SearchError, "A str is neither"),
        (lambda m, _: accelerate(m, lambda: mlp()(X)), SearchError, "called none of the object's modules"),
        (lambda m, _: accelerate(m, lambda: m(X[:, :5])), RuntimeError, "normalized_shape"),
        (lambda m, _: accelerate(m, lambda: m(X), pin="s0v1"), SearchError, "Cannot pin"),
        (lambda m, _: accelerate(m.append(nn.Dropout()), lambda: m(X)), CaptureError, r"model\.eval"),
        (lambda m, plan: accelerate(m, None, plan=plan), SearchError, "nothing is searched"),
        (lambda m, plan: wavescope.accelerate(m, plan=plan), PlanError, "another model"),
        (lambda m, plan: wavescope.accelerate(m, plan=plan.parent / "none"), PlanError, "Cannot read"),
        (lambda m, plan: wavescope.load_plan(plan, m), PlanError, r"accelerate\(model, plan"),
    ],
)
def test_a_mistake_is_named_and_leaves_the_model_as_it_was(plan, attempt, error, message):
    model = mlp()
    with pytest.raises(error, match=message):
        attempt(model, plan)
    assert not any("forward" in vars(part) for part in model.modules())


@pytest.mark.parametrize(
    "damage", [{"calls": []}, {"calls": 3}, {"calls": [{"module": ""}]}, {"format": None}]
)
def test_a_damaged_file_is_named(plan, tmp_path, damage):
    (tmp_path / "plan").write_text(json.dumps(json.loads(plan.read_text()) | damage))
    with pytest.raises(PlanError, match="damaged"):
        wavescope.accelerate(encoder(), plan=tmp_path / "plan")
