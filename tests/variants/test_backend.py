import logging
from dataclasses import replace

import pytest
import torch
from torch import nn
from torch.nn import functional

from support.variants import Lambda, Speech, mlp
from wavescope.variants import backend
from wavescope.variants.capture.samples import capture
from wavescope.variants.models import built_ins
from wavescope.variants.runtime.plan_loading import apply
from wavescope.variants.search.plan_transfer import transfer
from wavescope.variants.search.planning import find
from wavescope.variants.search.searcher import Observer
from wavescope.variants.settings import Settings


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


def test_a_plan_found_at_one_size_is_transferred_to_later_traces_with_no_search(searches, monkeypatch):
    transferred, real = [], backend.apply
    monkeypatch.setattr(backend, "apply", lambda *args: transferred.append(real(*args)) or transferred[-1])
    model = Speech()
    fast = compiled(model)
    for tokens in (20, 7, 1, 33):
        sound = torch.randn(2, 6, tokens)
        close(fast(sound), model(sound))
    assert (len(searches), len(transferred)) == (1, 2)
    for module in transferred:
        rules = " ".join(rule for variant in module.front() for rule in variant["rules"])
        assert "packed_gemm" in rules


def test_a_plan_is_transferred_to_a_subgraph_that_differs():
    def forward(m, x):
        return m.out(functional.scaled_dot_product_attention(m.q(x), x, x, is_causal=bool(x.shape[1] > 1)))

    model = Lambda(forward, q=nn.Linear(32, 32), out=nn.Linear(32, 32))
    first, later = (capture(model, [(torch.randn(2, tokens, 32),)]) for tokens in (9, 1))
    assert first.program.classes[0].graph.root != later.program.classes[0].graph.root
    plan = transfer(find(first, Settings(0.1), Observer()).plan, first.program, later.program)
    x, fast = torch.randn(2, 1, 32), apply(later, replace(plan, pin=("s0v1",)))
    close(fast(x), model(x))
    assert [node["kernel"] for node in plan.fronts[0].variants[1].graph.find("linear")] == ["packed"] * 2


@pytest.mark.parametrize(("rows", "kept"), [([4], ["s0v0"]), ([4, 9], ["s0v0", "s0v1"])])
def test_a_shape_sensitive_rule_is_transferred_only_if_it_was_timed_at_several_sizes(rows, kept):
    captured = capture(nn.Linear(32, 32), [(torch.randn(count, 32),) for count in rows])
    plan = find(captured, Settings(0.01), Observer()).plan
    original, rollout = plan.fronts[0].variants[:2]
    front = replace(plan.fronts[0], variants=[original, replace(rollout, rules=["tuned_gemm at linear w0"])])
    [moved] = transfer(replace(plan, fronts=[front]), captured.program, captured.program).fronts
    assert [variant.id for variant in moved.variants] == kept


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


def test_a_trace_that_is_tried_and_fails_logs_no_traceback(searches, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("torch._subclasses.fake_tensor"), "handlers", [caplog.handler])
    # Its first dimension is no batch, which only trying shows.
    model, x = (
        Lambda(lambda m, x: m.a(m.table @ x), a=nn.Linear(8, 4), table=torch.randn(5, 1)),
        torch.randn(1, 8),
    )
    close(compiled(model)(x), model(x))
    assert (len(searches), [record for record in caplog.records if record.exc_info]) == (1, [])


def test_weights_that_keep_being_replaced_end_in_a_warning(searches, monkeypatch):
    monkeypatch.setattr(backend, "_MAX_MODULES", 1)
    model, x = nn.Linear(8, 8), torch.randn(2, 8)
    fast = compiled(model)
    fast(x)
    model.weight.data = torch.randn(8, 8)
    with pytest.warns(UserWarning, match="original graph from torch.compile.*have been replaced"):
        close(fast(x), model(x))
