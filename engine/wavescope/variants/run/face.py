"""A stored search, as tables for figures. Nothing here imports PyTorch."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from wavescope.store.store import Store

MEMORY = "weights"
"""The name of the last objective; the others are named by their shapes."""


@dataclass(frozen=True)
class Found:
    subgraphs: pd.DataFrame  # those with variants, the costliest first
    nodes: pd.DataFrame
    latencies: pd.DataFrame
    speeds: pd.DataFrame

    @property
    def shapes(self) -> list[str]:
        return list(self.latencies.sort_values("sample")["shape"].unique())

    def name(self, subgraph: int) -> str:
        row = self.subgraphs[self.subgraphs["subgraph"] == subgraph].iloc[0]
        return f"s{subgraph}: {row['title']}" + (f" (×{row['sites']})" if row["sites"] > 1 else "")

    def variants(self, subgraph: int) -> pd.DataFrame:
        """One row a variant, with a column for each objective: microseconds by shape, and megabytes."""
        timings = self.latencies[self.latencies["subgraph"] == subgraph]
        wide = timings.pivot_table(index="number", columns="shape", values="kernels_us").reindex(
            columns=self.shapes
        )
        rows = self.nodes[self.nodes["subgraph"] == subgraph].join(wide, on="number")
        rows[MEMORY] = rows["weight_bytes"].astype(float) / 2**20
        rows["speedup"] = np.exp(
            np.log(rows[self.shapes].iloc[:1].to_numpy() / rows[self.shapes]).mean(axis=1)
        )
        return rows.reset_index(drop=True)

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


def found(store: Store, run_id: str) -> Found:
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
    return Found(subgraphs[subgraphs["subgraph"].isin(latencies["subgraph"])], nodes, latencies, speeds)
