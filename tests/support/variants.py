"""Small models, and shortcuts through the variants engine."""

import torch
from torch import nn

from wavescope.kernels.cpu.gemm import Tile, panel_width
from wavescope.variants.capture.samples import capture
from wavescope.variants.runtime import checking
from wavescope.variants.runtime.binding import Binder
from wavescope.variants.runtime.lowering import lower
from wavescope.variants.search.rules.catalogue import moves
from wavescope.variants.search.rules.rule import Target

CPU = Target(own_cpu=True, onednn=torch.backends.mkldnn.is_available(), tuned=True)


class Lambda(nn.Module):
    """`Lambda(lambda m, x: m.a(x), a=nn.Linear(4, 4))`, in eval mode, with no weight left at 0 or 1."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, nn.Parameter(part) if isinstance(part, torch.Tensor) else part)
        with torch.no_grad():
            for module in self.modules():
                if isinstance(module, nn.LayerNorm | nn.RMSNorm | nn.BatchNorm2d):
                    for tensor in (*module.parameters(), *module.buffers()):
                        if tensor.is_floating_point():
                            tensor.uniform_(0.5, 1.5)
        self.eval()

    def forward(self, *args):
        return self.function(self, *args)


def mlp(width=32):
    return nn.Sequential(
        nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
    ).eval()


def operators(captured):
    """The operators of each class of subgraphs."""
    return [
        [node.op for node in group.graph.nodes if node.op != "input"] for group in captured.program.classes
    ]


def error_with(captured, graphs, tensors):
    """The model's error when each class runs the given graph."""
    program, binder = captured.program, Binder(lambda *_: Tile(6, panel_width(), 8))
    runners = {
        site: binder.bind(lower(graph), program.weights(site))
        for group, graph in zip(program.classes, graphs, strict=True)
        for site in group.sites
    }
    with torch.no_grad():
        results = program.run(
            tensors, captured.sample(list(tensors)).precomputed, [runners[s] for s in sorted(runners)]
        )
        return checking.model_error(results, captured.eager(tensors))[0]


def rewrites(rule, model, *examples, after=()):
    """Apply the rule at each place of a one-subgraph model, and check each result against the model itself.

    `after` are rules to apply first. Returns the rewritten graphs.
    """
    captured = capture(model, list(examples))
    [graph] = [group.graph for group in captured.program.classes]
    for earlier in after:
        graph = graph.replace(moves(graph, CPU, [earlier])[0].changes)
    found = [graph.replace(move.changes) for move in moves(graph, CPU, [rule])]
    for rewritten in found:
        assert rewritten.root.structure != graph.root.structure
        for example in examples:
            assert error_with(captured, [rewritten], example) < 2e-5
    return found


class Speech(nn.Module):
    """A convolution over a line, then attention with rotary positions and repeated key and value heads."""

    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv1d(6, 32, 3, padding=1), nn.RMSNorm(32)
        self.q, self.k, self.v, self.out = (nn.Linear(32, width) for width in (32, 16, 16, 32))
        self.eval()

    def forward(self, sound):
        x = self.conv(sound).relu().transpose(1, 2)
        (batch, tokens, _), normed = x.shape, self.norm(x)
        angles = torch.arange(tokens)[:, None] * torch.tensor([1.0, 0.3, 0.1, 0.03] * 2)
        q, k, v = (f(normed).view(batch, tokens, -1, 8).transpose(1, 2) for f in (self.q, self.k, self.v))
        q, k = (t * angles.cos() + torch.cat((-t[..., 4:], t[..., :4]), -1) * angles.sin() for t in (q, k))
        k, v = (t[:, :, None].expand(batch, 2, 2, tokens, 8).reshape(batch, 4, tokens, 8) for t in (k, v))
        mixed = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        return x + self.out(mixed.transpose(1, 2).reshape(batch, tokens, 32))
