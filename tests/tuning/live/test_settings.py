import random
import shlex
import subprocess
import sys

import pytest

from wavescope.errors import WavescopeError
from wavescope.tuning.run.live_requests import occupancy_request, tune_request
from wavescope.tuning.tunables.catalog import default_space


def test_settings_give_sizes_ranges_lists_and_specializations_in_any_case():
    settings = {"M": " 1 : 64", "n": "4096, 1024", "k": "512", "DTYPE": "BF16,float16", "layout": "NN"}
    space = default_space("gemm", "cuda").with_settings(settings)
    assert space.sizes == {"m": (1, 64), "n": [1024, 4096], "k": [512], "batch": 1}
    assert space.each_specialization() == [
        {"dtype": name, "layout": "nn"} for name in ("bfloat16", "float16")
    ]
    assert default_space("attention", "cpu").with_settings({"causal": "False"}).specializations["causal"] == [
        0
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("conv",), "No kernel is named 'conv'"),
        (("nowhere.py:spec",), "There is no file nowhere.py"),
        (("gemm", "tpu"), "The device is one of"),
        (("gemm", "cpu", "heroic"), "quick or full"),
        (("gemm", "cpu", "quick", {"q": "1"}), "no setting 'q'. It has m, n, k"),
        (("gemm", "cpu", "quick", {"m": "0"}), "at least 1"),
        (("gemm", "cpu", "quick", {"m": "9:3"}), "lowest to its highest"),
        (("gemm", "cpu", "quick", {"m": "1.5"}), r"give a size \(4096\)"),
        (("gemm", "cpu", "quick", {"m": "4,096"}), "commas separate sizes"),
        (("gemm", "cpu", "quick", {"m": "99999999999"}), "the limit on a size"),
        (("gemm", "cpu", "quick", {"dtype": "fp16"}), "dtype can be float32"),
        (("gemm", "interpreter", "quick", {"dtype": "bf16"}), "dtype can be float16, float32"),
        (("attention", "cpu", "quick", {"causal": "maybe"}), "causal takes values such as 1"),
    ],
)
def test_a_slip_is_refused_before_a_job_starts(arguments, message):
    with pytest.raises(WavescopeError, match=message):
        tune_request(*arguments)


def test_options_are_checked():
    with pytest.raises(WavescopeError, match="say which of the cluster's devices"):
        tune_request("gemm", ray="127.0.0.1:6379")
    with pytest.raises(WavescopeError, match="--timeout runs from"):
        tune_request("gemm", timeout_s=float("nan"))
    with pytest.raises(WavescopeError, match="give one value"):
        occupancy_request("gemm", "h100", settings={"m": "1:8"})
    with pytest.raises(WavescopeError, match="Known GPUs"):
        occupancy_request("gemm", "Voodoo2")


def test_a_request_carries_the_command_that_makes_it():
    request = tune_request("MoE", "CPU", "full", {"m": "1:8"}, threads=3, seed=7)
    assert (
        shlex.join(request.command)
        == "tune grouped_gemm m=1:8 --device cpu --effort full --threads 3 --seed 7"
    )
    assert request.executes is None


def test_only_a_file_gets_leave_to_execute(tmp_path):
    (path := tmp_path / "my kernel.py").write_text("")
    request = tune_request(str(path))
    assert (request.executes, request.params["kernel"]) == ("python", "my kernel.py:spec")


def test_requests_and_the_job_itself_do_not_import_torch():
    code = (
        "import sys, wavescope.tuning.run.live_tasks;"
        "print({'torch', 'triton', 'llvmlite'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


def fuzz(seed, count):
    rng, space = random.Random(seed), default_space("attention", "cuda")
    pieces = [
        "1",
        "0",
        "64",
        ":",
        ",",
        " ",
        "-",
        ".",
        "e9",
        "9" * 30,
        "٣",
        "²",
        "\0",
        "\n",
        "true",
        "bf16",
        "_",
        "",
    ]
    accepted = 0
    for _ in range(count):
        text = "".join(rng.choices(pieces, k=rng.randint(0, 5)))
        try:
            changed = space.with_settings({rng.choice([*space.sizes, *space.specializations, text]): text})
        except WavescopeError:
            continue
        accepted += 1
        assert changed.each_specialization()
        assert all(1 <= min(size) <= max(size) <= 2**31 for size in changed.sizes.values())
    return accepted


def test_random_settings_are_accepted_or_refused_in_words():
    assert fuzz(0, 3000) > 50
