"""Formulas from real launches. Nothing is compiled or run: a launch is stopped before it starts."""

import re
from dataclasses import replace

import pytest
import torch

from wavescope import KernelSpec
from wavescope.tuning.errors import TuningError
from wavescope.tuning.inference.mapping import complete
from wavescope.tuning.tunables.user_kernel import UserFile, tunable_of

triton = pytest.importorskip("triton")

import triton.language as tl  # noqa: E402

from wavescope.kernels.gpu.attention import flash_attention  # noqa: E402
from wavescope.kernels.gpu.gemm import gemm  # noqa: E402


@triton.jit
def rows_kernel(x, rows, width, BLOCK: tl.constexpr):
    tl.store(x, 0)


def rows_spec(grid, /, **changes):
    spec = KernelSpec(
        sizes={"M": (1, 4096), "N": (64, 1024)},
        inputs=lambda device, M, N: torch.ones(M, N, device=device),
        configs=[{"BLOCK": block} for block in (4, 16, 64)],
        run=lambda x, BLOCK: rows_kernel[grid(x, BLOCK)](x, *x.shape, BLOCK),
    )
    return replace(spec, **changes)


def completed(spec, **settings):
    kernel = tunable_of(spec, UserFile("mine.py", b"", "spec"))
    return complete(kernel, spec, kernel.space.with_settings(settings), "cpu")


def formulas(spec, **settings):
    mapping = completed(spec, **settings).mapping
    return mapping.grid, mapping.loops


def test_a_gemm_gets_its_grid_loop_and_arguments_even_where_a_size_is_fixed():
    spec = KernelSpec(
        sizes={"M": (1, 4096), "N": 4096, "K": (16, 4096)},
        inputs=lambda device, M, N, K: (torch.ones(M, K, device=device), torch.ones(K, N, device=device)),
        configs=[
            {"block_m": m, "block_n": n, "block_k": k, "split_k": split}
            for m, n, k, split in [(16, 64, 32, 1), (64, 32, 64, 4), (128, 128, 32, 2), (32, 64, 128, 1)]
        ],
        run=gemm,
    )
    kernel = completed(spec, K="4096")
    assert sorted(kernel.mapping.grid.split(" * ")) == ["cdiv(M, block_m)", "cdiv(N, block_n)", "split_k"]
    assert kernel.mapping.loops == "cdiv(K, block_k * split_k)"
    assert kernel.mapping.elements == "M * K + N * K"
    assert {dim: places[0] for dim, places in kernel.arguments.items()} == {
        d: (d.lower(), None) for d in "MNK"
    }
    assert kernel.notes[0].startswith(f"grid = {kernel.mapping.grid}, exact on all 288 launches")
    assert "wavescope/kernels/gpu/gemm.py" in kernel.sources


def test_with_no_loop_to_read_the_sizes_outside_the_grid_serve():
    spec = KernelSpec(
        sizes={"heads": [2, 4, 8], "queries": (1, 512), "keys": (64, 512)},
        inputs=lambda device, heads, queries, keys: [
            torch.ones(1, heads, length, 16, device=device) for length in (queries, keys, keys)
        ],
        configs=[{"block_m": 16}, {"block_m": 128}],
        run=flash_attention,
    )
    assert formulas(spec) == ("heads * cdiv(queries, block_m)", "keys / 64")


def test_a_persistent_kernel_loops_over_its_tiles():
    spec = rows_spec(lambda x, block: (min(triton.cdiv(len(x), block), 132),))
    assert formulas(spec) == ("min(cdiv(M, BLOCK), 132)", "cdiv(cdiv(M, BLOCK), 132) * N / 64")


def test_a_wrapper_that_reads_values_is_given_real_tensors():
    spec = rows_spec(lambda x, block: (triton.cdiv(int(x[:, 0].sum()), block),))
    assert formulas(spec)[0] == "cdiv(M, BLOCK)"


def test_a_formula_that_further_launches_refute_is_not_used():
    launched = []

    def grid(x, block):
        launched.append(block)
        return (triton.cdiv(len(x), block) + (len(launched) % 288 == 280),)

    with pytest.raises(
        TuningError, match=r"No formula .* gave \(\d+, 1, 1\).*Give `grid` and `loops` in the"
    ):
        completed(rows_spec(grid))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"loops": "N"}, "No formula that Wavescope tries .* Give `grid` in the KernelSpec"),
        ({"run": lambda x, BLOCK: x}, "`run` launched no Triton kernel"),
        ({"run": lambda x: x}, "could not be brought to its launch: TypeError: .*BLOCK"),
        ({"sizes": {"BLOCK": 4}}, "BLOCK is both a size and a key of the configs"),
        ({"runs_on": "cpu"}, "A CPU kernel has no Triton launch to read"),
    ],
)
def test_where_nothing_fits_the_formula_is_asked_for(changes, message):
    with pytest.raises(TuningError, match=message):
        completed(rows_spec(lambda x, block: (len(x) // block + x.shape[1],), **changes))


def test_formulas_that_the_spec_gives_are_kept():
    spec = rows_spec(lambda x, block: (len(x) // block + x.shape[1],), grid="M // BLOCK + N")
    assert formulas(spec) == ("M // BLOCK + N", "1")


def test_a_tie_between_keys_and_a_size_that_takes_another_path_are_reported():
    def run(x, BLOCK, TWIN):
        if x.shape[1] <= 512:
            rows_kernel[(triton.cdiv(len(x), TWIN),)](x, *x.shape, BLOCK)

    notes = completed(rows_spec(None, run=run, configs=[{"BLOCK": n, "TWIN": n} for n in (4, 16)])).notes
    assert notes[2].startswith("BLOCK and TWIN are equal in every config")
    assert int(re.search(r"does not launch this kernel at every size: .* N=(\d+)", notes[3])[1]) > 512
