"""Whatever changes after the capture is followed, or sends calls to the original with a warning."""

import dataclasses
import types
import warnings
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parametrize

import wavescope
from support.variants import Lambda
from wavescope.variants.adapters import layouts
from wavescope.variants.capture.samples import capture
from wavescope.variants.capture.watching import words
from wavescope.variants.search.planning import find
from wavescope.variants.search.searcher import Observer
from wavescope.variants.serving.original import originals
from wavescope.variants.settings import Settings

X = torch.linspace(-1, 2, 96).view(3, 32)
GAIN = 1.5
UNREAD = 0


def bump(x):
    return x + 1


class Adapter(nn.Module):
    shift = 0.5

    def __init__(self):
        super().__init__()
        self.base, self.down, self.up = nn.Linear(32, 32), nn.Linear(32, 4), nn.Linear(4, 32)
        self.norm, self.tail = nn.LayerNorm(32), nn.Sequential(nn.Dropout(), nn.Tanh())
        self.strength, self.enabled, self.gain_0, self.unread = 1.0, True, 2.0, 0
        self.config = types.SimpleNamespace(scales={"out": [1.0, 2.0]}, unread=0)
        self.table, self.alpha, self.offset = np.array([1.0, 3.0]), torch.tensor(2.0), torch.ones(32)
        self.register_buffer("mean", torch.zeros(32))
        factor = 1.25

        def scaled(x):
            return x * factor

        def set_factor(value):
            nonlocal factor
            factor = value

        self.scaled, self.set_factor = scaled, set_factor
        self.eval()

    def forward(self, x):
        x = self.norm(x - self.mean)
        y = self.base(x) + self.strength * self.up(self.down(x)) if self.enabled else self.base(x)
        y = y * getattr(self, f"gain_{0}") * getattr(self, "extra", 1) * self.config.scales["out"][1] * GAIN
        y = self.scaled(bump(y)) * float(self.table[1]) * self.alpha + self.offset + self.shift
        return self.tail(y / 100)


@contextmanager
def no_warning():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        yield


def close(found, expected):
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-5)


@pytest.fixture(autouse=True)
def _packed(monkeypatch):
    """A search may then pin its first rollout, which packs every weight, whoever wins the timings."""
    monkeypatch.setattr(Settings, "require_named_pins", lambda _: None)
    with torch.no_grad():
        yield


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    path = tmp_path_factory.mktemp("plan") / "plan.json"
    fast = wavescope.optimize(Adapter(), [(X,)], budget_s=0.01)
    fast.save(path)
    return path, [variant["id"] for variant in fast.front() if variant["id"].endswith("v1")]


@pytest.fixture(params=["optimize", "accelerate"])
def serve(request, plan, monkeypatch):
    """From a model to its fast form, and to whatever has `report`."""
    if request.param == "optimize":  # as on a Python whose dicts cannot be watched natively
        monkeypatch.setattr(layouts, "dicts_known", lambda: False)

    def made(model):
        with no_warning():
            if request.param == "accelerate":
                return model, wavescope.accelerate(model, plan=plan[0], pin=plan[1])
            return (wavescope.load_plan(plan[0], model, pin=plan[1]),) * 2

    return made


def eager(model, *args):
    with originals():
        return model(*args)


class Doubled(nn.Module):
    def forward(self, weight):
        return 2 * weight


CHANGES = {
    "strength": lambda m, patch: patch.setattr(m, "strength", 0.25),
    "enabled": lambda m, patch: patch.setattr(m, "enabled", False),
    "gain_0": lambda m, patch: patch.setattr(m, "gain_0", 3.0),
    "extra": lambda m, patch: patch.setattr(m, "extra", 3, raising=False),
    "config.scales": lambda m, patch: m.config.scales["out"].reverse(),
    "table": lambda m, patch: m.table.fill(7),
    "alpha": lambda m, patch: m.alpha.data.fill_(7),
    "norm.eps": lambda m, patch: patch.setattr(m.norm, "eps", 1.0),
    "Adapter.shift": lambda m, patch: patch.setattr(Adapter, "shift", 30.0),
    "GAIN": lambda m, patch: patch.setitem(globals(), "GAIN", 4.0),
    "bump": lambda m, patch: patch.setitem(globals(), "bump", lambda x: x - 1),
    "factor": lambda m, patch: m.set_factor(3.0),
    "tail.1": lambda m, patch: m.tail.__setitem__(1, nn.Sigmoid()),
    "tail": lambda m, patch: m.tail.append(nn.Sigmoid()),
    "up ": lambda m, patch: m.up.register_forward_hook(lambda _, __, y: 5 * y),
    "base.forward": lambda m, patch: patch.setattr(m.base, "forward", torch.sin),
    "Tanh.forward": lambda m, patch: patch.setattr(nn.Tanh, "forward", lambda _, x: x.sin()),
    "functional.layer_norm": lambda m, patch: patch.setattr(nn.functional, "layer_norm", lambda x, *_: x),
    "base ": lambda m, patch: parametrize.register_parametrization(m.base, "weight", Doubled()),
    "base.bias": lambda m, patch: patch.setattr(m.base, "bias", None),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_to_what_forward_reads_sends_calls_to_the_original(serve, name, monkeypatch):
    model = Adapter()
    fast, counts = serve(model)
    before = fast(X)
    CHANGES[name](model, monkeypatch)
    with pytest.warns(UserWarning, match=f"{name}.*has changed since the capture"):
        found = fast(X)
    with no_warning():
        assert torch.equal(fast(X), found)
    assert torch.equal(found, eager(model, X))
    assert not torch.allclose(found, before, atol=1e-4)
    assert (counts.report().served, counts.report().unserved) == (1, 2)


def test_calls_are_served_again_once_a_change_is_taken_back_and_unread_names_do_not_count(serve, monkeypatch):
    model = Adapter()
    fast, counts = serve(model)
    fast.strength = 0.25
    with pytest.warns(UserWarning, match=r"strength has changed.*it is 0\.25, and was 1\.0"):
        close(fast(X), eager(model, X))
    model.strength = 1.0
    model.unread = model.config.unread = model.label = 5
    model.config.scales = {"out": [1.0, 2.0]}
    monkeypatch.setitem(globals(), "UNREAD", 1)
    with no_warning():
        close(fast(X), eager(model, X))
    assert counts.report().served == 1


def test_training_mode_runs_the_original(plan):
    model = Adapter()
    handle = wavescope.accelerate(model, plan=plan[0])
    with pytest.warns(UserWarning, match="training has changed"):
        assert not model.train()(X).all()  # dropout has zeroed some
    assert model.eval()(X).all()
    assert handle.report().served == 1


def other():
    return Adapter().state_dict()


WRITES = {
    "load_state_dict": lambda m: m.load_state_dict(other()),
    "assign": lambda m: m.load_state_dict(other(), assign=True),
    "merge through data": lambda m: m.base.weight.data.add_(m.up.weight @ m.down.weight),
    "one element": lambda m: m.base.weight.data[17, 5].fill_(9),
    "new data": lambda m: setattr(m.base.weight, "data", torch.randn(32, 32)),
    "transposed data": lambda m: setattr(m.base.weight, "data", m.base.weight.data.T),
    "numpy": lambda m: m.base.bias.detach().numpy().fill(2),
    "storage": lambda m: m.norm.weight.untyped_storage().fill_(0),
    "new parameter": lambda m: setattr(m.up, "weight", nn.Parameter(torch.randn(32, 4))),
    "new layer": lambda m: setattr(m, "base", nn.Linear(32, 32).eval()),
    "swapped": lambda m: torch.utils.swap_tensors(m.mean, torch.randn(32)),
    "buffer": lambda m: m.mean.data.normal_(),
    "plain tensor": lambda m: setattr(m, "offset", torch.randn(32)),
    "shared memory": lambda m: m.share_memory().base.weight.data.neg_(),
    "through half": lambda m: m.bfloat16().float().base.weight.data.neg_(),
}


@pytest.mark.parametrize("name", WRITES)
def test_weights_written_by_any_route_are_followed(serve, name):
    model = Adapter()
    fast, counts = serve(model)
    before = fast(X)
    WRITES[name](model)
    with no_warning():
        close(fast(X), eager(model, X))
        assert not torch.allclose(fast(X), before, atol=1e-4)
    assert counts.report().unserved == 0


def test_a_model_built_under_inference_mode_follows_its_weights(serve):
    with torch.inference_mode():
        model = Adapter()
        fast, counts = serve(model)
        model.load_state_dict(other())
        close(fast(X), eager(model, X))
    assert counts.report().served == 1


def test_the_backend_follows_attributes_and_weights():
    torch.compiler.reset()
    model = Lambda(lambda m, x: m.a(x) * m.strength, a=nn.Linear(32, 32))
    model.strength = 1.0
    fast = torch.compile(model, backend="wavescope", options={"budget_s": 0.01, "pin": "s0v1"})
    for change in (
        lambda: None,
        lambda: model.a.weight.data.add_(1),
        lambda: (model.a.weight.data.neg_(), setattr(model, "strength", 0.25)),
        lambda: model.a.bias.detach().numpy().fill(3),
    ):
        change()
        close(fast(X), model(X))


@pytest.mark.parametrize("native", [True, False])
def test_a_write_between_the_sampled_words_is_followed_if_it_leaves_a_version(serve, native, monkeypatch):
    monkeypatch.setattr(layouts, "tensors_known", lambda: native)
    for limit in ("ALL_BYTES", "WHOLE_BYTES"):
        monkeypatch.setattr(words, limit, 1024)
    model = Adapter()
    fast, _ = serve(model)
    for row in range(32):
        fast(X)
        model.base.weight[row, 3] = 50
        close(fast(X), eager(model, X))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_the_sampled_words_of_a_large_weight_notice_any_band_of_rows_or_columns(dtype):
    weight = torch.randn(1536, 384).to(dtype)
    bands = [(slice(start, start + 384),) for start in range(0, 1153, 64)]
    bands += [(slice(None), slice(start, start + 192)) for start in range(0, 193, 32)]
    for band in bands:
        watched = words.Words([weight])
        assert not watched.changed()
        weight.data[band].neg_()
        assert watched.changed(), band


@dataclasses.dataclass
class Options:
    scale: float
    bias: torch.Tensor


@dataclasses.dataclass(frozen=True, slots=True)
class Output:
    y: torch.Tensor
    rows: int


class Knob:
    def __init__(self):
        self.turns = [2.0]


def test_argument_objects_are_read_at_each_call_and_a_dataclass_can_be_the_result(tmp_path):
    def forward(m, x, options, knob):
        return Output(m.a(x) * options.scale * knob.turns[0] + options.bias, 3)

    model, options, knob = Lambda(forward, a=nn.Linear(32, 8)), Options(2.0, torch.ones(8)), Knob()
    fast = wavescope.optimize(model, [(X, options, knob)], budget_s=0.01)

    def check(*args):
        found = fast(X, *args)
        assert (type(found), found.rows) == (Output, 3)
        close(found.y, model(X, *args).y)

    with no_warning():
        options.bias = torch.randn(8)
        check(options, knob)
        check(Options(2.0, torch.randn(8)), knob)
    options.scale = 0.5
    with pytest.warns(UserWarning, match=r"\.scale differs from the captured call's \(it is 0\.5, and was 2"):
        check(options, knob)
    options.scale, knob.turns[0] = 2.0, 5.0
    with pytest.warns(UserWarning, match=r"\.turns\[0\] has changed"):
        check(options, knob)
    assert fast.report().served == 2


@pytest.mark.parametrize("same", [False, True], ids=["captured apart", "captured as one"])
def test_one_tensor_passed_twice_is_told_from_two(same):
    model = Lambda(lambda m, a, b: m.a(a) * (2 if a is b else 3) + b, a=nn.Linear(32, 32))
    served, unserved = ((X, X), (X, X + 1))[:: 1 if same else -1]
    fast = wavescope.optimize(model, [served], budget_s=0.01)
    with no_warning():
        close(fast(*served), model(*served))
    with pytest.warns(UserWarning, match="twice"):
        close(fast(*unserved), model(*unserved))


def test_a_model_that_does_not_mind_is_served_either_way_but_not_one_that_reads_strides():
    model = Lambda(lambda m, a, b: m.a(a) * (2 if a.is_contiguous() else 3) + b, a=nn.Linear(32, 32))
    fast = wavescope.optimize(model, [(X, X)], budget_s=0.01, strict=True)
    for call in ((X, X), (X, X + 1), (X, X.T.contiguous().T)):
        close(fast(*call), model(*call))
    with pytest.raises(wavescope.WavescopeError, match="not contiguous"):
        fast(X.T.contiguous().T, X)


def test_state_that_the_model_keeps_is_spoken_of_and_does_not_stop_serving():
    def forward(m, x):
        m.calls += 1
        return m.a(x)

    model = Lambda(forward, a=nn.Linear(32, 8), calls=0)
    with pytest.warns(UserWarning, match="changes calls as it runs"):
        fast = wavescope.optimize(model, [(X,)], budget_s=0.01, strict=True)
    close(model(X), fast(X))


def test_a_hook_that_records_is_spoken_of():
    model, seen = nn.Sequential(nn.Linear(32, 8)), {}
    model[0].register_forward_hook(lambda _, __, y: seen.update(y=y))
    with pytest.warns(UserWarning, match="changes 0.<hook 0>.<seen> as it runs"):
        wavescope.optimize(model, [(X,)], budget_s=0.01)


def test_a_table_that_the_model_regrows_does_not_stop_serving():
    def forward(m, x):
        if x.shape[0] > m.table.shape[0]:
            m.table = torch.arange(2.0 * x.shape[0])[:, None]
        return m.a(x) + m.table[: x.shape[0]]

    model = Lambda(forward, a=nn.Linear(32, 8))
    model.table = torch.arange(4.0)[:, None]
    captured = capture(model, [(X,)])
    model(X.repeat(3, 1))
    fast = find(captured, Settings(0.01), Observer()).module
    with no_warning():
        close(fast(X[:2]), model(X[:2]))


def test_records_and_dtypes_among_the_arguments_are_saved_with_a_plan(tmp_path):
    model = Lambda(lambda m, x, o, dtype: (m.a(x) * o.scale + o.bias).to(dtype), a=nn.Linear(32, 8))
    call = X, Options(2.0, torch.ones(8)), torch.float32
    wavescope.optimize(model, [call], budget_s=0.01).save(tmp_path / "plan")
    with no_warning():
        close(wavescope.load_plan(tmp_path / "plan", model)(*call), model(*call))
