"""Two profiles: cycles won and lost, by stack path."""

import math

import pandas as pd

from wavescope.comparison import Comparison, Metric
from wavescope.cycles.records import CLASS_LABELS
from wavescope.cycles.run import queries
from wavescope.cycles.run.doubts import OVERHEAD, other_design, other_work, unfinished
from wavescope.store.runs import Run
from wavescope.store.store import Store

THROUGHPUT = "throughput"
_BUS_METRICS = 12  # those that changed most; their table has all
_EPSILON_CYCLES = 1e-3  # scaled weights are sums of floats


def subject(run: Run) -> str:
    """A Calyx trace is known by its mode alone, and any other by its top scope."""
    if run.summary.get("mode") != "generic":
        return "calyx"
    return str(run.summary.get("clock") or "").removeprefix("TOP.").partition(".")[0]


def compare(store: Store, baseline: Run, candidate: Run, *, same_design: bool = False) -> Comparison:
    """`same_design` says that this is known, whatever the names in the two profiles."""
    if not all(run.summary and queries.total_cycles(store, run.id) for run in (baseline, candidate)):
        return Comparison([], doubts=["One of the runs has stored no profile."])
    old, new = baseline.summary, candidate.summary
    notes = []
    if old.get("mode") != new.get("mode"):
        notes.append("The traces are of different kinds, so their stacks have different names.")
    metrics = [Metric("cycles", "cycles", old["cycles"], new["cycles"], phrase="the run time")]
    for name, label in CLASS_LABELS.items():
        counts = [summary.get("classes", {}).get(name) for summary in (old, new)]
        if None not in counts and any(counts):
            metrics.append(Metric(label, "cycles", counts[0], counts[1], gates=False))
    paths = path_changes(store, baseline.id, candidate.id)
    tables = {"Cycles won and lost": paths[paths["change"] != 0].round(2)}
    if len(buses := bus_changes(store, baseline.id, candidate.id)):
        tables = {"Throughput and latency": buses.round(3)} | tables
        metrics += _bus_metrics(buses)
    if "answer" in old and "answer" in new:
        before, after = (summary["bottleneck"] or "none" for summary in (old, new))
        notes.append(f"The bottleneck was {before}, and is {'still' if before == after else 'now'} {after}.")
    doubts = [*unfinished("baseline", baseline), *unfinished("candidate", candidate)]
    doubts += [] if same_design else other_design(baseline, candidate, paths)
    return Comparison(metrics, tables, notes, [*doubts, *other_work(baseline, candidate)])


def bus_changes(store: Store, baseline_id: str, candidate_id: str) -> pd.DataFrame:
    """Each measure of each bus that either run has, largest change first."""
    both = {"baseline": _bus_measures(store, baseline_id), "candidate": _bus_measures(store, candidate_id)}
    keys = dict.fromkeys(key for measures in both.values() for key in measures)
    rows = [(*key, *(measures.get(key, math.nan) for measures in both.values())) for key in keys]
    table = pd.DataFrame(rows, columns=["bus", "measure", "unit", *both])
    table["change_percent"] = 100 * (table["candidate"] / table["baseline"].where(table["baseline"] > 0) - 1)
    return table.sort_values("change_percent", key=abs, ascending=False, kind="stable", ignore_index=True)


def _bus_measures(store: Store, run_id: str) -> dict[tuple[str, str, str], float]:
    measures = {}
    buses = queries.table(store, run_id, "buses").query("transfers + stall_cycles > 0")
    for name, cycles, transfers, stalls in buses[["name", "cycles", "transfers", "stall_cycles"]].to_numpy(
        object
    ):
        measures[name, THROUGHPUT, "transfers a cycle"] = transfers / cycles
        measures[name, "stalled", "% of cycles"] = 100 * stalls / cycles
    latencies = queries.table(store, run_id, "latencies").query("count > 0")
    for name, kind, median, most in latencies[["bus", "kind", "median", "max"]].to_numpy(object):
        measures[name, f"median {kind} latency", "cycles"] = float(median)
        measures[name, f"longest {kind} latency", "cycles"] = float(most)
    # Verilator puts a scope above the design's own, so two simulators' runs would share no bus.
    return {(name.removeprefix("TOP."), what, unit): value for (name, what, unit), value in measures.items()}


def _bus_metrics(buses: pd.DataFrame) -> list[Metric]:
    telling = buses[buses["measure"].str.match(f"{THROUGHPUT}|median")].dropna(
        subset=["baseline", "candidate"]
    )
    return [
        Metric(f"{bus} {measure}", unit, old, new, lower_is_better=measure != THROUGHPUT, gates=False)
        for bus, measure, unit, old, new, _ in telling.head(_BUS_METRICS).to_numpy(object)
    ]


def path_changes(store: Store, baseline_id: str, candidate_id: str) -> pd.DataFrame:
    """Scaled cycles of each path in both runs, largest change first. The changes add up to the total's."""
    weights = {"baseline": _path_weights(store, baseline_id), "candidate": _path_weights(store, candidate_id)}
    paths = pd.DataFrame(weights, dtype=float).fillna(0.0).rename_axis("stack").reset_index()
    change = paths["candidate"] - paths["baseline"]
    paths["change"] = change.where(change.abs() > _EPSILON_CYCLES, 0.0)
    paths = paths.sort_values("stack").sort_values("change", key=abs, ascending=False, kind="stable")
    return paths.reset_index(drop=True)


def _path_weights(store: Store, run_id: str) -> dict[str, float]:
    """Line numbers, generated names and sharing change with any edit, so paths leave them out."""
    frames = queries.table(store, run_id, "frames").query("view == 'calls'")
    paths: dict[int, str] = {}
    weights: dict[str, float] = {}
    columns = ["frame", "parent", "kind", "label", "name", "scaled"]
    for frame, parent, kind, label, name, scaled in frames[columns].fillna({"parent": -1}).to_numpy(object):
        step = {"control": None, "instance": name, "primitive": f"{name} (primitive)"}.get(kind, label)
        paths[frame] = ";".join(filter(None, [paths.get(parent), step and step.replace(";", ":")]))
        if scaled:
            leaf = f"{paths[frame]};{OVERHEAD}" if kind in ("control", "instance") else paths[frame]
            weights[leaf] = weights.get(leaf, 0.0) + scaled
    return weights
