"""Two searches side by side."""

import math

import pandas as pd

from wavescope.comparison import Comparison, Metric
from wavescope.store.runs import Run
from wavescope.store.store import Store
from wavescope.variants.run.face import Results, results, summary_of

# The same module in a new process moves by a few percent, which no repeat within one process shows.
_BETWEEN_PROCESSES = 0.05
_SEARCH_NOISE = 0.1  # a search overruns its budget by a variant or a round, whichever was under way


def compare(store: Store, baseline: Run, candidate: Run) -> Comparison:
    old, new = results(store, baseline.id), results(store, candidate.id)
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
    if (before := summary_of(baseline)) and (after := summary_of(candidate)):
        metrics.append(Metric("weights", "MB", before.weight_mb, after.weight_mb, 0.0, gates=False))
        metrics.append(
            Metric("search time", "s", before.search_s, after.search_s, _SEARCH_NOISE, gates=False)
        )
    notes = ["The runs timed no shape in common."] if both.empty else []
    if baseline.params.get("model") != candidate.params.get("model"):
        notes.append("The runs searched different models.")
    return Comparison(
        metrics, {"Rules of the variant that runs, where they differ": _changed_rules(old, new)}, notes
    )


def _changed_rules(old: Results, new: Results) -> pd.DataFrame:
    chosen = [
        run.latencies[run.latencies["chosen"]].merge(run.nodes, on=["subgraph", "number"])
        for run in (old, new)
    ]
    both = chosen[0].merge(chosen[1], on=["subgraph", "shape"], suffixes=("_old", "_new"))
    both = both[both["subgraph"].isin(old.shared_subgraphs(new)) & (both["graph_old"] != both["graph_new"])]
    rows = []
    for row in both.to_dict("records"):
        before, after = (set(row[f"rules_{side}"].split("; ")) for side in ("old", "new"))
        only = ["; ".join(sorted(rules)) for rules in (before - after, after - before)]
        rows.append(
            (old.name(row["subgraph"]), row["shape"], row["in_model_us_old"], row["in_model_us_new"], *only)
        )
    columns = ["subgraph", "shape", "baseline_us", "candidate_us", "only in baseline", "only in candidate"]
    return pd.DataFrame(rows, columns=columns)
