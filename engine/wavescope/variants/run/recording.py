"""Write a search to the store as it goes."""

import math
import time
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from wavescope.jobs.job import Job
from wavescope.variants.capture.samples import Sample
from wavescope.variants.progress import Show
from wavescope.variants.run import describing
from wavescope.variants.search.mcts import TreeNode
from wavescope.variants.search.pareto import relative_hypervolume
from wavescope.variants.search.planning import Result
from wavescope.variants.search.searcher import Observer, Study

_STORE_EVERY_S = 2.0  # as often as the page looks
# Where each stage starts on the progress bar.
CAPTURING, SEARCHING, COMPILING, COMPARING = 0.03, 0.1, 0.85, 0.9

Row = dict[str, Any]


class Recorder(Observer):
    def __init__(self, job: Job, labels: Mapping[str, str], show: Show | None = None) -> None:
        """`labels` gives the user's name for a sample, such as 1x64 for 1x3x64x64."""
        self._job = job
        self._labels = labels
        self._show = show
        self.shapes: list[str] = []
        self._studies: Sequence[Study] = []
        self._history: dict[TreeNode, tuple[float, float]] = {}
        self._stored_at = time.monotonic()

    def began(self, samples: Sequence[Sample], studies: Sequence[Study], model_us: Sequence[float]) -> None:
        self.shapes = [self._labels.get(s.label, s.label) for s in samples]
        self._studies = studies
        rows = [
            {
                "subgraph": study.index,
                "title": describing.title(study.group.graph),
                "sites": len(study.group.sites),
                "share": min(
                    1.0, len(study.group.sites) * float(np.mean(np.divide(study.original_us, model_us)))
                ),
            }
            for study in studies
        ]
        self._replace(variant_subgraphs=rows, variant_nodes=[], variant_latencies=[], variant_speeds=[])

    def advanced(self, share: float, message: str) -> None:
        self._job.progress(SEARCHING + (COMPILING - SEARCHING) * min(share, 1.0), 1, message)
        if self._show:
            self._show(share, message)

    def found(self, study: Study, elapsed_s: float) -> None:
        front = study.front()
        node = study.nodes[-1]
        if node in front:
            points = np.array([member.objectives for member in front])
            volume = relative_hypervolume(points, np.array(study.nodes[0].objectives))
        else:
            volume = self._history[study.nodes[-2]][1]
        self._history[node] = (elapsed_s, volume)
        if time.monotonic() - self._stored_at > _STORE_EVERY_S:
            self._store(set(), [])

    def finish(self, result: Result) -> None:
        kept = {variant["id"] for variant in result.module.front() if variant["kept"]}
        self._store(kept, result.choices)

    def _store(self, kept: Collection[str], choices: Sequence[Mapping[int, str]]) -> None:
        """A new variant can push older ones off the front, so every row is written again."""
        nodes, latencies = [], []
        for study in (study for study in self._studies if study.nodes):
            front = set(study.front())
            for node in study.nodes:
                nodes.append(
                    self._node_row(study, node)
                    | {"on_front": node in front, "kept": study.id_of(node) in kept}
                )
                latencies += self._latency_rows(study, node, choices)
        self._replace(variant_nodes=nodes, variant_latencies=latencies)
        self._stored_at = time.monotonic()

    def _node_row(self, study: Study, node: TreeNode) -> Row:
        verdict = study.verdict(node)
        return {
            "subgraph": study.index,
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

    def _latency_rows(self, study: Study, node: TreeNode, choices: Sequence[Mapping[int, str]]) -> list[Row]:
        if node.objectives is None or study.verdict(node).reason:
            return []
        finalist = study.raced.get(node.number) if choices else None  # the race comes last
        return [
            {
                "subgraph": study.index,
                "number": node.number,
                "sample": sample,
                "shape": shape,
                "kernels_us": float(node.objectives[sample]),
                "in_model_us": finalist and finalist.latency_us[sample],
                "noise": finalist and finalist.noise[sample],
                "chosen": bool(choices) and choices[sample][study.index] == study.id_of(node),
            }
            for sample, shape in enumerate(self.shapes)
        ]

    def _replace(self, **tables: list[Row]) -> None:
        self._job.replace(**{name: pa.Table.from_pylist(rows) for name, rows in tables.items()})
