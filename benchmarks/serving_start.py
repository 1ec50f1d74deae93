"""What `wavescope.accelerate` costs before it is warm: the search, loading a plan, new shapes and memory.

    python benchmarks/serving_start.py            # every part
    python benchmarks/serving_start.py minilm     # or one of them

Each step runs in a new process, as a user's would. Run it twice: the first run also compiles the kernels.
"""

import argparse
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

THREADS = 2
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
LLAMA = "HuggingFaceTB/SmolLM2-135M-Instruct"
WORDS = [word for word in topics["objects"].split() if word.isalpha()]
QUERIES, SHAPES, BUDGET_S = 40, 3000, 5


def seconds(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def load(part: str) -> tuple[Any, Callable[[], Any], Callable[[], Any]]:
    """The object, its workload, and a first request."""
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(THREADS)
    if part == "minilm":
        from sentence_transformers import SentenceTransformer

        model = SentenceTransformer(MINILM, device="cpu")
        texts = [" ".join(WORDS[start : start + 5 + start % 90]) for start in range(0, 640, 10)]
        return model, lambda: model.encode(texts), lambda: model.encode("How long until the first answer?")
    pipe = transformers.pipeline("text-generation", LLAMA, dtype=torch.float32, device="cpu")
    return pipe, lambda: pipe("Hello", max_new_tokens=16), lambda: pipe("Tell me a story.", max_new_tokens=1)


def search(part: str, plan: Path) -> None:
    import wavescope

    target, workload, _ = load(part)
    for budget_s in (None, BUDGET_S) if part == "minilm" else (None,):
        start = time.perf_counter()
        handle = wavescope.accelerate(target, workload, budget_s=budget_s, progress=False)
        taken = time.perf_counter() - start
        print(f"Accelerating with budget_s={budget_s}, workload and capture included: {taken:.1f} s")
        if budget_s is None:
            handle.save(plan)


def start(part: str, plan: Path) -> None:
    target, _, request = load(part)
    begun = time.perf_counter()
    import wavescope

    wavescope.accelerate(target, plan=plan, strict=True)
    loaded = time.perf_counter()
    request()
    taken = time.perf_counter() - begun
    print(f"From a saved plan to the first answer: {taken:.2f} s ({loaded - begun:.2f} s to load)")
    if part == "minilm":
        first_passes(target, plan)


def first_passes(model: Any, plan: Path) -> None:
    """Each round loads the plan anew, so every length is new to it."""
    import wavescope

    queries = [" ".join(["word"] * (length - 2)) for length in range(12, 12 + QUERIES)]
    random.Random(0).shuffle(queries)
    rounds = []
    for _ in range(7):
        rounds.append([seconds(lambda: list(map(model.encode, queries))) for _ in range(2)])
        handle = wavescope.accelerate(model, plan=plan, strict=True)
    handle.undo()
    eager = min(seconds(lambda: list(map(model.encode, queries))) for _ in range(2))
    first, warm = (statistics.median(times) for times in zip(*rounds, strict=True))
    ratios = [cold / again for cold, again in rounds]
    print(
        f"{QUERIES} queries of new lengths: first pass {first:.2f} s, warm {warm:.2f} s, eager {eager:.2f} s"
    )
    print(f"First over warm: median {statistics.median(ratios):.2f}; by round", *(f"{x:.2f}" for x in ratios))


def memory(part: str, plan: Path) -> None:
    import psutil
    import torch

    import wavescope

    model = load(part)[0]
    wavescope.accelerate(model, plan=plan, strict=True)
    shapes = sorted(
        ((rows, length) for rows in range(1, 129) for length in range(2, 257)), key=lambda s: s[0] * s[1]
    )
    shapes = random.Random(0).sample(shapes[:SHAPES], SHAPES)
    resident = []
    for count, shape in enumerate(shapes, start=1):
        ones = torch.ones(shape, dtype=torch.long)
        with torch.inference_mode():
            model({"input_ids": ones, "token_type_ids": ones, "attention_mask": ones})
        if count % 500 == 0:
            resident.append(f"{count}: {psutil.Process().memory_info().rss / 2**20:.0f}")
    print("Resident MB, by the number of shapes served:", ", ".join(resident))


STEPS = {step.__name__: step for step in (search, start, memory)}
PARTS = {"minilm": ("search", "start", "memory"), "llama": ("search", "start")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(PARTS))
    parser.add_argument("--step", choices=STEPS, help="run only this step, in this process")
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir()) / "serving-benchmark")
    options = parser.parse_args()
    options.folder.mkdir(exist_ok=True)
    for part in options.parts or PARTS:
        if options.step:
            STEPS[options.step](part, options.folder / f"{part}-plan.json")
            continue
        print(f"\n{part}", flush=True)
        for step in PARTS[part]:
            subprocess.run(
                [sys.executable, __file__, part, "--step", step, "--folder", options.folder], check=True
            )


if __name__ == "__main__":
    main()
