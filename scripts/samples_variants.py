"""Measure the sample searches on this machine, and write their bundles to data/samples.

    python scripts/samples_variants.py [NAME...]

Run it on an idle machine. Inductor's compilation takes most of the time.
"""

import sys
import tempfile
from pathlib import Path

from wavescope.jobs.execution import execute_here
from wavescope.resources import DATA
from wavescope.store.bundles import SUFFIX, export_bundle
from wavescope.store.store import Store
from wavescope.variants.run.requests import search_request
from wavescope.variants.settings import Settings

SAMPLES = {
    "decoder": search_request("decoder", inductor=True, name="Built-in decoder with adapters"),
    "minilm": search_request("hf:sentence-transformers/all-MiniLM-L6-v2", inductor=True, name="minilm"),
    "smollm2": search_request(
        "hf:HuggingFaceTB/SmolLM2-135M-Instruct", (), Settings(max_error=0.025), generate=True, name="smollm2"
    ),
}


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        store = Store(Path(folder) / "samples.duckdb")
        for name in sys.argv[1:] or SAMPLES:
            run = execute_here(store, SAMPLES[name])
            export_bundle(store, run, DATA / "samples" / f"variants-{name}{SUFFIX}", log=False)


if __name__ == "__main__":
    main()
