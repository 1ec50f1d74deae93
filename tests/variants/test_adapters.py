"""What we rely on among other libraries' private names. A failure means that a new release changed it."""

import copy
import math
import re
import sys
from pathlib import Path

import pytest
import sympy
import torch
from torch import nn
from torch.nn import functional

from support.variants import CPU, Lambda
from wavescope import variants
from wavescope.variants.adapters import aten, layouts, logits, modules, onednn
from wavescope.variants.adapters import symbolic_shapes as shapes
from wavescope.variants.runtime.operators.pointwise import ACTIVATIONS


def traced(function, x, **parts):
    free = [dict.fromkeys(range(x.dim()), torch.export.Dim.AUTO)]
    program = torch.export.export(
        Lambda(function, **parts), (x,), dynamic_shapes=(tuple(free),), strict=False
    )
    return list(program.graph.nodes)


def test_no_other_module_names_them():
    private = re.compile(r"torch[\w.]*(\.| import )_[a-zA-Z]|\.node\.|\._(version|schema|opname|apply)\b")
    engine = Path(variants.__file__).parent
    files = [*engine.rglob("*.py"), *engine.with_name("kernels").rglob("*.py")]
    assert {path.parent.name for path in files if private.search(path.read_text())} == {"adapters"}


def test_a_traced_size_has_a_symbol_a_hint_and_the_guards_of_the_models_branch():
    x, *_ = traced(lambda m, x: x + 1 if x.shape[0] > 4 else x, torch.ones(7, 3))
    rows, columns = x.meta["val"].shape
    symbol = shapes.expression(rows)
    assert set(shapes.symbols_of(rows)) == {symbol}
    assert (shapes.hint(rows * columns), shapes.hint(5), shapes.symbols_of(5)) == (21, 5, [])
    own = [guard for guard, is_own in shapes.guards_of(rows, {symbol}).items() if is_own]
    assert [all(guard.subs(symbol, size) for guard in own) for size in (4, 5)] == [False, True]


def test_a_guard_from_working_out_strides_is_not_the_models():
    nodes = traced(lambda m, x: x[:, 1:].reshape(-1) * 2, torch.ones(7, 5))
    rows, columns = nodes[0].meta["val"].shape
    guards = shapes.guards_of(rows, set())
    assert guards
    assert not guards[sympy.Ne(shapes.expression(columns) - 1, 1)]


def test_sizes_that_depend_on_data_have_a_hint_and_refuse_a_branch():
    found = traced(lambda m, x: x.nonzero(), torch.ones(7))[-1].args[0][0].meta["val"]
    assert shapes.hint(2 * found.shape[0]) == 2 * shapes.hint(found.shape[0]) > 14
    with pytest.raises(shapes.DATA_DEPENDENT_ERRORS):
        traced(lambda m, x: x if x.sum() > 0 else -x, torch.ones(7))


def test_a_remainder_of_a_size_is_known_by_its_class():
    [size] = traced(lambda m, x: x + 1, torch.ones(7))[0].meta["val"].shape
    assert all(isinstance(shapes.expression(rest), shapes.REMAINDERS) for rest in (size % 4, -size % 4))


def test_an_operator_has_its_name_and_its_arguments_defaults():
    x, added, _ = traced(lambda m, x: x + 1, torch.ones(7))
    assert (aten.name(added), aten.name(x), aten.schema(x)) == ("add", "", None)
    assert [(a.name, a.default_value) for a in aten.schema(added).arguments][-1] == ("alpha", 1)


def test_only_the_models_own_comparisons_of_sizes_are_collected():
    with shapes.questions_asked() as asked:
        x, *_ = traced(lambda m, x: x.T if x.shape[0] == 1 else x.reshape(-1), torch.ones(7, 3))
    assert asked == {sympy.Eq(shapes.expression(x.meta["val"].shape[0]), 1): False}


def test_an_operator_on_tensors_is_told_from_torchscripts_own():
    assert [aten.is_kernel(op.default) for op in (torch.ops.aten.relu, torch.ops.aten.save)] == [True, False]


def test_a_modules_parts_and_hooks_are_in_dicts_that_count_their_changes():
    model = nn.BatchNorm1d(2)
    model.part = nn.Tanh()
    assert [next(iter(held)) for held in modules.registries(model)] == ["weight", "running_mean", "part"]
    holders = [*modules.hooks(model), *modules.GLOBAL_HOOKS.values(), vars(model)]
    everywhere = nn.modules.module
    for holder, change in zip(
        holders,
        (
            model.register_forward_pre_hook,
            model.register_forward_hook,
            lambda hook: everywhere.register_module_forward_pre_hook(hook).remove(),
            lambda hook: everywhere.register_module_forward_hook(hook).remove(),
            lambda value: setattr(model, "eps", value),
        ),
        strict=True,
    ):
        before = modules.dict_version(holder)
        assert modules.dict_version(holder) == before
        change(print)
        assert modules.dict_version(holder) != before


def test_the_bytes_that_show_a_change_are_where_they_were():
    assert layouts.tensors_known()
    assert layouts.dicts_known() == (sys.version_info < (3, 14))


def test_a_version_counts_writes_through_any_view():
    weight = torch.zeros(4)
    before = aten.version(weight)
    weight.detach()[1:].add_(1)
    assert aten.version(weight) == before + 1


def test_the_safe_softmax_zeroes_a_hidden_row():
    assert aten.safe_softmax(torch.tensor([[-math.inf] * 2, [0, 0]]), -1).tolist() == [[0, 0], [0.5, 0.5]]


def test_a_pytree_names_its_leaves_and_is_rebuilt():
    paths, spec = aten.pytree.tree_flatten_with_path({"a": (1, {"b": 2})})
    assert [aten.pytree.keystr(path) for path, _ in paths] == ["['a'][0]", "['a'][1]['b']"]
    assert aten.pytree.tree_unflatten([3, 4], spec) == {"a": (3, {"b": 4})}


def test_vmap_is_noticed():
    seen = []

    def double(x):
        seen.append(aten.is_transformed())
        return 2 * x

    for function in (double, torch.vmap(double)):
        function(torch.ones(2))
    assert seen == [False, True]


def test_dynamos_buffers_are_told_from_its_inputs():
    found = []

    def backend(graph, _):
        found.extend(map(aten.is_dynamo_buffer, graph.graph.find_nodes(op="placeholder")))
        return graph

    torch.compiler.reset()
    model = Lambda(lambda m, x: m.norm(x), norm=nn.BatchNorm1d(3, affine=False))
    torch.compile(model, backend=backend)(torch.ones(2, 3))
    assert sorted(found) == [False, True, True]


@pytest.mark.skipif(not CPU.onednn, reason="PyTorch was built without oneDNN")
@pytest.mark.parametrize("name", [None, *ACTIVATIONS])
def test_onednn_takes_packed_weights_and_each_epilogue(name):
    activate = ACTIVATIONS.get(name, torch.clone)
    x, weight, bias = torch.randn(2, 8, 6, 9), torch.randn(4, 8, 3, 3) / 4, torch.randn(4)
    found = onednn.linear(x, onednn.pack_linear(weight[:, 0].flatten(1)), bias, name)
    torch.testing.assert_close(found, activate(functional.linear(x, weight[:, 0].flatten(1), bias)))
    filters = onednn.Filters(weight, (2, 1), (0, 1), (1, 2), 1)
    for images in (x, x[:1]):
        found = onednn.conv(images.contiguous(memory_format=torch.channels_last), filters, bias, name)
        expected = activate(functional.conv2d(images, weight, bias, (2, 1), (0, 1), (1, 2)))
        torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("length", [2, 3, 4, 6])
def test_quick_bans_give_the_scores_of_transformers_own(length):
    from transformers import generation

    banned, scores = [0, 7, 49, 50, -1], torch.randn(2, 50)
    for processor in (
        generation.SuppressTokensLogitsProcessor(banned),
        generation.SuppressTokensLogitsProcessor([]),
        generation.SuppressTokensAtBeginLogitsProcessor(banned, 3),
        generation.MinLengthLogitsProcessor(4, [7, 50]),
        generation.MinNewTokensLengthLogitsProcessor(2, 2, 7),
    ):
        quick, tokens, given = logits.quick(processor), torch.ones(2, length), scores.clone()
        assert type(quick).__bases__ == (type(processor),)
        assert torch.equal(quick(tokens, given), processor(tokens, scores))
        assert torch.equal(given, scores)


def test_generate_takes_the_quick_bans_and_a_copy_does_not(monkeypatch):
    import transformers

    config = transformers.GPT2Config(vocab_size=9, n_embd=8, n_layer=1, n_head=1, eos_token_id=8)
    model = transformers.GPT2LMHeadModel(config).eval()
    options = {
        "inputs": torch.ones(1, 2, dtype=torch.long),
        "max_new_tokens": 3,
        "suppress_tokens": range(1, 9),
    }
    logits.QuickBans(model).install()
    plain = copy.deepcopy(model)
    monkeypatch.setattr(transformers.SuppressTokensLogitsProcessor, "__call__", lambda _, ids, scores: 1 / 0)
    assert model.generate(**options).tolist() == [[1, 1, 0, 0, 0]]
    with pytest.raises(ZeroDivisionError):
        plain.generate(**options)
