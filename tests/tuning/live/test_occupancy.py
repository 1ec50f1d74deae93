import pytest

from support.cli import wavescope, wavescope_json
from wavescope.resources import DATA
from wavescope.tuning.shapes.gpus import find_gpu
from wavescope.tuning.shapes.occupancy import resources_on


@pytest.mark.parametrize(
    ("gpu", "warps", "shared_bytes", "registers", "blocks"),
    [
        ("H100", 4, 98304, 198, 2),
        ("H100", 4, 0, 128, 4),  # 65,536 registers / (128 threads * 128)
        ("H100", 4, 0, 129, 3),  # rounded up to 136
        ("H100", 8, 0, 24, 8),  # 64 warps
        ("H100", 1, 0, 16, 32),  # the cap on blocks
        ("H100", 4, 115712, 32, 2),  # exactly half, with the 1 KB that the driver takes
        ("H100", 4, 115713, 32, 1),
        ("H100", 4, 232448, 32, 1),
        ("A100", 4, 49152, 64, 3),
        ("MI300X", 4, 16384, 256, 2),  # 512 registers a lane on each of four SIMDs
        ("MI300X", 4, 65536, 64, 1),
    ],
)
def test_blocks_per_sm_follow_the_scarcest_resource(gpu, warps, shared_bytes, registers, blocks):
    found = resources_on(
        find_gpu(gpu), warps=warps, shared_bytes=shared_bytes, registers=registers, spill_bytes=0
    )
    assert (found.blocks_per_sm, found.reason) == (blocks, None)


@pytest.mark.parametrize(
    ("gpu", "usage", "reason"),
    [
        (
            "RTX 4090",
            {"shared_bytes": 131072},
            "needs 131,072 bytes of shared memory; a block may have 101,376",
        ),
        ("H100", {"warps": 16, "registers": 255}, "needs 131,072 registers; an SM has 65,536"),
        ("MI300X", {"warps": 32}, "needs 2,048 threads; a block may have 1,024"),
        ("B200", {"tensor_memory_columns": 1024}, "needs 1024 columns of tensor memory; an SM has 512"),
    ],
)
def test_a_config_that_does_not_fit_says_why(gpu, usage, reason):
    found = resources_on(
        find_gpu(gpu), **{"warps": 4, "shared_bytes": 0, "registers": 32, "spill_bytes": 0} | usage
    )
    assert (found.blocks_per_sm, found.reason) == (0, reason)


THREE_GEMMS = """
from wavescope import KernelSpec
from wavescope.kernels.gpu.gemm import gemm
from wavescope.tuning.tunables.problems import gemm_inputs, gemm_reference

spec = KernelSpec(
    sizes={"m": (1, 8192)},
    grid="cdiv(m, block_m) * 64",
    loops="cdiv(4096, block_k)",
    inputs=lambda device, m: gemm_inputs(device, m=m, n=4096, k=4096, batch=1, dtype="float16"),
    configs=[{"block_m": 64, "block_k": k, "num_stages": s} for k, s in [(64, 3), (128, 5), (48, 3)]],
    run=gemm,
    reference=gemm_reference,
)
"""


def test_the_command_compiles_for_an_absent_gpu_and_stores_each_verdict(tmp_path, store):
    pytest.importorskip("triton")
    (path := tmp_path / "three.py").write_text(THREE_GEMMS)
    result = wavescope_json("occupancy", f"{path}:spec", "m=640", "--gpu", "rtx4090")
    fitting, oversized, broken = result["occupancy"]
    assert (fitting["shared_bytes"], fitting["blocks_per_sm"], fitting["spill_bytes"]) == (32768, 3, 0)
    assert (fitting["grid"], fitting["waves"], fitting["last_wave_fill"]) == (
        640,
        2,
        pytest.approx(256 / 384),
    )
    assert (oversized["fits"], oversized["waves"]) == (False, None)
    assert "131,072 bytes of shared memory" in oversized["reason"]
    assert "power of 2" in broken["reason"]
    assert store.run("latest").headline == "1 of 3 configs fit on RTX 4090"
    assert sorted(store.query("SELECT blocks_per_sm FROM tuning_resources")["blocks_per_sm"]) == [0, 0, 3]


def test_an_autotuned_kernel_compiles_through_its_own_wrapper():
    pytest.importorskip("triton")
    lines = wavescope(
        "occupancy", DATA.parent / "examples" / "rms_norm.py", "--gpu", "MI300X"
    ).stdout.splitlines()
    assert "8 of 8 configs fit on MI300X" in lines[0]
    assert lines[1].startswith("grid = cdiv(M, ROWS), exact on all 288 launches")
    assert lines[4].split()[:3] == ["ROWS", "BLOCK", "num_warps"]
    assert len(lines) == 13


ASKS_ABOUT_THE_GPU = """
import torch, triton, triton.language as tl
from wavescope import KernelSpec

DEVICE = triton.runtime.driver.active.get_active_torch_device()
HOPPER = torch.cuda.get_device_capability()[0] == 9 and "H100" in torch.cuda.get_device_name()
assert triton.runtime.driver.active.get_current_target().arch == 90

@triton.autotune([triton.Config({}, num_warps=warps) for warps in (64, 4)], [])
@triton.jit
def other(x):
    tl.store(x, 0)

@triton.autotune([triton.Config({"BLOCK": block}) for block in (32, 64 if HOPPER else 16)], [])
@triton.jit
def fill(x, BLOCK: tl.constexpr):
    tl.store(x + tl.arange(0, BLOCK), 1)

def run(x):
    other[(1,)](x)
    sms = torch.cuda.get_device_properties("cuda").multi_processor_count
    fill[lambda meta: (min(triton.cdiv(len(x), meta["BLOCK"]), sms),)](x)

inputs = lambda _, n: torch.empty(n, device=DEVICE)
spec = KernelSpec(sizes={"n": (1, 2**20)}, inputs=inputs, configs=fill, run=run)
"""


def test_a_module_may_ask_about_the_gpu_and_launch_another_autotuned_kernel(tmp_path):
    pytest.importorskip("triton")
    (path := tmp_path / "asks.py").write_text(ASKS_ABOUT_THE_GPU)
    result = wavescope_json("occupancy", path, "--gpu", "H100")
    assert result["grid"] == "min(cdiv(n, BLOCK), 132)"
    assert [(row["config"]["BLOCK"], row["fits"]) for row in result["occupancy"]] == [(32, True), (64, True)]
