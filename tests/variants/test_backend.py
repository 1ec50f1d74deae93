import pytest
import torch
from torch import nn

from support.variants import mlp
from wavescope.variants import backend, built_ins


@pytest.fixture
def searches(monkeypatch):
    """The result of each search that the backend starts."""
    torch.compiler.reset()
    found, real = [], backend.find
    monkeypatch.setattr(backend, "find", lambda *args: found.append(real(*args)) or found[-1])
    with torch.no_grad():
        yield found


def compiled(model, **options):
    return torch.compile(model, backend="wavescope", options={"budget_s": 0.2}, **options)


def close(found, expected):
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


def test_one_search_over_several_sizes_serves_every_shape(searches):
    model = built_ins.Encoder(32, 1).eval()
    fast = compiled(model, dynamic=True)
    for shape in [(2, 20), (3, 7), (1, 9)]:
        tokens = torch.randint(99, shape)
        close(fast(tokens), model(tokens))
    [result] = searches
    assert len(result.samples) > 2
    assert len(result.studies) == 2


def test_two_models_of_one_class_keep_their_own_weights(searches):
    x = torch.randn(4, 3, 8, 8)
    for _ in range(2):
        model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8)).eval()
        close(compiled(model)(x), model(x))
    assert [len(result.studies[0].group.graph.find("conv", "batch_norm")) for result in searches] == [2, 2]


def test_a_branch_on_data_splits_the_model_and_both_parts_are_searched(searches):
    class Moody(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = mlp(), mlp()

        def forward(self, x):
            x = self.first(x)
            return self.second(x) if x.abs().sum() > 0 else x

    model, x = Moody().eval(), torch.randn(5, 32)
    close(compiled(model)(x), model(x))
    assert len(searches) == 2


def test_gradients_and_unknown_options_are_spoken_of(searches):
    with torch.enable_grad(), pytest.warns(UserWarning, match="inference only"):
        compiled(mlp())(torch.randn(2, 32))
    torch.compiler.reset()
    with pytest.raises(Exception, match="no option 'speed'"):
        torch.compile(mlp(), backend="wavescope", options={"speed": 11})(torch.randn(2, 32))
