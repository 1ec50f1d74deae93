"""The two papers' claims, end to end, on text generation under an error bound.

    python benchmarks/serving_claims.py                    # both, at an error of 0.026
    python benchmarks/serving_claims.py --max-error 0.006 switching

DyPARS: precisions that switch with the shape, against the best single plan under the same bound.
WaveTune: the first token with the wave model's tiles, against the best single tile and timing every tile.
"""

import argparse
import itertools
import math
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from serving import (
    LLAMA,
    PROMPT_TOKENS,
    SEEN,
    STEPS,
    THREADS,
    UNSEEN,
    clocked,
    error_of,
    first_and_next_ms,
    forced_logits,
    greedy,
    in_turns,
    milliseconds,
    over,
    row,
    tokens_of,
)

import wavescope
from wavescope.kernels.cpu.elements import NAMES, Precision
from wavescope.kernels.cpu.gemm import Tile, gemm, pack
from wavescope.kernels.timing import rounds, timed
from wavescope.variants import mix
from wavescope.variants.graph import Graph
from wavescope.variants.plan import Plan
from wavescope.variants.runtime.binding import Binder
from wavescope.variants.runtime.dispatcher import Dispatcher
from wavescope.variants.runtime.tile_picker import TilePicker, picker
from wavescope.variants.search import tiles, timing
from wavescope.variants.search.planning import find
from wavescope.variants.search.searcher import Observer
from wavescope.variants.serving.handle import Handle
from wavescope.variants.serving.searching import search_calls
from wavescope.variants.settings import Settings

SEEN_PROMPTS = [(100, 0), (30, 200), (150, 400), (60, 700), (120, 900), (80, 1100)]  # length, and start
FITTED_ROWS, UNSEEN_ROWS = [16, 100, 384], [24, 128, 320]
TILES = [Tile(*blocks) for blocks in itertools.product((24, 48, 144), (64, 192, 512), (256, 1536))]
REPEATS = 3  # of each timing, where every tile is timed


class Search:
    """One search of the model, from which any plan can be served in turn."""

    def __init__(self, max_error: float, folder: Path) -> None:
        self.model = transformers.AutoModelForCausalLM.from_pretrained(LLAMA, dtype=torch.float32).eval()
        self.tokens = partial(tokens_of, transformers.AutoTokenizer.from_pretrained(LLAMA))
        self.text = self.tokens(UNSEEN, 1, PROMPT_TOKENS + 64)
        self.expected = self.model(self.text).logits[0, PROMPT_TOKENS - 1 : -1]
        switching, single = (folder / f"{name}-{max_error}.json" for name in ("switching", "single"))
        if not single.exists():
            self._search(max_error, switching, single)
        handle = wavescope.accelerate(self.model, plan=switching)
        print(handle.report())
        [self._served] = handle._kinds
        self.plan, self.single = self._served.dispatcher.plan, Plan.load(single)
        handle.undo()

    def _search(self, max_error: float, switching: Path, single: Path) -> None:
        start = time.perf_counter()
        handle, [searched] = search_calls(
            self.model,
            lambda: [greedy(self.model, self.tokens(SEEN, 1, *prompt), 4) for prompt in SEEN_PROMPTS],
            Settings(max_error=max_error),
            partial(find, observer=Observer()),
        )
        print(f"The search took {time.perf_counter() - start:.0f} s.", flush=True)
        handle.save(switching)
        next(point.plan for point in searched.result.points if point.single).save(single)

    def serving(self, plan: Plan, pick: TilePicker | None = None) -> Callable[..., Any]:
        """Calls `function(model, *args)` with this plan in force."""
        first = self._served.dispatcher
        dispatcher = Dispatcher(first.captured, plan, Binder(pick or first.binder.pick, first.binder))
        Handle([replace(self._served, dispatcher=dispatcher)], strict=True)
        forward = vars(self.model).pop("forward")

        def call(function: Callable[..., Any], *args: Any) -> Any:
            vars(self.model)["forward"] = forward
            try:
                return function(self.model, *args)
            finally:
                del vars(self.model)["forward"]

        return call


def switching(search: Search, count: int) -> None:
    """The single plans are the search's best all-rounder, and each shape's own precisions at every shape."""
    plan = search.plan
    plans = {"Switching": plan, "Single, all-round": search.single}
    for sample, label in enumerate(plan.samples):
        precisions = mix.at_all_shapes(plan.mix.precisions, sample)
        plans[f"Single, best at {label}"] = replace(plan, mix=replace(plan.mix, precisions=precisions))
    served = {name: search.serving(each) for name, each in plans.items()}
    prompt = search.text[:, :PROMPT_TOKENS]
    timings = in_turns(
        {name: partial(first_and_next_ms, partial(call, clocked, prompt)) for name, call in served.items()},
        count,
    )
    timings = {name: np.column_stack([times, times @ [1, STEPS]]) for name, times in timings.items()}
    row("Plan", "Error", "First token, ms", "Next token, ms", "Whole, ms", "Gain, first", "Next", "Whole")
    for name, times in timings.items():
        error = error_of(served[name](forced_logits, search.text), search.expected)
        row(name, error, *np.median(times, axis=0), *over(timings, name, "Switching"))
    best = min(
        (name for name in plans if name != "Switching"), key=lambda name: np.median(timings[name][:, 2])
    )
    print(f"Over the best single plan ({best}): {over(timings, best, 'Switching')[2]:.3f}x")


def with_tuned_kernels(plan: Plan) -> Plan:
    """Every projection asks the picker for its tile."""

    def tuned(graph: Graph) -> Graph:
        while layer := next((node for node in graph.find("linear") if node["kernel"] != "tuned"), None):
            graph = graph.replace({layer: layer.copy_with(kernel="tuned")})
        return graph

    fronts = [
        replace(front, variants=[replace(v, graph=tuned(v.graph)) for v in front.variants])
        for front in plan.fronts
    ]
    return replace(plan, fronts=fronts)


class EveryTile:
    """A picker that times each tile at each new shape, on cold weights."""

    def __init__(self, flush: Callable[[], None]) -> None:
        self._flush = flush
        self._best: dict[Any, Tile] = {}
        self.seconds = 0.0

    def __call__(self, m: int, n: int, k: int, precision: Precision) -> Tile | None:
        return self._best.setdefault((m, n, k, precision), None)

    def time_those_asked(self) -> None:
        start = time.perf_counter()
        for m, n, k, precision in self._best:
            x, weight = torch.randn(m, k), pack(torch.randn(n, k), precision=precision)
            taken = list(rounds(TILES, partial(self._cold_us, x, weight), REPEATS))
            self._best[m, n, k, precision] = TILES[int(np.min(taken, axis=0).argmin())]
        self.seconds = time.perf_counter() - start

    def _cold_us(self, x: torch.Tensor, weight: Any, tile: Tile) -> float:
        self._flush()
        return timed(gemm, x, weight, tile)[0]


def tiling(search: Search, count: int) -> None:
    plan = with_tuned_kernels(search.plan)
    prompts = [search.tokens(UNSEEN, 1, rows) for rows in UNSEEN_ROWS]
    flush = timing.cache_flusher(list(search.model.parameters()), [])

    def first_tokens_ms(call: Callable[..., Any]) -> list[float]:
        return [milliseconds(partial(call, greedy, prompt, 1)) for prompt in prompts]

    def warm(pick: TilePicker) -> Callable[[], list[float]]:
        run = partial(first_tokens_ms, search.serving(plan, pick))
        run()
        return run

    every = EveryTile(flush)
    warm(every)
    every.time_those_asked()
    asked = [key for key in every._best if key[0] > 1]
    start = time.perf_counter()
    weights = sorted({key[1:3] for key in asked}, key=math.prod, reverse=True)
    precisions = [precision for precision in NAMES.values() if any(key[3] == precision for key in asked)]
    model = tiles.tune_tiles(FITTED_ROWS, weights, flush, math.inf, precisions, TILES)
    fit_s = time.perf_counter() - start
    # The single tile is chosen with hindsight: end to end, on the very prompts that are timed.
    singles = {tile: warm(lambda *_, tile=tile: tile) for tile in TILES}
    screened = np.min(list(rounds(TILES, lambda tile: singles[tile](), 2)), axis=0)
    single = TILES[int(np.log(screened).sum(axis=1).argmin())]
    contestants = {
        f"Wave model, fitted in {fit_s:.1f} s": warm(picker(model)),
        f"Best single tile, {'x'.join(map(str, single[:3]))}": singles[single],
        f"Every tile timed, in {every.seconds:.1f} s": warm(partial(every)),
        "Rule of thumb": warm(lambda *_: None),
    }
    timings, ours = in_turns(contestants, count), next(iter(contestants))
    row("Tiles", *(f"{rows} tokens, ms" for rows in UNSEEN_ROWS), "Wave model's speed-up, geometric mean")
    for name, times in timings.items():
        row(name, *np.median(times, axis=0), float(np.exp(np.log(over(timings, name, ours)).mean())))


PARTS = {"switching": switching, "tiling": tiling}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(PARTS))
    parser.add_argument("--max-error", type=float, default=0.026)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--plans", type=Path, help="a folder that keeps the search's plans for later runs")
    options = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(THREADS)
    torch.set_grad_enabled(False)
    with tempfile.TemporaryDirectory() as scratch:
        search = Search(options.max_error, options.plans or Path(scratch))
    for part in options.parts or PARTS:
        print(f"\n{part}")
        PARTS[part](search, options.rounds)


if __name__ == "__main__":
    main()
