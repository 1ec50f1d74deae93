"""`wavescope.accelerate` against the runtimes that people serve with, in fp32 and under an error bound.

    python benchmarks/serving.py                  # every part
    python benchmarks/serving.py llama-f32 t5     # or some of them

Searches see one text; every timing and error is taken on another.
"""

import argparse
import copy
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import torch
import transformers
from peers import onnx_peers
from torch import Tensor

import wavescope
from wavescope.kernels.cpu.elements import BYTES, DTYPES
from wavescope.kernels.cpu.gemm import gemm, pack

THREADS = 2
PROMPT_TOKENS, STEPS = 128, 32
LLAMA = "HuggingFaceTB/SmolLM2-135M-Instruct"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MINILM_SHAPES = [(1, 8), (1, 32), (1, 128), (8, 128)]
# Prose from Python's manual, which every installation has.
SEEN = " ".join((topics["objects"] + topics["naming"] + topics["import"]).split())
UNSEEN = " ".join((topics["exceptions"] + topics["debugger"]).split())
LIMITING = {"F32": "float32", "BF16": "int16", "Q8_0": "int8", "INT8": "int8"}  # our type of each one's size
TURN_TOKENS = 800  # a turn of short calls must outlast the cores' waking up
PAUSE_S = 0.15  # idle thread pools spin for a while

Rounds = dict[str, np.ndarray]


def row(*cells: object) -> None:
    print("| " + " | ".join(f"{c:.3g}" if isinstance(c, float) else str(c) for c in cells) + " |", flush=True)


def tokens_of(tokenizer: Any, text: str, batch: int, length: int, skip: int = 0) -> Tensor:
    ids = tokenizer(text, add_special_tokens=False, verbose=False).input_ids
    return torch.tensor(ids[skip : skip + batch * length]).view(batch, length)


def error_of(found: Any, expected: Tensor) -> float:
    return float((torch.as_tensor(found) - expected).double().norm() / expected.double().norm())


def in_turns(contestants: Mapping[str, Callable[[], Any]], count: int) -> Rounds:
    """Each contestant returns its own timings. The first round warms up, and is dropped."""
    rng, rounds = np.random.default_rng(0), {name: [] for name in contestants}
    for _ in range(count + 1):
        for name in rng.permutation(list(contestants)):
            time.sleep(PAUSE_S)
            rounds[name].append(contestants[name]())
    return {name: np.array(times[1:]) for name, times in rounds.items()}


def over(rounds: Rounds, peer: str, ours: str = "Wavescope") -> np.ndarray:
    """The median of the ratios within a round."""
    return np.median(rounds[peer] / rounds[ours], axis=0)


def milliseconds(call: Callable[[], Any], repeats: int = 1) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        times.append(1e3 * (time.perf_counter() - start))
    return statistics.median(times)


def accelerated(model: Any, workload: Callable[[Any], Any], **options: Any) -> tuple[Any, Any]:
    """A copy of the model, and its handle. A call that is not served raises."""
    fast, start = copy.deepcopy(model), time.perf_counter()
    handle = wavescope.accelerate(fast, partial(workload, fast), strict=True, **options)
    print(f"Accelerating {options or ''} took {time.perf_counter() - start:.0f} s.")
    return fast, handle


class Clock(transformers.generation.BaseStreamer):
    def __init__(self) -> None:
        self.times = [time.perf_counter()]

    def put(self, _: Any) -> None:
        self.times.append(time.perf_counter())

    def end(self) -> None:
        del self.times[1]  # the prompt's echo


def greedy(model: Any, prompt: Tensor, new_tokens: int, **more: Any) -> Tensor:
    """Like the peers it runs past the end of the text: the token that would stop it does not exist."""
    options = {"max_new_tokens": new_tokens, "eos_token_id": model.config.vocab_size} | more
    return model.generate(prompt, attention_mask=torch.ones_like(prompt), do_sample=False, **options)


def clocked(model: Any, prompt: Tensor) -> list[float]:
    greedy(model, prompt, 1 + STEPS, streamer=(clock := Clock()))
    return clock.times


def first_and_next_ms(generate: Callable[[], list[float]]) -> tuple[float, float]:
    start, first, *_, last = generate()
    return 1e3 * (first - start), 1e3 * (last - first) / STEPS


def forced_logits(model: Any, tokens: Tensor) -> Tensor:
    """The logits that `generate` meets after the prompt, when it is made to write the rest of `tokens`."""
    found = greedy(
        model,
        tokens[:, :PROMPT_TOKENS],
        tokens.shape[1] - PROMPT_TOKENS,
        prefix_allowed_tokens_fn=lambda _, ids: [int(tokens[0, len(ids)])],
        output_logits=True,
        return_dict_in_generate=True,
    )
    return torch.cat(found.logits)


def limit(dtype: str, products: int, weights: int) -> Callable[[], tuple[float, float]]:
    """Times the least milliseconds for so many products, and for reading so many weights of this type once.

    Each is the best of PyTorch and of our GEMM, on a matrix that suits it. It takes turns with the peers,
    since other virtual machines change the speed of memory by a third from minute to minute.
    """
    weight, x = torch.randn(1 << 16, 2048), torch.randn(1, 2048)
    reads = [weight.sum, partial(gemm, x, pack(weight))]
    square, precision = torch.randn(768, 768), DTYPES[dtype]
    squares = [partial(torch.mm, square, square), partial(gemm, square, pack(square, precision=precision))]

    def measure() -> tuple[float, float]:
        read_ms, square_ms = (min(milliseconds(call, 7) for call in calls) for calls in (reads, squares))
        return square_ms * products / 768**3, read_ms * weights * BYTES[precision.weights] / weight.nbytes

    return measure


def llama(kind: str, options: argparse.Namespace) -> None:
    from peers import llama_cpp_peer

    model = transformers.AutoModelForCausalLM.from_pretrained(LLAMA, dtype=torch.float32).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(LLAMA)
    if not (path := options.folder / f"llama.{kind}.gguf").exists():
        llama_cpp_peer.write_gguf(model, kind, path)
    peers = {f"llama.cpp {kind}{', flash' * on}": llama_cpp_peer.LlamaCpp(path, THREADS, on) for on in (0, 1)}
    print(llama_cpp_peer.system_info())
    text = tokens_of(tokenizer, UNSEEN, 1, PROMPT_TOKENS + 64)
    prompt, scored = text[:, :PROMPT_TOKENS], slice(PROMPT_TOKENS - 1, -1)
    expected = model(text).logits[0, scored]
    errors = {
        n: error_of(p.logits(text[0].tolist(), PROMPT_TOKENS)[scored], expected) for n, p in peers.items()
    }
    runs = {name: partial(peer.generate, prompt[0].tolist(), 1 + STEPS) for name, peer in peers.items()}

    def workload(fast: Any) -> None:
        for length, skip in ((100, 0), (30, 200), (150, 400), (60, 700), (80, 900), (120, 1100)):
            greedy(fast, tokens_of(tokenizer, SEEN, 1, length, skip), 4)

    if not options.peers_only:
        bound = {} if kind == "F32" else {"max_error": min(errors.values())}
        fast, _ = accelerated(model, workload, **bound)
        errors["Wavescope"] = error_of(forced_logits(fast, text), expected)
        runs["Wavescope"] = partial(clocked, fast, prompt)
    if kind == "F32":
        errors["Transformers"], runs["Transformers"] = 0.0, partial(clocked, model, prompt)
    turns = {name: partial(first_and_next_ms, run) for name, run in runs.items()}
    products = PROMPT_TOKENS * model.num_parameters(exclude_embeddings=True)
    errors["The limit"], turns["The limit"] = "", limit(LIMITING[kind], products, model.num_parameters())
    rounds = in_turns(turns, options.rounds)
    row("System", "Error", "First token, ms", "Next token, ms", "Our speed-up, first", "Next")
    for name, times in rounds.items():
        row(
            name, errors[name], *np.median(times, axis=0), *([] if options.peers_only else over(rounds, name))
        )


def end_to_end(
    model: Any,
    run: Callable[[Any, Any], Tensor],
    seen: list[Any],
    unseen: Any,
    peer: Callable[[], list[int]],
    options: argparse.Namespace,
) -> None:
    runs = {"CTranslate2": peer, "Transformers": lambda: run(model, unseen)[0, -STEPS:].tolist()}
    if not options.peers_only:
        fast, _ = accelerated(model, lambda fast: [run(fast, example) for example in seen])
        runs["Wavescope"] = lambda: run(fast, unseen)[0, -STEPS:].tolist()
    written = {name: call() for name, call in runs.items()}
    assert {len(tokens) for tokens in written.values()} == {STEPS}, written
    rounds = in_turns({name: partial(milliseconds, call) for name, call in runs.items()}, options.rounds)
    row("System", "Tokens equal eager's", "ms", "Our speed-up")
    for name, times in rounds.items():
        ratio = "" if options.peers_only else float(over(rounds, name))
        row(name, written[name] == written["Transformers"], float(np.median(times)), ratio)


def t5(options: argparse.Namespace) -> None:
    from peers import ctranslate2_peer

    name = "google/flan-t5-small"
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name, dtype=torch.float32).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    source = tokens_of(tokenizer, "summarize: " + UNSEEN, 1, PROMPT_TOKENS)
    peer = ctranslate2_peer.translator(name, options.folder, THREADS, tokenizer, source[0].tolist(), STEPS)
    seen = [tokens_of(tokenizer, SEEN, 1, length) for length in (40, 150)]
    end_to_end(model, partial(greedy, new_tokens=STEPS), seen, source, peer, options)


def whisper(options: argparse.Namespace) -> None:
    """On noise: the work does not depend on what is said, once the number of tokens is fixed."""
    from peers import ctranslate2_peer

    name = "openai/whisper-tiny"
    model = transformers.WhisperForConditionalGeneration.from_pretrained(name, dtype=torch.float32).eval()
    processor = transformers.WhisperProcessor.from_pretrained(name)
    seen, unseen = (
        processor(sound, sampling_rate=16_000, return_tensors="pt").input_features
        for sound in np.random.default_rng(0).normal(0, 0.1, (2, 160_000))
    )
    words = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
    prompt = processor.tokenizer.convert_tokens_to_ids(words)
    suppressed = list(range(model.generation_config.eos_token_id, model.config.vocab_size))
    model.generation_config.update(suppress_tokens=suppressed, begin_suppress_tokens=None)

    def run(model: Any, features: Tensor) -> Tensor:
        return model.generate(features, language="en", task="transcribe", max_new_tokens=STEPS)

    peer = ctranslate2_peer.transcriber(
        name, options.folder, THREADS, unseen.numpy(), prompt, suppressed, STEPS
    )
    end_to_end(model, run, [seen], unseen, peer, options)


def minilm(options: argparse.Namespace) -> None:
    model = transformers.AutoModel.from_pretrained(MINILM, dtype=torch.float32).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(MINILM)

    def call_of(text: str, batch: int, length: int, skip: int = 0) -> dict[str, Tensor]:
        ids = tokens_of(tokenizer, text, batch, length, skip)
        ids[:, 0], ids[:, -1] = tokenizer.cls_token_id, tokenizer.sep_token_id
        return {"input_ids": ids, "attention_mask": torch.ones_like(ids)}

    def error(system: Callable[..., Any]) -> float:
        return statistics.fmean(error_of(system(**call)[0], model(**call)[0]) for call in calls)

    def workload(fast: Any) -> None:
        for skip in (0, 500, 1000):
            for shape in ((1, 6), (1, 24), (1, 96), (4, 112)):
                fast(**call_of(SEEN, *shape, skip))

    calls = [call_of(UNSEEN, *shape) for shape in MINILM_SHAPES]
    path = onnx_peers.export(model, call_of(SEEN, 3, 96), options.folder / "minilm.onnx")
    vino, precision = onnx_peers.open_vino(path, THREADS)
    int8 = onnx_peers.onnx_runtime(onnx_peers.as_int8(path), THREADS)
    weights = sum(map(Tensor.numel, model.encoder.parameters()))
    row("Peer", "Its error", "Ours", "Shape", "Peer, ms", "Wavescope, ms", "Speed-up", "Of peak arithmetic")
    for name, peer, share in ((f"OpenVINO {precision}", vino, 1), ("ONNX Runtime int8", int8, 1 / 3)):
        bound = {} if name.endswith("f32") else {"max_error": share * error(peer)}
        fast = model if options.peers_only else accelerated(model, workload, **bound)[0]
        ratios, errors = [], (error(peer), error(fast))
        per_token = limit(LIMITING[name.split()[-1].upper()], weights, weights)
        token_ms = min(per_token()[0] for _ in range(3))
        for shape, call in zip(MINILM_SHAPES, calls, strict=True):
            systems = {name: peer, "Wavescope": fast}
            repeats = max(3, TURN_TOKENS // int(np.prod(shape)))
            turns = {n: partial(milliseconds, partial(each, **call), repeats) for n, each in systems.items()}
            rounds = in_turns(turns, options.rounds)
            ratios.append(float(over(rounds, name)))
            times = list(map(np.median, rounds.values()))
            share_of_peak = token_ms * np.prod(shape) / times[1]
            row(name, *errors, "{}x{}".format(*shape), *times, ratios[-1], share_of_peak)
        row(name, *errors, "geometric mean", "", "", statistics.geometric_mean(ratios))


PARTS = {f"llama-{kind.lower()}": partial(llama, kind) for kind in ("F32", "BF16", "Q8_0")}
PARTS |= {"t5": t5, "whisper": whisper, "minilm": minilm}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(PARTS))
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--peers-only", action="store_true")
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir()) / "serving-benchmark")
    options = parser.parse_args()
    options.folder.mkdir(exist_ok=True)
    os.environ["CT2_USE_EXPERIMENTAL_PACKED_GEMM"] = "1"
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(THREADS)
    torch.set_grad_enabled(False)
    for part in options.parts or PARTS:
        print(f"\n{part}")
        PARTS[part](options)


if __name__ == "__main__":
    main()
