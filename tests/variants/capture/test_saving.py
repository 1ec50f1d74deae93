"""The captured graph as data in a plan."""

import json
import random

import pytest
import sympy
import torch
from torch import nn

import wavescope
from support.variants import Lambda, Speech
from wavescope.variants.adapters.symbolic_shapes import SIZE_FUNCTIONS
from wavescope.variants.capture import expressions, restoring
from wavescope.variants.capture.samples import capture

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

SOUND = torch.linspace(-1, 1, 108).view(2, 6, 9)


def close(found, expected):
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("plan") / "plan.json"
    wavescope.optimize(Speech(), [(SOUND,)], budget_s=0.01).save(path)
    return path


def test_a_plan_serves_other_weights_with_no_trace_and_saves_the_same_again(saved, tmp_path, monkeypatch):
    monkeypatch.delattr(torch.export, "export")
    model = Speech()
    fast = wavescope.load_plan(saved, model, strict=True)
    for shape in ((1, 6, 4), (3, 6, 30)):
        sound = torch.randn(shape)
        close(fast(sound), model(sound))
    fast.save(tmp_path / "plan.json")
    again, first = (
        json.loads(path.read_text())["program"]["graph"] for path in (tmp_path / "plan.json", saved)
    )
    assert again["nodes"] == first["nodes"]


def early(m, x):
    return m.a(x).roll(m.by if x.shape[0] < 9 else 2)


def earlier(m, x):
    return m.a(x).roll(m.by if x.shape[0] < 5 else 2)


def test_a_model_whose_attributes_code_or_arguments_differ_is_traced_again(tmp_path):
    def build(function=early, by=1):
        return Lambda(lambda m, x, shift: m.body(m, x).roll(shift), a=nn.Linear(4, 4), body=function, by=by)

    path, x = tmp_path / "plan.json", torch.randn(7, 4)
    wavescope.optimize(build(), [(x[:3], 1)], budget_s=0.01).save(path)
    renamed = type(early)(earlier.__code__.replace(co_qualname="early"), globals())
    for model, examples, why in (
        (build(by=29), [(x, 1)], "by is not what it was"),
        (build(renamed), [(x[:3], 1)], "the code of early is not"),
        (build(), [(x, 29)], "other arguments"),
    ):
        with pytest.warns(UserWarning, match=f"traced again.*{why}"):
            fast = wavescope.load_plan(path, model, examples, strict=True)
        close(fast(*examples[0]), model(*examples[0]))


def test_a_graph_that_is_not_all_data_is_left_out_with_a_warning(tmp_path):
    model = Lambda(lambda m, x: m.a(torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))), a=nn.Linear(4, 4))
    x = torch.ones(3, 4)
    fast = wavescope.optimize(model, [(x,)], budget_s=0.01)
    with pytest.warns(UserWarning, match="will trace Lambda again.*control flow"):
        fast.save(tmp_path / "plan.json")
    close(wavescope.load_plan(tmp_path / "plan.json", model, strict=True)(-x), model(-x))


@pytest.fixture(scope="module")
def program():
    return json.dumps(restoring.as_data(capture(nn.Sequential(nn.Linear(9, 4), nn.Softmax(0)), [(SOUND,)])))


@pytest.mark.parametrize(
    "change",
    [
        {"op": "aten.from_file.default"},
        {"op": "aten.save.default"},
        {"op": "builtins.print"},
        {"op": "operator.call"},
        {"op": "aten.zero_.default", "args": [{"node": 0}]},
        {"kwargs": {"dtype = print('ran'), dim": None}},
    ],
)
def test_a_graph_can_name_only_operators_on_its_own_tensors(program, change):
    body = json.loads(program)
    del body["checksum"]
    body["graph"]["nodes"][-2] |= change
    model = nn.Sequential(nn.Linear(9, 4), nn.Softmax(0))
    with pytest.raises(restoring.OutdatedError, match="does not fit"):
        restoring.restore({**body, "checksum": restoring._checksum(body)}, model, [(SOUND,)], 2)
    with pytest.raises(restoring.OutdatedError, match="damaged"):
        restoring.restore({**body, "checksum": 0}, model, [(SOUND,)], 2)


def test_compiled_and_saved_sizes_agree_with_sympy():
    rng = random.Random(0)
    symbols = {name: sympy.Symbol(name, integer=True, positive=True) for name in "ab"}
    a, b = symbols.values()
    floor, rest, most = (SIZE_FUNCTIONS[name] for name in ("FloorDiv", "PythonMod", "Max"))
    half = SIZE_FUNCTIONS["CeilToInt"](SIZE_FUNCTIONS["IntTrueDiv"](a, 2))
    sizes = [a * b - 3, a**2, floor(a - 5, b), rest(-a, 4), most(a, b) + 1, half, sympy.floor(a / 3)]
    for size in [*sizes, *(sympy.Le(x, b + 2) | sympy.Eq(x, 9) for x in sizes)]:
        copy = expressions.from_json(json.loads(json.dumps(expressions.to_json(size))), symbols)
        for _ in range(20):
            binding = {a: rng.randint(1, 12), b: rng.randint(1, 12)}
            expected = size.xreplace({symbol: sympy.Integer(n) for symbol, n in binding.items()})
            assert expressions.compiled(size)(binding) == expressions.compiled(copy)(binding) == expected
