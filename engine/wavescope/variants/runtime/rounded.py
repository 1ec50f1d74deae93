"""What a plan rounds in a given model, in the model's own names."""

import math
from dataclasses import dataclass, replace

import torch

from wavescope.kernels.cpu.elements import FP32
from wavescope.variants import constants, mix
from wavescope.variants.accuracy import Accuracy
from wavescope.variants.capture.program import Program
from wavescope.variants.capture.samples import Captured
from wavescope.variants.graph import Node, fingerprint, walk
from wavescope.variants.mix import Mix
from wavescope.variants.plan import Plan
from wavescope.variants.runtime.fallback import warn
from wavescope.variants.runtime.selection import mix_in_force

_DIGEST_SAMPLES = 64  # of each weight


@dataclass(frozen=True)
class Layer:
    site: int
    subgraph: int
    name: str  # of the modules whose weights it reads
    weights: int  # how many it has
    precisions: tuple[str, ...]  # at each sample, such as "int8g32-int16" or "fp32-fp32"


def layers(captured: Captured, plan: Plan) -> list[Layer]:
    """In the order in which they run. Without a mix, each is as the model has it."""
    program, in_force = captured.program, mix_in_force(plan)
    names = {weight.data_ptr(): name for name, weight in reversed(list(captured.model.named_parameters()))}
    graphs = {index: group.graph for index, group in enumerate(program.classes)}
    bases = in_force.variants if in_force else {}
    graphs |= {f.subgraph: v.graph for f in plan.fronts for v in f.variants if v.id == bases.get(f.subgraph)}
    found = []
    for index, group in enumerate(program.classes):
        for site in group.sites:
            weights = program.weights(site)
            for place, layer in enumerate(mix.layers(graphs[index])):
                chosen = [mix.EXACT] * len(plan.samples)
                if in_force and index in bases:
                    chosen = [row[place] for row in in_force.precisions[site]]
                read = [names.get(weights[leaf["index"]].data_ptr()) for leaf in _matrices(layer)]
                name = _joined([name for name in read if name]) or f"{layer.op} {place} of site {site}"
                precisions = tuple(
                    _unrounded(layer, index in bases) if each == mix.EXACT else each for each in chosen
                )
                found.append(Layer(site, index, name, math.prod(layer.arg(1).dims), precisions))
    return sorted(found, key=lambda layer: layer.site)


def accuracy_here(captured: Captured, in_force: Mix | None) -> Accuracy | None:
    """What was measured of the mix, with a warning if that was on other weights than the model now has."""
    if in_force is None or in_force.accuracy is None:
        return None
    if weights_digest(captured.program) == in_force.weights:
        return in_force.accuracy
    caveat = "The error was measured on other weights, so the bound may not hold for these. Search again."
    warn(f"{captured.name}: {caveat}")
    return replace(in_force.accuracy, caveat=caveat)


def weights_digest(program: Program) -> str:
    """Tells the weights on which an error was measured from those of another checkpoint."""
    parts = []
    for weight in program.sources:
        if weight.is_floating_point() and weight.dim() > 1 and weight.numel():
            places = torch.arange(_DIGEST_SAMPLES) * (weight.numel() - 1) // (_DIGEST_SAMPLES - 1)
            parts.append(weight.detach().take(places.to(weight.device)).tolist())
    return fingerprint(parts)


def _unrounded(layer: Node, in_mix: bool) -> str:
    if constants.narrowed(layer.arg(1)) is None:
        return str(FP32)
    return "bf16-fp32" if in_mix or layer.op == "embedding" else "bf16-bf16"


def _matrices(layer: Node) -> list[Node]:
    return [node for node in walk(layer.arg(1), constants=True) if node.op == "weight" and len(node.dims) > 1]


def _joined(names: list[str]) -> str:
    """ "layers.0.q + k + v", without the names of the wrappers that a capture adds."""
    paths = [name.removesuffix(".weight").rpartition(".") for name in dict.fromkeys(names)]
    return " + ".join(
        path[2] if i and path[0] == paths[0][0] else "".join(path) for i, path in enumerate(paths)
    )
