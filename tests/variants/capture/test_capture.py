import math

import pytest
import torch
from torch import nn

from support.variants import Lambda, Speech, error_with, operators
from wavescope.errors import LimitError
from wavescope.variants.capture import export
from wavescope.variants.capture.samples import capture
from wavescope.variants.capture.sizes import Fit
from wavescope.variants.errors import CaptureError, SearchError
from wavescope.variants.models import built_ins

X = torch.randn(2, 5, 16)


def captured_faithfully(model, *example):
    captured = capture(model, [example])
    assert error_with(captured, [group.graph for group in captured.program.classes], example) < 1e-5
    return captured


def test_identical_layers_form_one_class():
    captured = captured_faithfully(built_ins.Encoder(16, 3).eval(), torch.randint(9, (2, 5)))
    assert [len(group.sites) for group in captured.program.classes] == [3, 3, 1]  # and the embedding
    assert operators(captured)[1] == ["norm", "linear", "activation", "linear", "add"]


@pytest.mark.parametrize(
    ("function", "kind"),
    [
        (lambda x: 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))), "gelu_tanh"),
        (lambda x: x * (torch.erf(x / math.sqrt(2)) + 1) / 2, "gelu"),
        (lambda x: x * torch.sigmoid(x), "silu"),
        (lambda x: x * torch.sigmoid(1.702 * x), None),
    ],
)
def test_a_spelled_out_activation_is_known_by_its_values(function, kind):
    captured = captured_faithfully(Lambda(lambda m, x: function(m.a(x)), a=nn.Linear(16, 16)), X)
    kinds = [node["kind"] for group in captured.program.classes for node in group.graph.find("activation")]
    assert kinds == ([kind] if kind else [])


def test_a_spelled_out_rms_norm_and_a_flattened_addmm_are_recognised():
    def forward(m, x):
        x = m.gain * (x * torch.rsqrt(x.float().pow(2).mean(-1, keepdim=True) + 1e-6))
        return torch.addmm(m.bias, x.view(-1, 16), m.weight).view(*x.shape[:-1], 8)

    model = Lambda(forward, gain=torch.randn(16), bias=torch.randn(8), weight=torch.randn(16, 8))
    assert operators(captured_faithfully(model, X)) == [["norm", "linear"]]


def test_spelled_out_attention_is_recognised_and_its_causal_mask_becomes_a_flag():
    def forward(m, x):
        batch, tokens, _ = x.shape
        q, k, v = (t.view(batch, tokens, 2, 8).transpose(1, 2) for t in m.qkv(x).split(16, dim=2))
        scores = (q @ k.transpose(-2, -1) / math.sqrt(8)).masked_fill(
            torch.ones(tokens, tokens).tril() == 0, -math.inf
        )
        return (scores.softmax(-1) @ v).transpose(1, 2).contiguous().view(batch, tokens, 16)

    captured = captured_faithfully(Lambda(forward, qkv=nn.Linear(16, 48)), X)
    assert operators(captured) == [["linear", "columns", "columns", "columns", "attention"]]
    assert captured.sample([X]).precomputed == ["causal"]


@pytest.mark.parametrize("kernel", ["vendor", "explicit", "own"])
@pytest.mark.parametrize("added", [False, True])
def test_a_query_that_sees_no_key_gives_nan_where_the_softmax_was_spelled_out(kernel, added):
    def forward(m, x, kept):
        hidden = ~(kept[:, None, None] & torch.ones(x.shape[1], x.shape[1], dtype=torch.bool).tril())
        q, k = (t.unflatten(2, (2, 8)).transpose(1, 2) for t in (m.q(x), x))
        scores = q @ k.transpose(2, 3)
        bias = torch.where(hidden, -math.inf, 0)
        scores = scores + bias if added else scores.masked_fill(hidden, -math.inf)
        return m.out((scores.softmax(-1) @ k).transpose(1, 2).flatten(2)).nan_to_num()

    model = Lambda(forward, q=nn.Linear(16, 16), out=nn.Linear(16, 16))
    example = torch.randn(2, 40, 16), torch.arange(40) >= torch.tensor([[0], [19]])
    assert not model(*example)[1, :19].any()
    captured = capture(model, [example])
    [graph] = [group.graph for group in captured.program.classes]
    [attention] = graph.find("attention")
    assert (
        error_with(captured, [graph.replace({attention: attention.copy_with(kernel=kernel)})], example) < 1e-5
    )


def test_an_unknown_operator_is_left_alone():
    @torch.library.custom_op("wavescope_tests::twist", mutates_args=())
    def twist(x: torch.Tensor) -> torch.Tensor:
        return x.flip(-1).sin()

    twist.register_fake(torch.empty_like)
    model = Lambda(lambda m, x: m.b(twist(m.a(x))), a=nn.Linear(16, 8), b=nn.Linear(8, 4))
    assert operators(captured_faithfully(model, X)) == [["linear"], ["linear"]]


def test_writes_through_views_keep_their_order():
    def forward(m, x):
        y, mask = m.a(x), torch.zeros(x.shape[1], 1)
        before = m.b(y)
        y[:, 0] = 1.0
        mask[1:] += 2.0
        return before, m.b(y) + mask, m.b(x).relu_()

    captured = captured_faithfully(Lambda(forward, a=nn.Linear(16, 16), b=nn.Linear(16, 16)), X)
    assert error_with(captured, [group.graph for group in captured.program.classes], [X]) < 1e-5


def test_sizes_are_sorted_into_proven_unproven_and_refused():
    model = Lambda(lambda m, x: m.a(x) * (2 if x.shape[1] > 8 else 3), a=nn.Linear(16, 4))
    bind = capture(model, [(torch.randn(1, 5, 16),)]).program.sizes.bind
    fits = [
        bind([torch.ones(shape)])[0] for shape in [(7, 8, 16), (1, 8, 16), (2, 9, 16), (2, 5, 15), (5, 16)]
    ]
    assert fits == [Fit.PROVEN, Fit.UNPROVEN, Fit.NONE, Fit.NONE, Fit.NONE]


def test_a_branch_on_data_is_reported_with_its_line():
    class Moody(nn.Module):
        def forward(self, x):
            return x + 1 if x.sum() > 0 else x

    with pytest.raises(
        CaptureError, match=r"test_capture\.py, line \d+ \(`return x \+ 1 if x.sum\(\) > 0.*branches on"
    ):
        capture(Moody(), [(X,)])


@pytest.mark.parametrize("layer", [nn.Dropout(), nn.BatchNorm1d(5)], ids=["dropout", "batch norm"])
def test_training_mode_is_refused_before_anything_changes(layer):
    state = {name: tensor.clone() for name, tensor in layer.state_dict().items()}
    with pytest.raises(CaptureError, match=r"inference only: call model\.eval"):
        capture(layer, [(X,)])
    torch.testing.assert_close(dict(layer.state_dict()), state)


@pytest.mark.parametrize(
    ("model", "examples", "message"),
    [
        (Lambda(lambda m, x: x.mul_(2)), [(X,)], "overwrites an input"),
        (Lambda(lambda m, x: (x + 1, object())), [(X,)], "result holds a object"),
        (nn.ReLU(), [], "Give a list of examples"),
        (nn.ReLU(), X, "Give a list of examples"),
        (nn.ReLU(), [3], "not int"),
        (nn.ReLU(), [(X, X)], "does not fit the model's forward"),
        (nn.Linear(3, 3), [(X,)], "cannot be captured"),
        (Lambda(lambda m, x, k: x * k), [(X, 1), (X, 2)], "Example 2 differs"),
        (torch.relu, [(X,)], "must be a torch.nn.Module"),
    ],
)
def test_what_cannot_be_searched_is_named(model, examples, message):
    with pytest.raises(SearchError, match=message):
        capture(model, examples)


def test_too_many_examples_are_refused():
    with pytest.raises(LimitError, match="up to 16 examples"):
        capture(nn.ReLU(), [(X,)] * 17)


def test_attention_whose_scores_are_overwritten_is_left_alone():
    def forward(m, x):
        scores = x @ x.transpose(-2, -1) * 0.25
        scores[:, 1:, 1:] += 3.0
        return scores.softmax(-1) @ x

    assert not any("attention" in ops for ops in operators(captured_faithfully(Lambda(forward), X)))


def test_rotary_positions_and_repeated_heads_join_the_attention_block():
    captured = captured_faithfully(Speech(), torch.randn(2, 6, 9))
    assert operators(captured) == [
        ["conv", "activation"],
        ["norm", "linear", "rotate", "linear", "rotate", "linear", "attention", "linear", "add"],
    ]
    [attention] = captured.program.classes[1].graph.find("attention")
    assert (attention["heads"], attention["kv_heads"]) == (4, 2)


@pytest.mark.parametrize(
    ("turn", "lifted"),
    [
        (lambda t: torch.cat((-t.chunk(2, -1)[1], t.chunk(2, -1)[0]), -1), True),
        (lambda t: torch.cat((-t[..., :4], t[..., 4:]), -1), False),
        (lambda t: torch.cat((-t[..., 2:], t[..., :2]), -1), False),
        (lambda t: torch.cat((-t[..., 1::2], t[..., ::2]), -1), False),
    ],
    ids=["chunked", "unswapped", "uneven", "interleaved"],
)
def test_only_a_swap_of_halves_is_a_rotation(turn, lifted):
    def forward(m, x):
        heads = x.unflatten(2, (2, 8)).transpose(1, 2)
        return turn(heads) * m.sin + m.cos * heads

    captured = captured_faithfully(Lambda(forward, cos=torch.randn(8), sin=torch.randn(8)), X)
    assert (operators(captured) == [["rotate"]]) == lifted


@pytest.mark.parametrize(
    ("repeat", "kv_heads"), [(lambda t: t.repeat_interleave(2, 1), 2), (lambda t: t.repeat(1, 2, 1, 1), 4)]
)
def test_only_heads_repeated_side_by_side_are_grouped(repeat, kv_heads):
    def forward(m, x):
        q, k = (t.unflatten(2, (-1, 4)).transpose(1, 2) for t in (m.q(x), m.k(x)))
        return nn.functional.scaled_dot_product_attention(q, repeat(k), repeat(k))

    captured = captured_faithfully(Lambda(forward, q=nn.Linear(16, 16), k=nn.Linear(16, 8)), X)
    assert captured.program.classes[-1].graph.root["kv_heads"] == kv_heads


def test_a_residual_block_over_a_line_is_one_subgraph():
    model = Lambda(
        lambda m, x: (x + m.b(m.norm(m.a(x)).relu())).relu(),
        a=nn.Conv1d(5, 10, 3, padding="same", dilation=2),
        norm=nn.BatchNorm1d(10),
        b=nn.Conv1d(10, 5, 5, padding=2, groups=5),
    )
    assert operators(captured_faithfully(model, X)) == [
        ["conv", "batch_norm", "activation", "conv", "add", "activation"]
    ]


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_pytorchs_encoder_keeps_its_zeros_at_trailing_padding():
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 8, batch_first=True), 1).eval()
    trailing = torch.arange(5) >= torch.tensor([[5], [2]])
    captured = capture(model, [{"src": X, "src_key_padding_mask": trailing}])
    for padding in (trailing, trailing.flip(1)):
        assert error_with(captured, [group.graph for group in captured.program.classes], [X, padding]) < 1e-5
    assert not model.layers[0]._forward_hooks


def test_a_feature_map_of_one_pixel_is_checked_rather_than_refused():
    model = Lambda(lambda m, x: m.b(m.a(x).permute(0, 2, 3, 1)), a=nn.Conv2d(3, 4, 8, 8), b=nn.Linear(4, 4))
    bind = capture(model, [(torch.randn(2, 3, 32, 32),)]).program.sizes.bind
    assert [bind([torch.ones(2, 3, side, side)])[0] for side in (40, 12)] == [Fit.PROVEN, Fit.UNPROVEN]


def test_sizes_too_intricate_to_trace_are_fixed_and_the_batch_stays_free(monkeypatch):
    monkeypatch.setattr(export, "_MAX_TERMS", 3)
    model = Lambda(lambda m, x: m.a(nn.functional.pad(x, (0, 0, 0, -x.shape[1] % 4))), a=nn.Linear(16, 4))
    bind = captured_faithfully(model, X).program.sizes.bind
    assert [bind([torch.ones(shape)])[0] for shape in [(7, 5, 16), (2, 6, 16)]] == [Fit.PROVEN, Fit.NONE]


def test_a_branch_written_with_cond_is_captured():
    model = Lambda(
        lambda m, x: m.a(torch.cond(x.sum() > 0, lambda t: t.sin(), lambda t: t.cos(), (x,))),
        a=nn.Linear(16, 4),
    )
    captured = captured_faithfully(model, X)
    assert error_with(captured, [captured.program.classes[0].graph], [-X]) < 1e-5
