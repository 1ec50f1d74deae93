"""Kernels of flash-linear-attention and Liger, as installed, through each step of the manual."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from support.cli import wavescope, wavescope_json
from wavescope.tuning.run.runs import stored_trials

pytestmark = pytest.mark.skipif(not find_spec("triton"), reason="Triton is published for Linux only")

EXAMPLES = Path(__file__).parents[2] / "examples"
SERVE = """
import json, runpy, sys, warnings
import torch
from wavescope.kernels.gpu.absent import interpreting
from wavescope.kernels.gpu.autotuner import autotuner_of
import picker

with interpreting():  # for the import; the autotuner below is Triton's own
    spec = runpy.run_path(sys.argv[1])["spec"]
autotuner, found = autotuner_of(spec.configs), []
for way in ("hook", "attach"):
    if way == "hook":
        autotuner.early_config_prune = picker.triton_hook()
    else:
        picker.attach(spec.configs)
    for shape in json.loads(sys.argv[2]):
        inputs = spec.inputs("cpu", **shape)
        inputs = inputs if isinstance(inputs, list) else [inputs]
        with warnings.catch_warnings(record=True) as said:
            warnings.simplefilter("always")
            output = spec.run(*inputs)
        torch.testing.assert_close(output.float(), eval(sys.argv[3])(*inputs), rtol=0.02, atol=0.02)
        launched = {k: v for k, v in autotuner.best_config.all_kwargs().items() if k != "num_ctas"}
        said = [str(each.message) for each in said if each.category is UserWarning]
        found.append([way, launched == picker.pick(**shape), [s for s in said if "interpreter" not in s]])
print(json.dumps(found))
"""


def served(example, shapes, reference, folder):
    """For the hook and then for `attach`, at each shape: whether the pick was launched, and any warnings."""
    wavescope("export", "latest", "--format", "python", "-o", folder / "picker.py")
    command = [sys.executable, "-c", SERVE, EXAMPLES / example, json.dumps(shapes), reference]
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_a_flash_linear_attention_kernel_is_tuned_on_recorded_shapes_and_served(store, tmp_path):
    (calls := tmp_path / "calls.csv").write_text("batch,tokens,heads,weight\n1,20,4,9\n1,130,4,3\n2,70,4,1\n")
    result = wavescope_json("tune", EXAMPLES / "fla_cumsum.py", "--shapes", calls, "--device", "interpreter")
    assert (result["grid"], result["failed"]) == ("batch * heads * cdiv(tokens, 64)", 0)
    assert any("weaker check" in note for note in result["notes"])
    assert result["gain"]["current"] == "triton.autotune's choices"
    today = {row["shape"]["tokens"]: row["current"] for row in result["gain"]["shapes"]}
    assert today[130] == today[20], "its autotune key leaves out the length"
    shapes = [{"batch": 1, "tokens": tokens, "heads": 4} for tokens in (20, 130)]
    reference = "lambda x: torch.cat([chunk.cumsum(1) for chunk in x.split(64, 1)], 1)"
    (_, picked, [warning]), _, *attached = served("fla_cumsum.py", shapes, reference, tmp_path)
    assert picked
    assert "chunk_local_cumsum_scalar_kernel leaves out tokens" in warning
    assert attached == [["attach", True, []]] * 2


def test_a_liger_kernel_with_descriptors_is_tuned_and_served(store, tmp_path):
    sizes = ["tokens=1:96", "width=64:128", "hidden=128"]
    result = wavescope_json("tune", EXAMPLES / "liger_swiglu.py", *sizes, "--device", "interpreter")
    assert result["grid"] == "cdiv(tokens, BLOCK_M) * cdiv(hidden, BLOCK_N)"
    assert result["loops"] == "cdiv(width, BLOCK_K)"
    trials = stored_trials(store, result["run"])
    assert (trials["config"].nunique(), set(trials["status"])) == (32, {"ok"})
    shapes = [{"tokens": tokens, "width": 64, "hidden": 128, "dtype": "float16"} for tokens in (8, 90)]
    found = served("liger_swiglu.py", shapes, "spec.reference", tmp_path)
    assert [picked for _, picked, _ in found] == [True] * 4
    assert found[2:] == [["attach", True, []]] * 2


@pytest.mark.parametrize(("example", "configs"), [("fla_cumsum.py", 4), ("liger_swiglu.py", 32)])
def test_they_compile_for_an_absent_h100(example, configs):
    rows = wavescope_json("occupancy", EXAMPLES / example, "--gpu", "H100")["occupancy"]
    assert len(rows) == configs
    assert all(row["registers"] and row["grid"] > 132 for row in rows)
    assert [row["reason"] for row in rows if not row["fits"] and row["shared_bytes"] <= 232_448] == []
