"""Write a search to the store as it goes."""

import math
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from wavescope.jobs.job import Job
from wavescope.variants import plan
from wavescope.variants.capture.samples import Captured, Sample
from wavescope.variants.progress import Show
from wavescope.variants.run import describing
from wavescope.variants.runtime.selection import own_bytes
from wavescope.variants.search.mcts import TreeNode
from wavescope.variants.search.pareto import relative_hypervolume
from wavescope.variants.search.planning import Result, find
from wavescope.variants.search.searcher import Observer, Study
from wavescope.variants.settings import Settings

_STORE_EVERY_S = 2.0  # as often as the page looks
# Where each stage starts on the progress bar.
CAPTURING, SEARCHING, COMPILING, COMPARING = 0.03, 0.1, 0.85, 0.9

Row = dict[str, Any]


class Recorder:
    """A run's searches: one, or one for each kind of call, such as an encoder's and its decoder's."""

    def __init__(
        self, job: Job, show: Show | None = None, pattern: str = "", notes: Sequence[str] = ()
    ) -> None:
        self.job = job
        self.pattern = pattern
        self.notes = list(notes)
        self.parts: list[Part] = []
        self.search_s = 0.0
        self._show = show
        self._stage = (SEARCHING, COMPILING)
        self._weights: dict[int, int] = {}
        self._started = self._stored_at = time.monotonic()

    @property
    def original_bytes(self) -> int:
        return sum(self._weights.values())

    def progress(self, share: float, message: str) -> None:
        self.job.progress(share, 1, message)
        if self._show:
            self._show(share, message)

    def begin(self, start: float, stop: float, name: str) -> None:
        """A stage that takes these shares of capturing and searching."""
        self._stage = (
            CAPTURING + (COMPILING - CAPTURING) * start,
            CAPTURING + (COMPILING - CAPTURING) * stop,
        )
        self.advance(0, name)

    def advance(self, share: float, message: str) -> None:
        self.progress(float(np.interp(share, (0, 1), self._stage)), message)

    def search(
        self, captured: Captured, settings: Settings, labels: Mapping[str, str] | None = None
    ) -> Result:
        """`labels` gives the user's name for a sample, such as 1x64 for 1x3x64x64."""
        device = captured.device
        name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
        self.job.describe(device=name, threads=torch.get_num_threads())
        self._weights |= {weight.data_ptr(): weight.nbytes for weight in captured.program.sources}
        self.parts.append(part := Part(self, labels or {}))
        part.finish(find(captured, settings, part))
        part.extra_bytes = part.result.module.weight_bytes - own_bytes(captured.program)
        self.search_s = time.monotonic() - self._started
        self.store(now=True)
        return part.result

    def store(self, now: bool = False) -> None:
        """A new variant can push older ones off the front, so every row is written again."""
        if now or time.monotonic() - self._stored_at > _STORE_EVERY_S:
            self._replace(
                variant_subgraphs=[row for part in self.parts for row in part.subgraph_rows],
                variant_nodes=[row for part in self.parts for row in part.node_rows()],
                variant_latencies=[row for part in self.parts for row in part.latency_rows()],
                variant_speeds=[],
            )
            self._stored_at = time.monotonic()

    def keep_plan(self, name: str, saved: dict[str, Any]) -> Path:
        plan.write(path := self.job.scratch / name, saved)
        self.job.attach(name, path)
        return path

    def store_points(self, part: "Part", latencies_us: Sequence[Mapping[str, float]]) -> None:
        """The whole model's front, with each point's latency by shape."""
        points = list(enumerate(part.result.points))
        measures = ("error", "kl", "top_token", "worst_cosine", "calls")
        self._replace(
            variant_points=[
                {
                    "point": number,
                    "weight_bytes": point.weight_bytes,
                    "chosen": point.chosen,
                    "single": point.single,
                }
                | {name: getattr(point.accuracy, name) for name in measures}
                for number, point in points
            ],
            variant_point_speeds=[
                {"point": number, "sample": sample, "shape": shape, "latency_us": latency_us}
                for number, by_shape in enumerate(latencies_us)
                for sample, (shape, latency_us) in enumerate(by_shape.items())
            ],
            variant_layers=[
                {"point": number, "place": place, "layer": layer.name, "weights": layer.weights}
                | {"sample": sample, "shape": shape, "precision": layer.precisions[sample]}
                for number, point in points
                for place, layer in enumerate(point.layers)
                for sample, shape in enumerate(part.shapes)
            ],
        )

    def _replace(self, **tables: list[Row]) -> None:
        self.job.replace(**{name: pa.Table.from_pylist(rows) for name, rows in tables.items()})


class Part(Observer):
    """One search. Its subgraphs and shapes are numbered after those of the run's earlier ones."""

    result: Result
    extra_bytes: int  # of derived weights

    def __init__(self, recorder: Recorder, labels: Mapping[str, str]) -> None:
        self._recorder = recorder
        self._labels = labels
        self._earlier_shapes = [shape for part in recorder.parts for shape in part.shapes]
        self._first_subgraph = max(
            (r["subgraph"] + 1 for p in recorder.parts for r in p.subgraph_rows), default=0
        )
        self.shapes: list[str] = []
        self.subgraph_rows: list[Row] = []
        self._studies: Sequence[Study] = []
        self._history: dict[TreeNode, tuple[float, float]] = {}
        self._kept: set[str] = set()
        self._choices: Sequence[Mapping[int, str]] = []

    def began(self, samples: Sequence[Sample], studies: Sequence[Study], model_us: Sequence[float]) -> None:
        names = [self._labels.get(sample.label, sample.label) for sample in samples]
        apart = f" (part {len(self._recorder.parts)})" if set(names) & set(self._earlier_shapes) else ""
        self.shapes = [name + apart for name in names]
        self._studies = studies
        self.subgraph_rows = [
            {
                "subgraph": self._first_subgraph + study.index,
                "title": describing.title(study.group.graph),
                "sites": len(study.group.sites),
                "share": min(
                    1.0, len(study.group.sites) * float(np.mean(np.divide(study.original_us, model_us)))
                ),
            }
            for study in studies
        ]
        self._recorder.store(now=True)

    def advanced(self, share: float, message: str) -> None:
        self._recorder.advance(share, message)

    def found(self, study: Study, elapsed_s: float) -> None:
        front = study.front()
        node = study.nodes[-1]
        if node in front:
            points = np.array([member.objectives for member in front])
            volume = relative_hypervolume(points, np.array(study.nodes[0].objectives))
        else:
            volume = self._history[study.nodes[-2]][1]
        self._history[node] = (elapsed_s, volume)
        self._recorder.store()

    def finish(self, result: Result) -> None:
        self.result, self._choices = result, result.choices
        self._kept = {variant["id"] for variant in result.module.front() if variant["kept"]}

    def node_rows(self) -> list[Row]:
        rows = []
        for study in (study for study in self._studies if study.nodes):
            front = set(study.front())
            rows += [
                self._node_row(study, node)
                | {"on_front": node in front, "kept": study.id_of(node) in self._kept}
                for node in study.nodes
            ]
        return rows

    def latency_rows(self) -> list[Row]:
        return [row for study in self._studies for node in study.nodes for row in self._timings(study, node)]

    def _node_row(self, study: Study, node: TreeNode) -> Row:
        verdict = study.verdict(node)
        return {
            "subgraph": self._first_subgraph + study.index,
            "number": node.number,
            "variant": study.id_of(node),
            "parent": node.parent and node.parent.number,
            "rules": "; ".join(node.sequence),
            "graph": describing.drawing(node.graph),
            "weight_bytes": None if node.objectives is None else int(node.objectives[-1]),
            "error": None if math.isnan(verdict.error) else verdict.error,
            "rejected": verdict.reason,
            "visits": node.visits,
            "merges": node.merges,
            "elapsed_s": self._history[node][0],
            "hypervolume": self._history[node][1],
        }

    def _timings(self, study: Study, node: TreeNode) -> list[Row]:
        if node.objectives is None or study.verdict(node).reason:
            return []
        finalist = study.raced.get(node.number) if self._choices else None  # the race comes last
        return [
            {
                "subgraph": self._first_subgraph + study.index,
                "number": node.number,
                "sample": len(self._earlier_shapes) + sample,
                "shape": shape,
                "kernels_us": float(node.objectives[sample]),
                "in_model_us": finalist and finalist.latency_us[sample],
                "noise": finalist and finalist.noise[sample],
                "chosen": bool(self._choices) and self._choices[sample][study.index] == study.id_of(node),
            }
            for sample, shape in enumerate(self.shapes)
        ]
