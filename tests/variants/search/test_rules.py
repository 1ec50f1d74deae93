"""Each rule against the model that it rewrites, size 1 included, and then all of them in random sequences."""

import os
import random
import subprocess
import sys
from importlib.util import find_spec

import pytest
import torch
from torch import nn
from torch.nn import functional

from support.variants import CPU, Lambda, Speech, error_with, mlp, rewrites
from wavescope.variants.capture.samples import capture
from wavescope.variants.models import built_ins
from wavescope.variants.search.rules import (
    convolution,
    cross_attention,
    epilogue,
    folding,
    kernels,
    low_rank,
    projections,
    rotation,
)
from wavescope.variants.search.rules.catalogue import RULES, moves
from wavescope.variants.search.rules.rule import Target

TOKENS = [(torch.randn(2, 7, 32),), (torch.randn(1, 1, 32),), (torch.randn(3, 19, 32),)]
IMAGES = [(torch.randn(2, 16, 9, 11),), (torch.randn(1, 16, 1, 1),), (torch.randn(1, 16, 4, 6),)]


def ops(graph):
    return [node.op for node in graph.nodes if node.op != "input"]


def residual_block():
    return Lambda(
        lambda m, x: torch.relu(x + m.norm(m.conv(x))),
        conv=nn.Conv2d(16, 16, 3, padding=1),
        norm=nn.BatchNorm2d(16),
    )


def test_projections_of_one_input_merge_even_if_only_some_have_a_bias():
    model = Lambda(
        lambda m, x: m.a(m.n(x)) * m.b(m.n(x)),
        n=nn.LayerNorm(32),
        a=nn.Linear(32, 20),
        b=nn.Linear(32, 20, bias=False),
    )
    [merged] = rewrites(projections.MERGE, model, *TOKENS)
    assert ops(merged).count("linear") == 1


def test_a_wide_projection_splits_where_the_model_cuts_it():
    model = Lambda(lambda m, x: torch.mul(*m.wide(x).chunk(2, -1)), wide=nn.Linear(32, 40))
    [split] = rewrites(projections.SPLIT, model, *TOKENS)
    assert ops(split) == ["linear", "linear", "mul"]


def test_splitting_undoes_merging_exactly():
    layer = built_ins.Layer(32, 4).eval()
    graph = original = capture(layer, TOKENS).program.classes[0].graph
    for rule in (projections.MERGE, projections.SPLIT):
        graph = graph.replace(moves(graph, CPU, [rule])[0].changes)
    assert graph.root == original.root


def test_a_chain_of_projections_becomes_one():
    [single] = rewrites(low_rank.CHAIN, nn.Sequential(nn.Linear(32, 8), nn.Linear(8, 24)), *TOKENS)
    assert ops(single) == ["linear"]


def test_a_low_rank_adapter_merges_into_its_base():
    [single] = rewrites(low_rank.ADAPTER, built_ins.LowRank(32, 24), *TOKENS)
    assert ops(single) == ["linear"]


def test_cross_attention_absorbs_its_projections_and_keeps_hidden_rows_at_zero():
    def forward(m, x, memory, mask):
        q, k, v = (t.unflatten(2, (4, 8)).transpose(1, 2) for t in (m.q(x), m.k(memory), m.v(memory)))
        return functional.scaled_dot_product_attention(q, k, v, mask).transpose(1, 2).flatten(2)

    def example(batch, queries, keys):
        mask = torch.rand(batch, 1, queries, keys) > 0.3
        mask[:, :, 1:2] = False
        mask[:, :, 0, 0] = True
        return torch.randn(batch, queries, 32), torch.randn(batch, keys, 24), mask

    model = Lambda(forward, q=nn.Linear(32, 32), k=nn.Linear(24, 32), v=nn.Linear(24, 32))
    [absorbed] = rewrites(cross_attention.RULE, model, example(2, 3, 9), example(1, 1, 1), example(3, 1, 20))
    assert ops(absorbed) == ["linear", "absorbed_attention"]


@pytest.mark.parametrize(
    "rule", [kernels.EXPLICIT_ATTENTION, kernels.FUSED_ATTENTION], ids=lambda rule: rule.name
)
def test_each_form_of_attention_takes_grouped_heads_and_a_causal_flag(rule):
    def forward(m, x):
        q, k, v = (t.unflatten(2, (-1, 8)).transpose(1, 2) for t in (m.q(x), m.k(x), m.v(x)))
        return functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)

    assert rewrites(
        rule, Lambda(forward, q=nn.Linear(32, 32), k=nn.Linear(32, 16), v=nn.Linear(32, 16)), *TOKENS
    )


def test_queries_and_keys_are_rotated_by_our_kernel_in_one_move():
    def forward(m, x, angles):
        q, k = (t.unflatten(2, (2, 16)).transpose(1, 2) for t in (m.q(x), m.k(x)))
        q, k = (t * angles.cos() + torch.cat((-t[..., 8:], t[..., :8]), -1) * angles.sin() for t in (q, k))
        return functional.scaled_dot_product_attention(q, k, x.unflatten(2, (2, 16)).transpose(1, 2))

    model = Lambda(forward, q=nn.Linear(32, 32), k=nn.Linear(32, 32))
    examples = [(x, torch.randn(x.shape[1], 16)) for (x,) in TOKENS]
    [fused] = rewrites(rotation.RULE, model, *examples, after=[projections.MERGE])
    assert [node["kernel"] for node in fused.find("rotate")] == ["own", "own"]


def test_batch_norm_folds_into_its_convolution():
    [folded] = rewrites(folding.BATCH_NORM, residual_block(), *IMAGES)
    assert ops(folded) == ["conv", "add", "activation"]


@pytest.mark.parametrize("norm", [nn.LayerNorm, nn.RMSNorm])
def test_a_norms_gain_folds_into_the_next_projection(norm):
    [folded] = rewrites(
        folding.NORM, Lambda(lambda m, x: m.a(m.n(x)), n=norm(32), a=nn.Linear(32, 8)), *TOKENS
    )
    assert folded.find("norm")[0].args[1:] == (None, None)


def test_a_norm_that_also_feeds_a_residual_keeps_its_gain():
    model = Lambda(lambda m, x: m.a(m.n(x)) + m.n(x), n=nn.LayerNorm(32), a=nn.Linear(32, 32))
    assert not rewrites(folding.NORM, model, *TOKENS)


@pytest.mark.parametrize(
    "forward",
    [
        lambda m, x: m.a(x) / 3,
        lambda m, x: m.a(x * 0.2),
        lambda m, x: m.g * m.a(x),
        lambda m, x: m.a(x * m.g),
    ],
)
def test_a_constant_factor_folds_on_either_side(forward):
    [folded] = rewrites(folding.SCALE, Lambda(forward, a=nn.Linear(32, 32), g=torch.randn(32)), *TOKENS)
    assert ops(folded) == ["linear"]


def test_an_added_vector_becomes_the_bias():
    model = Lambda(lambda m, x: x @ m.w + m.b, w=torch.randn(32, 9), b=torch.randn(9))
    [folded] = rewrites(folding.BIAS, model, *TOKENS)
    assert ops(folded) == ["linear"]


@pytest.mark.parametrize(
    "kernel", [kernels.SWAPPED, kernels.ONEDNN, kernels.PACKED, kernels.TUNED], ids=lambda rule: rule.name
)
@pytest.mark.parametrize("activation", [nn.GELU("tanh"), nn.SiLU()], ids=str)
def test_each_gemm_adds_the_residual_before_the_activation(kernel, activation):
    model = Lambda(lambda m, x: m.f(m.a(x) + x), a=nn.Linear(32, 32), f=activation)
    found = rewrites(kernel, model, *TOKENS, after=[epilogue.RESIDUAL, epilogue.ACTIVATION])
    assert list(map(ops, found)) == ([["linear"]] if CPU.onednn or kernel is not kernels.ONEDNN else [])


def test_a_residual_is_not_fused_past_an_activation():
    model = Lambda(lambda m, x: torch.relu(m.a(x)) + x, a=nn.Linear(32, 32))
    assert not rewrites(epilogue.RESIDUAL, model, *TOKENS, after=[epilogue.ACTIVATION])


@pytest.mark.parametrize(
    "kernel",
    [kernels.CHANNELS_LAST, convolution.AS_GEMM, convolution.WINOGRAD_2, convolution.WINOGRAD_4],
    ids=lambda rule: rule.name,
)
def test_each_convolution_takes_a_folded_norm_and_an_epilogue(kernel):
    [fused] = rewrites(
        kernel, residual_block(), *IMAGES, after=[folding.BATCH_NORM, epilogue.RESIDUAL, epilogue.ACTIVATION]
    )
    assert ops(fused) == ["conv"]


@pytest.mark.parametrize("options", [{"groups": 4}, {"dilation": 2}, {"stride": 2}])
def test_winograd_leaves_other_convolutions_alone(options):
    assert not rewrites(convolution.WINOGRAD_4, nn.Conv2d(16, 16, 3, padding=2, **options), *IMAGES)


@pytest.mark.skipif(not CPU.onednn, reason="PyTorch was built without oneDNN")
@pytest.mark.parametrize("groups", [1, 4, 16])
def test_onednn_convolves_at_sizes_that_it_was_not_packed_for(groups):
    assert rewrites(kernels.ONEDNN, nn.Conv2d(16, 32, 3, 2, 1, groups=groups), *IMAGES)


def test_our_norm_and_pooling_kernels_and_the_way_back():
    assert rewrites(kernels.ROWWISE, mlp(), *TOKENS)
    assert rewrites(kernels.ROWWISE, nn.MaxPool2d(3, 2, 1), *IMAGES)
    assert rewrites(kernels.VENDOR, mlp(), *TOKENS, after=[kernels.PACKED])


def test_cuda_is_offered_triton_and_no_cpu_kernel():
    graph = capture(built_ins.Layer(32, 4).eval(), TOKENS).program.classes[0].graph
    offered = {move.rule.name for move in moves(graph, Target(triton=True))}
    assert offered == {
        "triton_gemm",
        "triton_gemm_16x32",
        "triton_gemm_64x128",
        "triton_gemm_128x128",
        "triton_attention",
        "merge_projections",
        "swap_operands",
        "explicit_attention",
        "fold_norm",
        "fuse_residual",
    }


@pytest.mark.parametrize(
    ("build", "examples"),
    [
        (lambda: built_ins.Encoder(32, 2), [(torch.randint(99, shape),) for shape in ((2, 9), (1, 1))]),
        (
            lambda: built_ins.Decoder(32, 1),
            [(torch.randint(99, (b, 11)), torch.randint(99, (b, t))) for b, t in ((2, 3), (1, 1))],
        ),
        (lambda: built_ins.ConvNet(16), [(torch.randn(2, 3, 37, 29),), (torch.randn(1, 3, 5, 5),)]),
        (Speech, [(torch.randn(2, 6, 11),), (torch.randn(1, 6, 1),)]),
    ],
    ids=["encoder", "decoder", "convnet", "speech"],
)
def test_any_sequence_of_rules_keeps_the_meaning(build, examples):
    captured, rng = (
        capture(Lambda(lambda m, *args: m.inner(*args), inner=build()), examples),
        random.Random(0),
    )
    for _ in range(6):
        graphs = [group.graph for group in captured.program.classes]
        for _ in range(10):
            graphs = [g.replace(rng.choice(found).changes) if (found := moves(g, CPU)) else g for g in graphs]
            assert max(error_with(captured, graphs, example) for example in examples) < 1e-4


def test_rule_names_are_unique():
    assert len({rule.name for rule in RULES}) == len(RULES)


@pytest.mark.skipif(not find_spec("triton"), reason="Triton is not installed")
def test_the_triton_rules_keep_the_meaning_in_tritons_interpreter():
    program = """if True:
        import torch
        from support import variants
        from wavescope.variants.models import built_ins
        from wavescope.variants.search.rules import kernels
        from wavescope.variants.search.rules import rule
        variants.CPU = rule.Target(triton=True)
        layer, examples = built_ins.Layer(32, 2).eval(), [(torch.randn(2, 5, 32),), (torch.randn(1, 1, 32),)]
        layer.mlp.forward = lambda x: 0
        rules = (kernels.TRITON_ATTENTION, kernels.TRITON_GEMMS[1])
        print([len(variants.rewrites(rule, layer, *examples)) for rule in rules])
    """
    environment = os.environ | {"TRITON_INTERPRET": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert done.stdout.strip() == "[1, 4]", done.stderr
