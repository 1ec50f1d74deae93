"""A model loaded in bf16 runs on our kernels, and keeps its weights in bf16."""

import copy

import pytest
import torch
from torch import nn

import wavescope
from support.language_models import prompt, tiny
from support.variants import CPU, Lambda, error_with
from wavescope.variants.accuracy import relative_error
from wavescope.variants.capture.samples import capture
from wavescope.variants.models import built_ins
from wavescope.variants.runtime.lowering import lower
from wavescope.variants.search.rules.catalogue import moves


def test_every_rule_holds_and_packing_keeps_two_bytes_a_weight():
    model, x = built_ins.Layer(32, 4).eval().bfloat16(), torch.randn(2, 9, 32).bfloat16()
    captured = capture(model, [(x,)])
    graphs = [group.graph for group in captured.program.classes]
    tried = set()
    for index, graph in enumerate(graphs):
        for move in moves(graph, CPU):
            rewritten = graph.replace(move.changes)
            assert error_with(captured, [*graphs[:index], rewritten, *graphs[index + 1 :]], [x]) < 0.03
            tried.add(move.rule.name)
            if move.rule.name == "packed_gemm":
                [(weight, size)] = lower(rewritten).derived().items()
                assert size == 2 * weight.dims[0] * weight.dims[1]
        assert not lower(graph).derived()
    assert {"packed_gemm", "merge_projections", "fused_attention"} <= tried


def test_what_reads_bits_or_has_a_body_keeps_its_types():
    def forward(m, x):
        signs = (x.view(torch.int16) < 0).to(x.dtype)
        with torch.autocast("cpu", enabled=False):
            doubled = x * 2
        return m.a(signs + doubled), (x @ m.w).float(), x

    model = Lambda(forward, a=nn.Linear(32, 32), w=torch.randn(32, 8)).bfloat16()
    x = torch.randn(5, 32).bfloat16()
    fast = wavescope.optimize(model, [(x,)], budget_s=0.05, strict=True, progress=False)
    for found, expected in zip(fast(x), model(x), strict=True):
        assert found.dtype == expected.dtype
        assert relative_error(found, expected.detach()) < 0.01
    assert {layer.name: layer.precisions for layer in fast.precisions()} == dict.fromkeys(
        "aw", ("bf16-bf16",)
    )


@pytest.mark.parametrize("family", ["llama", "gpt2"])
@torch.no_grad()
def test_generation_is_served_and_is_no_further_from_fp32_than_the_model_is(family):
    model = tiny(family).bfloat16()
    exact, text = copy.deepcopy(model).float(), prompt(model, 9, 9)
    options = {"max_new_tokens": 4, "output_logits": True, "return_dict_in_generate": True}
    handle = wavescope.accelerate(
        model, lambda: model.generate(**text, **options), budget_s=0.1, strict=True, progress=False
    )
    found = model.generate(**text, **options)
    assert handle.report().served == 4
    handle.undo()
    expected, own = (each(found.sequences[:, :-1]).logits[:, 8:] for each in (exact, model))
    assert relative_error(torch.stack(found.logits, 1), expected) < 1.2 * relative_error(own, expected)
