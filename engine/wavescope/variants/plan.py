"""What a search found, and its file format. A plan holds no weights and no code."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from wavescope.errors import LimitError
from wavescope.variants.errors import PlanError
from wavescope.variants.graph import Graph, Node, walk
from wavescope.variants.mix import Mix
from wavescope.variants.settings import NAMED_PINS

FORMAT = 1
PATTERNS = 3
"""The version of the capture. A plan fits only the subgraphs that its own version cuts, so each is kept."""
PLAN_FILE = "plan.json"
MAX_PLAN_BYTES = 64 << 20
MIN_GAIN = 0.02  # a smaller one does not survive a new process
DAMAGE = (LookupError, TypeError, ValueError, AttributeError, RecursionError, OverflowError)
"""What reading a damaged plan raises."""
_MAX_NODES = 400  # in one variant
_Parsed = TypeVar("_Parsed")


@dataclass(frozen=True)
class Variant:
    """A point of a class's front. `noise` is relative, and is None unless it was timed inside the model."""

    id: str
    graph: Graph
    rules: list[str]
    latency_us: list[float]
    noise: list[float] | None
    error: float


@dataclass(frozen=True)
class Front:
    """The variants worth keeping for one class of subgraphs, the original first."""

    subgraph: int
    variants: list[Variant]
    features: list[list[float]]  # what the predictor saw at each sample


@dataclass(frozen=True)
class Plan:
    samples: list[str]
    model_us: list[float]  # the captured model's latency at each sample, before any rewrite
    fronts: list[Front]
    arguments: dict[str, Any]  # the smallest example, with tensors as their shapes and dtypes
    shapes: list[list[list[int]]]  # of each example's tensors
    tiles: str | None  # the tuning engine's model of our GEMM
    max_weight_mb: float | None = None
    pin: tuple[str, ...] = ()
    patterns: int = PATTERNS
    over_eager: tuple[tuple[float, ...], ...] = ()
    """On a GPU, each sample's input elements and the whole module's speed-up there: 1 if within the noise."""
    mix: Mix | None = None
    free_weights: bool = False
    """Whether the cap leaves the model's own weights out. Whoever loads a plan must ask for that again."""
    program: dict[str, Any] | None = None
    """The captured graph as data, so that loading need not trace the model."""

    def prefers_eager(self, elements: int) -> bool:
        """Whether the original model is predicted to be faster. A pin overrules that."""
        if self.pin or not self.over_eager:
            return False
        sizes, speedups = np.log(sorted(self.over_eager)).T
        return bool(np.interp(math.log(elements), sizes, speedups) < -math.log1p(MIN_GAIN))

    def check_pins(self) -> None:
        known = {*NAMED_PINS, *(variant.id for front in self.fronts for variant in front.variants)}
        if unknown := [pin for pin in self.pin if pin not in known]:
            raise PlanError(
                f"Cannot pin {unknown[0]!r}: it is not on this plan's fronts. Use {', '.join(NAMED_PINS)}, "
                "or a variant's id with the plan of the search that found it."
            )

    def to_json(self) -> dict[str, Any]:
        fronts = [
            {
                **vars(front),
                "variants": [{**vars(v), "graph": graph_to_json(v.graph)} for v in front.variants],
            }
            for front in self.fronts
        ]
        return {"format": FORMAT, **vars(self), "fronts": fronts, "mix": self.mix and self.mix.to_json()}

    @staticmethod
    def from_json(saved: dict[str, Any]) -> "Plan":
        if saved["format"] > FORMAT or saved.get("patterns", 1) > PATTERNS:
            raise PlanError("The plan was saved by a newer Wavescope. Upgrade to read it.")
        if "calls" in saved:
            raise PlanError("The plan was saved from accelerate. Load it with accelerate(model, plan=...).")
        return _plan(saved)

    def save(self, path: Path) -> None:
        write(path, self.to_json())

    @staticmethod
    def load(path: Path) -> "Plan":
        return read(path, Plan.from_json)


def write(path: Path, saved: dict[str, Any]) -> None:
    path.write_text(json.dumps(saved, separators=(",", ":")), encoding="utf-8")


def read(path: Path, parse: Callable[[Any], _Parsed]) -> _Parsed:
    try:
        if path.stat().st_size > MAX_PLAN_BYTES:
            raise LimitError(f"{path.name} is larger than a plan can be ({MAX_PLAN_BYTES >> 20} MB).")
        return parse(json.loads(path.read_bytes()))
    except OSError as error:
        raise PlanError(f"Cannot read the plan {path}: {error.strerror}.") from error
    except DAMAGE as error:
        raise PlanError(
            f"{path.name} is not a Wavescope plan, or is damaged. Search again to make one."
        ) from error


def graph_to_json(graph: Graph) -> list[dict[str, Any]]:
    """Nodes in order, each naming its operands by their place in the list."""
    places = {node: place for place, node in enumerate(walk(graph.root, constants=True))}
    return [
        {"op": n.op, "args": [arg and places[arg] for arg in n.args], "shape": n.shape, "params": n.params}
        for n in places
    ]


def graph_from_json(saved: list[dict[str, Any]]) -> Graph:
    if len(saved) > _MAX_NODES:
        raise ValueError("too many nodes")
    nodes: list[Node] = []
    for entry in saved:
        params = {
            key: tuple(value) if isinstance(value, list) else value for key, value in entry["params"].items()
        }
        if "." in entry["op"] and not entry["op"].startswith("const."):
            raise ValueError("a plan names operators; only lowering may name a kernel")
        shape = None if entry["shape"] is None else tuple(map(int, entry["shape"]))
        args = [None if place is None else nodes[place] for place in entry["args"]]
        nodes.append(Node(str(entry["op"]), *args, shape=shape, **params))
    return Graph(nodes[-1])


def _positive(values: list[Any], count: int) -> list[float]:
    numbers = [float(value) for value in values]
    if len(numbers) != count or not count or not all(0 < number < math.inf for number in numbers):
        raise ValueError("expected one positive number for each sample")
    return numbers


def _front(saved: dict[str, Any], count: int) -> Front:
    variants = [
        Variant(
            str(v["id"]),
            graph_from_json(v["graph"]),
            list(map(str, v["rules"])),
            _positive(v["latency_us"], count),
            None if v["noise"] is None else _positive(v["noise"], count),
            float(v["error"]),
        )
        for v in saved["variants"]
    ]
    features = [_positive(row, len(saved["features"][0])) for row in saved["features"]]
    if len(features) != count or variants[0].noise is None:
        raise ValueError("the original was not timed at every sample")
    return Front(int(saved["subgraph"]), variants, features)


def _plan(saved: dict[str, Any]) -> Plan:
    count = len(saved["samples"])
    return Plan(
        list(map(str, saved["samples"])),
        _positive(saved["model_us"], count),
        [_front(front, count) for front in saved["fronts"]],
        dict(saved["arguments"]),
        [[list(map(int, shape)) for shape in shapes] for shapes in saved["shapes"]],
        saved["tiles"] and str(saved["tiles"]),
        None if saved["max_weight_mb"] is None else float(saved["max_weight_mb"]),
        tuple(map(str, saved["pin"])),
        int(saved.get("patterns", 1)),
        tuple(tuple(_positive(point, 2)) for point in saved.get("over_eager", ())),
        mix=Mix.from_json(saved["mix"], count) if saved.get("mix") else None,
        program=None if saved.get("program") is None else dict(saved["program"]),
    )
