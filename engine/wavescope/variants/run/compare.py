"""Two searches side by side."""

import math

import pandas as pd

from wavescope.comparison import Comparison, Metric
from wavescope.store.runs import Run
from wavescope.store.store import Store
from wavescope.variants.run.face import Found, found

# The same module in a new process moves by a few percent, which no repeat within one process shows.
_BETWEEN_PROCESSES = 0.05


def compare(store: Store, baseline: Run, candidate: Run) -> Comparison:
    old, new = found(store, baseline.id), found(store, candidate.id)
    both = old.speeds.merge(new.speeds, on=["shape", "system"], suffixes=("_old", "_new"))
    metrics = [
        Metric(
            f"{'' if row['system'] == 'wavescope' else row['system'] + ' '}latency at {row['shape']}",
            "ms",
            row["latency_us_old"] / 1e3,
            row["latency_us_new"] / 1e3,
            max(_BETWEEN_PROCESSES, 2 * math.hypot(row["noise_old"], row["noise_new"])),
            gates=row["system"] == "wavescope",
        )
        for row in both.sort_values("system", ascending=False, kind="stable").to_dict("records")
    ]
    for key, name, unit, noise in (
        ("weight_mb", "weights", "MB", 0.0),
        ("search_s", "search time", "s", 0.1),
    ):
        if key in baseline.summary and key in candidate.summary:
            metrics.append(
                Metric(name, unit, baseline.summary[key], candidate.summary[key], noise, gates=False)
            )
    notes = ["The runs timed no shape in common."] if both.empty else []
    if baseline.params.get("model") != candidate.params.get("model"):
        notes.append("The runs searched different models.")
    return Comparison(
        metrics, {"Rules of the variant that runs, where they differ": _changed_rules(old, new)}, notes
    )


def common_subgraphs(old: Found, new: Found) -> list[int]:
    """Those with the same number and the same original graph in both runs."""
    originals = [run.nodes[run.nodes["number"] == 0][["subgraph", "graph"]] for run in (old, new)]
    same = set(originals[0].merge(originals[1])["subgraph"]) & set(new.subgraphs["subgraph"])
    return [int(subgraph) for subgraph in old.subgraphs["subgraph"] if subgraph in same]


def _changed_rules(old: Found, new: Found) -> pd.DataFrame:
    chosen = [
        run.latencies[run.latencies["chosen"]].merge(run.nodes, on=["subgraph", "number"])
        for run in (old, new)
    ]
    both = chosen[0].merge(chosen[1], on=["subgraph", "shape"], suffixes=("_old", "_new"))
    both = both[both["subgraph"].isin(common_subgraphs(old, new)) & (both["graph_old"] != both["graph_new"])]
    rows = []
    for row in both.to_dict("records"):
        before, after = (set(row[f"rules_{side}"].split("; ")) for side in ("old", "new"))
        only = ["; ".join(sorted(rules)) for rules in (before - after, after - before)]
        rows.append(
            (old.name(row["subgraph"]), row["shape"], row["in_model_us_old"], row["in_model_us_new"], *only)
        )
    columns = ["subgraph", "shape", "baseline_us", "candidate_us", "only in baseline", "only in candidate"]
    return pd.DataFrame(rows, columns=columns)
