"""Stores numbered batches in two tables, and logs each only once the store has acknowledged it."""

import time
from pathlib import Path

import pyarrow as pa

from wavescope.errors import WavescopeError
from wavescope.jobs.job import Outcome

ROWS = 500


def count(job):
    [[start]] = job.store.query("SELECT count(*) FROM counted_batches WHERE run_id = ?", job.run.id).values
    total = job.params["batches"]
    for batch in range(start, total):
        job.append(
            counted_batches=pa.table({"batch": [batch]}),
            counted_rows=pa.table({"batch": [batch] * ROWS}),
        )
        print(f"acknowledged {batch}")
        job.progress(batch + 1, total, "Counting")
        if (enough := job.params.get("enough")) and Path(enough).exists():
            break
    while (gate := job.params.get("gate")) and not Path(gate).exists():
        time.sleep(0.02)
    if job.params.get("ending") == "refuse":
        raise WavescopeError("The input is odd. Use an even one.")
    if job.params.get("ending") == "bug":
        raise KeyError("oops")
    return Outcome(f"{total} batches", {"inputs": {n: p.read_text() for n, p in job.inputs().items()}})
