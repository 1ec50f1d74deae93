"""Small models with random weights, for trying a search without a download."""

import torch
from torch import Tensor, nn
from torch.nn import functional

VOCABULARY = 1000


class LowRank(nn.Module):
    """A projection with a low-rank adapter beside it."""

    def __init__(self, inputs: int, outputs: int, rank: int = 8) -> None:
        super().__init__()
        self.base = nn.Linear(inputs, outputs)
        self.down, self.up = nn.Linear(inputs, rank, bias=False), nn.Linear(rank, outputs, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.base(x) + self.up(self.down(x)) * 0.5  # type: ignore[no-any-return]


class Layer(nn.Module):
    """Attention over its own input or over a memory, then an MLP."""

    def __init__(self, width: int, heads: int, adapted: bool = False) -> None:
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(width)
        self.query = LowRank(width, width) if adapted else nn.Linear(width, width)
        self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(3))
        widen = LowRank(width, 4 * width) if adapted else nn.Linear(width, 4 * width)
        self.mlp = nn.Sequential(nn.LayerNorm(width), widen, nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, x: Tensor, memory: Tensor | None = None) -> Tensor:
        normed = self.norm(x)
        source = normed if memory is None else memory
        operands = (self.query(normed), self.key(source), self.value(source))
        q, k, v = (part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in operands)
        x = x + self.out(functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))
        return x + self.mlp(x)  # type: ignore[no-any-return]


class Encoder(nn.Module):
    def __init__(self, width: int = 256, depth: int = 4) -> None:
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, width)
        self.layers = nn.Sequential(*(Layer(width, 4) for _ in range(depth)))

    def forward(self, tokens: Tensor) -> Tensor:
        return self.layers(self.embedding(tokens))  # type: ignore[no-any-return]


class Decoder(nn.Module):
    def __init__(self, width: int = 256, depth: int = 2) -> None:
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, width)
        self.layers = nn.ModuleList(Layer(width, 4, adapted=True) for _ in range(depth))

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        memory, x = self.embedding(source), self.embedding(target)
        for layer in self.layers:
            x = layer(x, memory)
        return x  # type: ignore[no-any-return]


def _convolution(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs))


class Block(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            _convolution(channels, channels), nn.ReLU(), _convolution(channels, channels)
        )

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(x + self.body(x))


class ConvNet(nn.Module):
    def __init__(self, channels: int = 64) -> None:
        super().__init__()
        self.features = nn.Sequential(
            *(_convolution(3, channels, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)),
            *(Block(channels), Block(channels)),
            *(_convolution(channels, 2 * channels, 2), nn.ReLU(), Block(2 * channels), Block(2 * channels)),
        )
        self.head = nn.Linear(2 * channels, 10)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.head(self.features(pixels).mean((2, 3)))  # type: ignore[no-any-return]
