"""How far a model's outputs are from the original's, in the measures that its users know."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

LOGITS = "logits"
Outputs = Mapping[str, Tensor]
"""The floating-point results of one call, or of one generation, by name."""


@dataclass(frozen=True)
class Accuracy:
    error: float
    """The Euclidean norm of the difference over that of the original's output, at the worst call."""
    kl: float | None = None
    """For logits: the mean KL divergence from the original's distribution, in nats."""
    top_token: float | None = None
    """For logits: the share of rows whose largest is the original's."""
    worst_cosine: float | None = None
    """For other outputs: the least cosine between a row and the original's."""
    calls: int = 0
    caveat: str | None = None
    """Why these figures may not hold for other inputs."""

    def __str__(self) -> str:
        parts = [f"error {self.error:.2g}"]
        if self.kl is not None and self.top_token is not None:
            parts += [f"KL {self.kl:.2g}", f"same top token {self.top_token:.1%}"]
        if self.worst_cosine is not None:
            parts.append(f"worst cosine {self.worst_cosine:.5f}")
        return f"{', '.join(parts)}, on {self.calls} call{'s' * (self.calls != 1)}"


def counted(outputs: Outputs) -> Outputs:
    """Those that the bound is about: the logits where there are any, and otherwise all."""
    return {name: x for name, x in outputs.items() if name.endswith(LOGITS)} or outputs


def relative_error(found: Tensor, expected: Tensor) -> float:
    """Where the original is not finite, as in masked logits, the result must be the same."""
    if found.shape != expected.shape:
        return math.inf
    found, expected = _wide(found), _wide(expected)
    if not expected.sum().isfinite():
        finite = expected.isfinite()
        if not torch.allclose(found[~finite], expected[~finite], equal_nan=True):
            return math.inf
        found, expected = found[finite].double(), expected[finite].double()
    difference, size = (_norm(x) for x in (found - expected, expected))
    return 0.0 if not difference else difference / size if size and math.isfinite(difference) else math.inf


def errors(found: Outputs, expected: Outputs) -> list[float]:
    return [relative_error(found[name], x) for name, x in expected.items()]


def measure(found: Sequence[Outputs], expected: Sequence[Outputs], caveat: str | None = None) -> Accuracy:
    error = max(max(errors(*call), default=0.0) for call in zip(found, expected, strict=True))
    pairs = [
        (name, _wide(ours[name]).reshape(-1, theirs.shape[-1]), _wide(theirs).reshape(-1, theirs.shape[-1]))
        for ours, call in zip(found, expected, strict=True)
        for name, theirs in call.items()
        if theirs.dim() and theirs.shape[-1] > 1 and ours[name].shape == theirs.shape
    ]
    logits = [(ours, theirs) for name, ours, theirs in pairs if name.endswith(LOGITS)]
    if logits:
        kl = torch.cat([_kl(*pair) for pair in logits]).mean().clamp(min=0)
        same = torch.cat([ours.argmax(-1) == theirs.argmax(-1) for ours, theirs in logits]).float().mean()
        return Accuracy(error, float(kl), float(same), None, len(found), caveat)
    cosines = [
        float(torch.cosine_similarity(ours[rows].double(), theirs[rows].double(), eps=0).min().clamp(max=1))
        for _, ours, theirs in pairs
        if (rows := theirs.any(-1) & theirs.isfinite().all(-1)).any()
    ]
    return Accuracy(error, None, None, min(cosines, default=None), len(found), caveat)


def _wide(x: Tensor) -> Tensor:
    return x.float() if x.element_size() < 4 else x


def _norm(x: Tensor) -> float:
    """Row by row: one fp32 sum of millions of squares loses its third digit."""
    return float(torch.linalg.vector_norm(torch.linalg.vector_norm(x, dim=-1).double()))


def _kl(found: Tensor, expected: Tensor) -> Tensor:
    ours, theirs = found.log_softmax(-1), expected.log_softmax(-1)
    return (theirs.exp() * (theirs - ours)).where(theirs.isfinite(), 0).sum(-1)
