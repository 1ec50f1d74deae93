"""`wavescope tune-moe` from end to end, in Triton's interpreter."""

import json
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch

from support.cli import wavescope, wavescope_json
from support.moe import AWQ, BLOCK_FP8, TINY, layer_of, saved
from support.vllm_launches import empty_batch, launches, serve, why_unfit_for_h100


@pytest.mark.parametrize(
    ("stated", "ending"),
    [(None, ""), (BLOCK_FP8, ",dtype=fp8_w8a8,block_shape=[128,128]"), (AWQ, ",dtype=int4_w4a16")],
    ids=["16-bit", "fp8", "int4"],
)
def test_the_server_reads_a_tuned_file_and_compiles_each_entry_for_an_h100(moe, tmp_path, stated, ending):
    config = saved(tmp_path, TINY, stated)
    found = wavescope_json(
        "tune-moe", config, "--device", "interpreter", "--tokens", "1,4", "-o", tmp_path / "out"
    )
    assert found["file_name"] == f"E=8,N=128,device_name=Triton_interpreter{ending}.json"
    assert json.loads((tmp_path / "out" / found["file_name"]).read_text()) == found["entries"]
    assert (found["failed"], found["speed_up"]) == (0, None)
    assert [(row["tokens"], row["latency_us"]) for row in found["tokens"]] == [(1, None), (4, None)]

    said = wavescope("export", "latest", "-f", "vllm", "-o", tmp_path, "device=H100").stderr
    assert "say nothing of a GPU" in said
    layer = layer_of(TINY, stated)
    entries = {json.dumps(entry): int(tokens) for tokens, entry in found["entries"].items()}
    for entry, tokens in entries.items():
        call = partial(serve, layer, empty_batch(layer, tokens))
        assert [json.loads(entry).items() <= launch.items() for launch in launches(call)] == [True, True]
        assert why_unfit_for_h100(call) == [None, None]


def test_a_run_on_one_gpus_experts_prints_no_timings_and_can_be_run_again(tmp_path):
    config = Path(shutil.copy(Path(__file__).parents[2] / "examples" / "tiny_moe.json", tmp_path))
    words = ["tune-moe", config, "--tp", "2", "--expert-parallel", "--device", "interpreter", "--tokens", "2"]
    said = wavescope(*words, cwd=tmp_path).stdout
    assert "On each GPU: 4 of 8 experts" in said
    assert "No server loads this file" in said
    assert "µs" not in said
    assert (tmp_path / "E=4,N=256,device_name=Triton_interpreter.json").is_file()
    config.unlink()
    assert wavescope_json("rerun", "latest")["layer"].startswith("4 of 8 experts")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("stated", [None, AWQ], ids=["16-bit", "int4"])
def test_on_a_gpu_no_entry_is_slower_than_vllms_own(tmp_path, stated):
    found = wavescope_json("tune-moe", saved(tmp_path, TINY, stated), "--tokens", "1,512", "-o", tmp_path)
    assert [row["speed_up"] >= 1 for row in found["tokens"]] == [True, True]
    assert (tmp_path / found["file_name"]).is_file()
    assert found["notes"] == []


EVERY_FORM = """
import dataclasses, itertools, os
os.environ["TRITON_INTERPRET"] = "1"
from wavescope.tuning.live.checking import Expected, call_poisoned
from wavescope.tuning.moe.adapter import Vllm
from wavescope.tuning.moe.layer import Layer
from wavescope.tuning.moe.problem import random_batch, random_weights, reference
from wavescope.tuning.moe.quantization import NAMED

forms = [*NAMED.values(), dataclasses.replace(NAMED["fp8_per_channel"], static_inputs=True)]
forms += [dataclasses.replace(f, zero_points=True, block_shape=(0, 32)) for f in forms if f.group_size]
for form, held in itertools.product(forms, (8, 4)):
    layer = Layer(8, held, 2, 256, 128, "float16", form, held == 8, not form.group_size, held == 4)
    vllm = Vllm(layer, on_gpu=False)
    batch = random_batch(layer, random_weights(layer, "cpu", vllm.fp8), 3, seed=0)
    expected = Expected(reference(layer, batch, vllm.elsewhere), 5e-2)
    run = lambda: call_poisoned(lambda: vllm.run(batch, block_m=16, block_n=128, block_k=128, group_m=1))
    assert expected.mismatch(run()) is None, (layer, expected.mismatch(run()))
    down = batch.weights[1]
    spoilt = down.values if down.scales is None else down.scales
    spoilt.copy_(spoilt.roll(1, -1) if spoilt.shape[-1] > 1 else spoilt.roll(1, 0))
    assert expected.mismatch(run()), layer
"""


def test_the_check_passes_every_form_of_weights_and_catches_a_misplaced_scale():
    # Triton chooses between compiler and interpreter when it is imported.
    done = subprocess.run([sys.executable, "-c", EVERY_FORM], capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr[-3000:]
