"""Stores numbered batches in two tables, and logs each only once the store has acknowledged it."""

import time
from array import array
from pathlib import Path

import pyarrow as pa

from wavescope.errors import WavescopeError
from wavescope.jobs.job import Outcome

ROWS = 500


def repeated(batch, rows):
    """From bytes, since Arrow loads pandas to read a list, and the tests start this task many times."""
    values = pa.py_buffer(array("i", [batch] * rows))
    return pa.Table.from_arrays([pa.Array.from_buffers(pa.int32(), rows, [None, values])], ["batch"])


def count(job):
    with job.store.read() as db:
        [(start,)] = db.execute("SELECT count(*) FROM counted_batches WHERE run_id = ?", job.run.id)
    total = job.params["batches"]
    for batch in range(start, total):
        job.append(counted_batches=repeated(batch, 1), counted_rows=repeated(batch, ROWS))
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
