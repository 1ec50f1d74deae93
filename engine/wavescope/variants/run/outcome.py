"""The end of a search's run: its timings against the peers, its summary and its headline."""

import statistics
from dataclasses import asdict, replace

import pyarrow as pa

from wavescope.jobs.job import Outcome
from wavescope.variants.run.face import Summary, results
from wavescope.variants.run.recording import Recorder

Speeds = dict[str, dict[str, tuple[float, float]]]
"""Microseconds and their relative noise, by shape and then by system."""


def outcome(
    recorder: Recorder,
    speeds: Speeds,
    weight_bytes: int,
    generation: dict[str, dict[str, dict[str, float]]] | None = None,
) -> Outcome:
    job = recorder.job
    rows = [
        {"sample": index, "shape": shape, "system": system, "latency_us": latency_us, "noise": noise}
        for index, (shape, systems) in enumerate(speeds.items())
        for system, (latency_us, noise) in systems.items()
    ]
    job.replace(variant_speeds=pa.Table.from_pylist(rows))
    summary = replace(_summary(recorder, speeds, weight_bytes), generation=generation or {})
    claims = [claim.headline for claim in results(job.store, job.run.id).claims()]
    error = [f"error {summary.error:.2g}"] * bool(summary.accuracy)
    return Outcome(", ".join(claims + error), asdict(summary))


def _summary(recorder: Recorder, speeds: Speeds, weight_bytes: int) -> Summary:
    latency_us = {shape: {system: us for system, (us, _) in at.items()} for shape, at in speeds.items()}
    peers = [system for system in next(iter(speeds.values())) if system != "wavescope"]
    found = [part.result for part in recorder.parts]
    studies = [study for result in found for study in result.studies]
    verdicts = [verdict for study in studies for verdict in study.verdicts.values()]
    checks = [point.accuracy for result in found for point in result.points if point.chosen]
    notes = [*recorder.notes, *(check.caveat for check in checks if check.caveat)]
    if not studies:
        notes.append("No rule applies to this model's operators, so its graph runs as captured.")
    return Summary(
        speedup={
            peer: statistics.geometric_mean(at[peer] / at["wavescope"] for at in latency_us.values())
            for peer in peers
        },
        latency_us=latency_us,
        subgraphs=len(studies),
        variants=len(verdicts),
        rejected=sum(bool(verdict.reason) for verdict in verdicts),
        kept=[variant["id"] for result in found for variant in result.module.front() if variant["kept"]],
        error=max(result.error for result in found),
        weight_mb=weight_bytes / 2**20,
        search_s=recorder.search_s,
        notes=list(dict.fromkeys(notes)),
        parts=len(found),
        shape_pattern=recorder.pattern,
        original_mb=recorder.original_bytes / 2**20,
        accuracy=asdict(max(checks, key=lambda check: check.error)) if checks else None,
    )
