"""Two searches side by side."""

import math

import pandas as pd

from wavescope.comparison import Comparison, Metric
from wavescope.store.runs import Run
from wavescope.store.store import Store
from wavescope.variants.models.specs import model_file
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
    doubts = _other_model(store, baseline, candidate) + ["The runs timed no shape in common."] * both.empty
    doubts += _other_bound(baseline, candidate)
    machines = [f"{run.machine} ({run.environment.get('device')})" for run in (baseline, candidate)]
    notes = [f"The baseline ran on {machines[0]} and the candidate on {machines[1]}."]
    tables = {"Rules of the variant that runs, where they differ": _changed_rules(old, new)}
    return Comparison(metrics, tables, notes * (machines[0] != machines[1] and not both.empty), doubts)


def subject(run: Run) -> str:
    """A file may move from one checkout to the next. A model that was searched in memory has no name."""
    model = str(run.params.get("model", ""))
    return f"{found[0].name}:{found[1]}" if (found := model_file(model)) else model


def _other_bound(baseline: Run, candidate: Run) -> list[str]:
    """Speed bought with precision is a trade, which only the user can judge."""
    bounds = [run.params.get("max_error") or 0 for run in (baseline, candidate)]
    old, new = (f"an error of {bound:g}" if bound else "no error" for bound in bounds)
    return [f"The runs compute other results: the baseline may have {old}, and the candidate {new}."] * (
        old != new
    )


def _other_model(store: Store, baseline: Run, candidate: Run) -> list[str]:
    runs = baseline, candidate
    names = [subject(run) for run in runs]
    # A file can be renamed or edited, so its layers say which model it builds.
    if all(name and not model_file(name) for name in names):
        return [f"The runs searched different models: {names[0]} and {names[1]}."] * (names[0] != names[1])
    sql = "SELECT title, sum(sites)::INTEGER AS sites FROM variant_subgraphs WHERE run_id = ? GROUP BY title"
    old, new = (dict(store.query(sql, run.id).to_numpy().tolist()) for run in runs)
    if not (old and new):
        return ["The runs searched different models."] * (names[0] != names[1])
    return [
        f"The runs searched different models: the baseline has {old.get(part, 'none')} of “{part}” and "
        f"the candidate {new.get(part, 'none')}."
        for part in sorted(old | new)
        if old.get(part) != new.get(part)
    ][:1]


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
