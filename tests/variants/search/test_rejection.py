"""A search with a faulty kernel: what is rejected, what the user is told, and that the module stays right."""

from dataclasses import replace

import pytest
import torch
from torch import nn

import wavescope
from support.variants import Lambda, mlp
from wavescope.kernels.operands import OperandError
from wavescope.variants.runtime import lowering, selection
from wavescope.variants.runtime.operators import linear


def close(found, expected):
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


def optimize(model, *examples):
    return wavescope.optimize(model, list(examples), budget_s=0.01)


def ids(fast):
    return [variant["id"] for variant in fast.front()]


def scaled(factor_at):
    """Our packed GEMM, off by a factor that depends on the rows."""
    return lambda x, *args, **params: linear.packed(x * factor_at(len(x)), *args, **params)


def failing(error):
    def kernel(*_, **__):
        raise error

    return kernel


@pytest.mark.parametrize(
    ("kernel", "reason"),
    [
        (failing(RuntimeError("no primitive\nbacktrace")), "RuntimeError: no primitive$"),
        (scaled(lambda rows: 2), "differs from the original by"),
    ],
    ids=["fails", "wrong"],
)
def test_a_broken_kernel_is_reported_and_the_module_stays_right(kernel, reason, monkeypatch):
    monkeypatch.setitem(lowering.FUNCTIONS, "linear.packed", kernel)
    model, x = mlp(), torch.randn(3, 32)
    with pytest.warns(UserWarning, match=f"may be slower: {reason}"):
        fast = optimize(model, (x,))
    close(fast(x), model(x))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("error", [OperandError("too wide"), torch.OutOfMemoryError("no room")], ids=repr)
def test_a_kernels_refusal_only_rejects_its_variants(error, monkeypatch):
    monkeypatch.setitem(lowering.FUNCTIONS, "linear.packed", failing(error))
    fast = optimize(mlp(), (torch.randn(3, 32),))
    assert "s0v1" not in ids(fast)


def test_a_bug_in_a_kernels_wrapper_keeps_its_traceback(monkeypatch):
    monkeypatch.setitem(lowering.FUNCTIONS, "linear.packed", failing(TypeError("a slip")))
    with pytest.raises(TypeError, match="a slip"):
        optimize(mlp(), (torch.randn(3, 32),))


@pytest.mark.parametrize(("bad_rows", "where"), [(1, r"\d$"), (9, "inside the model")])
def test_a_kernel_that_is_wrong_at_one_row_or_only_at_a_large_example_is_caught(bad_rows, where, monkeypatch):
    monkeypatch.setitem(lowering.FUNCTIONS, "linear.packed", scaled(lambda rows: 1 + (rows == bad_rows)))
    with pytest.warns(UserWarning, match=f"differs from the original by .*{where}"):
        fast = optimize(nn.Linear(32, 32), (torch.randn(3, 32),), (torch.randn(9, 32),))
    assert "s0v1" not in ids(fast)


def test_errors_that_pass_one_by_one_but_add_up_send_a_class_back_to_its_original(monkeypatch):
    def chain(m, x):
        for _ in range(20):
            x = m.layer(x).flip(1)
        return x

    def choose_the_rollout(program, plan, *rest, choose=selection.choose):
        offered.append([variant.id for variant in plan.fronts[0].variants[1:2]])
        return choose(program, replace(plan, pin=tuple(offered[-1])))

    offered = []
    monkeypatch.setattr(selection, "choose", choose_the_rollout)
    monkeypatch.setitem(lowering.FUNCTIONS, "linear.packed", scaled(lambda rows: 1 + 8e-5))
    model, x = Lambda(chain, layer=nn.Linear(32, 32, bias=False)), torch.randn(3, 32)
    with pytest.warns(UserWarning, match="added up .* run unchanged: s0"):
        fast = optimize(model, (x,))
    assert offered == [["s0v1"], []]
    assert fast.choices(x) == {0: "s0v0"}
