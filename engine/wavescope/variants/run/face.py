"""All that the dashboard knows of this engine: how to ask for a search, and how to read one. No PyTorch."""

from dataclasses import MISSING, dataclass, field, fields
from typing import Any

import numpy as np
import pandas as pd

from wavescope.store.runs import Run
from wavescope.store.store import Store
from wavescope.variants.models.specs import BUILT_INS
from wavescope.variants.run.model_front import ModelFront, accuracy_texts, model_front, precision_words
from wavescope.variants.run.requests import search_request
from wavescope.variants.run.verdict import Claim
from wavescope.variants.search.rules.catalogue import RULES, split_move
from wavescope.variants.settings import MAX_BUDGET_S, NAMED_PINS, Settings

__all__ = [
    "BUILT_INS", "MAX_BUDGET_S", "MEMORY", "NAMED_PINS", "PEERS", "Claim", "Results", "Settings",
    "Summary", "accuracy_texts", "precision_words", "results", "rule_steps", "search_request", "summary_of",
]  # fmt: skip

MEMORY = "weights"
"""The name of the last objective; the others are named by their shapes."""
PEERS = {"eager": "eager", "inductor": "Inductor"}
"""What the module is timed against: the stored name, and the one to show."""


@dataclass(frozen=True, slots=True)
class Summary:
    """What a finished search stores about itself. The fields are the keys of `wavescope search --json`."""

    speedup: dict[str, float]  # by peer, as a geometric mean over the shapes
    latency_us: dict[str, dict[str, float]]  # by shape, then by system
    subgraphs: int
    variants: int
    rejected: int
    kept: list[str]
    error: float
    weight_mb: float
    search_s: float
    notes: list[str]
    shape_pattern: str = ""  # what the sizes of a shape mean
    original_mb: float | None = None
    parts: int = 1  # kinds of call, each searched apart
    accuracy: dict[str, Any] | None = None  # under an error bound, the fields of `Accuracy`
    generation: dict[str, dict[str, dict[str, float]]] = field(default_factory=dict)
    """By the prompt's shape, then by system: `first_token_ms` and `tokens_per_s`."""

    def token_table(self) -> pd.DataFrame:
        rows = [
            (prompt, PEERS.get(system, "Wavescope"), at["first_token_ms"], at["tokens_per_s"])
            for prompt, systems in self.generation.items()
            for system, at in systems.items()
        ]
        return pd.DataFrame(rows, columns=["shape", "system", "first token (ms)", "tokens a second"])


def summary_of(run: Run) -> Summary | None:
    """None unless the search has finished."""
    known = {key.name: run.summary[key.name] for key in fields(Summary) if key.name in run.summary}
    needed = {
        key.name for key in fields(Summary) if key.default is MISSING and key.default_factory is MISSING
    }
    return Summary(**known) if known.keys() >= needed else None


def rule_steps(rules: str) -> pd.DataFrame:
    """A variant's `rules`, one row a move."""
    summaries = {rule.name: rule.summary for rule in RULES}
    moves = [split_move(move) for move in rules.split("; ") if move]
    steps = [(name, place, summaries.get(name, "")) for name, place in moves]
    return pd.DataFrame(steps, columns=["rule", "at", "what it does"])


@dataclass(frozen=True)
class Results:
    """A stored search, whole or as far as it has come. `variants.sql` documents the columns."""

    subgraphs: pd.DataFrame  # those with variants, the costliest first
    nodes: pd.DataFrame
    latencies: pd.DataFrame
    speeds: pd.DataFrame
    front: ModelFront

    @property
    def shapes(self) -> list[str]:
        return list(self.latencies.sort_values("sample")["shape"].unique())

    def shapes_of(self, subgraph: int) -> list[str]:
        """An encoder and its decoder are searched at shapes of their own."""
        timed = set(self.latencies["shape"][self.latencies["subgraph"] == subgraph])
        return [shape for shape in self.shapes if shape in timed]

    def name(self, subgraph: int) -> str:
        row = self.subgraphs[self.subgraphs["subgraph"] == subgraph].iloc[0]
        places = f", in {row['sites']} places" if row["sites"] > 1 else ""
        return f"{row['title']}{places} (s{subgraph})"

    def variants(self, subgraph: int) -> pd.DataFrame:
        """One row a variant, with a column for each objective: microseconds by shape, and megabytes."""
        timings = self.latencies[self.latencies["subgraph"] == subgraph]
        wide = timings.pivot_table(index="number", columns="shape", values="kernels_us")
        wide = wide.reindex(columns=(shapes := self.shapes_of(subgraph)))
        rows = self.nodes[self.nodes["subgraph"] == subgraph].join(wide, on="number")
        rows[MEMORY] = rows["weight_bytes"].astype(float) / 2**20
        speedups = rows[shapes].iloc[:1].to_numpy() / rows[shapes]
        rows["speedup"] = np.exp(np.log(speedups).mean(axis=1))
        return rows.reset_index(drop=True)

    def timings(self, subgraph: int, number: int) -> pd.DataFrame:
        mine = (self.latencies["subgraph"] == subgraph) & (self.latencies["number"] == number)
        return self.latencies[mine][["shape", "kernels_us", "in_model_us"]]

    def shared_subgraphs(self, other: "Results") -> list[int]:
        """Those with the same number and the same original graph in both runs."""
        mine, theirs = (run.nodes[run.nodes["number"] == 0][["subgraph", "graph"]] for run in (self, other))
        same = set(mine.merge(theirs)["subgraph"]) & set(other.subgraphs["subgraph"])
        return [int(subgraph) for subgraph in self.subgraphs["subgraph"] if subgraph in same]

    def finalists(self) -> pd.DataFrame:
        """Each finalist at each shape inside the model, with its speed-up over the original there."""
        raced = self.latencies.dropna(subset="in_model_us")
        original = raced[raced["number"] == 0][["subgraph", "sample", "in_model_us"]]
        rows = raced.merge(original, on=["subgraph", "sample"], suffixes=("", "_original"))
        rows["speedup"] = rows["in_model_us_original"] / rows["in_model_us"]
        rows = rows.merge(self.nodes[["subgraph", "number", "variant"]], on=["subgraph", "number"])
        return rows[["subgraph", "variant", "shape", "in_model_us", "noise", "speedup", "chosen"]]

    def speedups(self) -> pd.DataFrame:
        """The whole module against each peer at each shape."""
        ours = self.speeds["system"] == "wavescope"
        rows = self.speeds[~ours].merge(self.speeds[ours], on=["sample", "shape"], suffixes=("", "_ours"))
        return pd.DataFrame(
            {
                "shape": rows["shape"],
                "peer": rows["system"],
                "peer_ms": rows["latency_us"] / 1e3,
                "wavescope_ms": rows["latency_us_ours"] / 1e3,
                "speedup": rows["latency_us"] / rows["latency_us_ours"],
                "noise": np.hypot(rows["noise"], rows["noise_ours"]),
            }
        )

    def eager_at(self, shape: str, summary: Summary | None) -> pd.DataFrame:
        """The original model, as a row of `ModelFront.at`."""
        rows = self.speeds[(self.speeds["system"] == "eager") & (self.speeds["shape"] == shape)]
        weight_mb = (summary and summary.original_mb) or np.nan
        return rows.assign(point=-1, latency_ms=rows["latency_us"] / 1e3, error=0.0, weight_mb=weight_mb)

    def claims(self) -> list[Claim]:
        """What may be said of the whole module against each peer."""
        return [
            Claim.of(PEERS.get(str(peer), str(peer)), rows) for peer, rows in self.speedups().groupby("peer")
        ]


def results(store: Store, run_id: str) -> Results:
    orders = {
        "subgraphs": "share DESC",
        "nodes": "subgraph, number",
        "latencies": "subgraph, number, sample",
        "speeds": "sample, system",
    }
    with store.read() as db:
        subgraphs, nodes, latencies, speeds = (
            db.query(
                f"SELECT * EXCLUDE (run_id) FROM variant_{table} WHERE run_id = ? ORDER BY {order}", run_id
            )
            for table, order in orders.items()
        )
    searched = subgraphs[subgraphs["subgraph"].isin(latencies["subgraph"])]
    return Results(searched, nodes, latencies, speeds, model_front(store, run_id))
