"""An exported picker on Triton's real autotuner. The kernel under it only notes its launches."""

import functools
import types
import warnings
from dataclasses import replace

import pytest
import torch

from support.timings import CONFIGS, fitted, gemm_model, law_us, random_shapes, trials_of
from wavescope.tuning.exporters.picker.source import picker_source
from wavescope.tuning.shapes.mapping import KernelMapping
from wavescope.tuning.trials import Trial

triton = pytest.importorskip("triton")
CompileTimeAssertionFailure = triton.compiler.errors.CompileTimeAssertionFailure
pytestmark = pytest.mark.filterwarnings("error::UserWarning")

STAMP = {"device": "H100", "versions": {}, "kernel_hash": ""}
ROWS = KernelMapping("rows", ("T",), "cdiv(T, 64)", "1")
WARPS = [triton.Config({}, num_warps=warps) for warps in (1, 4, 8)]


def loaded(source):
    module = types.ModuleType("picker")
    exec(source, module.__dict__)
    return module


@functools.cache
def source(name):
    if name == "gemm":
        return picker_source(gemm_model(), STAMP)
    # Eight warps are best on short inputs and four on long ones. One warp is faster still, and wrong.
    trials = [
        Trial({"T": t}, {"num_warps": warps, "num_stages": 3}, start + slope * t)
        for t in (64 << power for power in range(14))
        for warps, start, slope in [(1, 1, 0.0001), (4, 10, 0.001), (8, 5, 0.002)]
    ]
    trials[0] = replace(trials[0], latency_us=None, status="wrong")
    return picker_source(fitted(trials, ROWS), STAMP)


def tiled(configs):
    return [
        triton.Config(
            {f"BLOCK_SIZE_{dim.upper()}": config[f"block_{dim}"] for dim in "mnk"} | {"GROUP_SIZE_M": 8},
            num_warps=config["num_warps"],
            num_stages=config["num_stages"],
        )
        for config in configs
    ]


def autotuned(names, configs, key, body=lambda **_: None, **options):
    def kernel(*values, grid, warmup, **keywords):
        body(**dict(zip(names, values, strict=False)), **keywords)

    options.setdefault("do_bench", lambda *_, **__: pytest.fail("Triton timed a config"))
    inner = types.SimpleNamespace(fn=kernel, arg_names=list(names), run=kernel)
    return triton.autotune(configs, key, **options)(inner)


def hooked(hook):
    return {"prune_configs_by": {"early_config_prune": hook}}


def choice(kernel, *values):
    kernel[(1,)](*values)
    return kernel.best_config


def as_timed(config):
    tile = {f"block_{dim}": config.kwargs[f"BLOCK_SIZE_{dim.upper()}"] for dim in "mnk"}
    return tile | {"num_warps": config.num_warps, "num_stages": config.num_stages}


def test_with_every_config_on_offer_the_hook_gives_the_pick():
    picker = loaded(source("gemm"))
    kernel = autotuned("MNK", tiled(CONFIGS), ["M", "N", "K"], **hooked(picker.triton_hook()))
    for shape in random_shapes(20, seed=3):
        sizes = {dim: shape[dim] for dim in "mnk"}
        assert as_timed(choice(kernel, *sizes.values())) == picker.pick(**sizes)


@pytest.mark.parametrize("change", [{}, {"num_stages": 3}, {"block_k": 16}])
def test_the_hook_ranks_a_list_that_lacks_the_pick_or_was_never_timed(change):
    picker, shares = loaded(source("gemm")), []
    for shape in random_shapes(30, seed=4):
        sizes = {dim: shape[dim] for dim in "mnk"}
        offered = [c | change for c in CONFIGS if c not in picker.ranked(**sizes)]
        kernel = autotuned("MNK", tiled(offered), ["M", "N", "K"], **hooked(picker.triton_hook()))
        with warnings.catch_warnings(record=True) as said:
            warnings.simplefilter("always")
            chosen = as_timed(choice(kernel, *sizes.values()))
        assert ["never timed" in str(each.message) for each in said] == [True] * bool(change)
        shares.append(min(law_us(shape, config) for config in offered) / law_us(shape, chosen))
    assert sum(shares) / len(shares) > (0.9 if change else 0.98)


def test_a_config_with_part_of_a_tile_is_ranked_by_the_tiles_that_have_it():
    configs = [triton.Config({"BLOCK_M": rows}) for rows in (16, 128)]
    kernel = loaded(source("gemm")).attach(autotuned("MNK", configs, []))
    with pytest.warns(UserWarning, match="never timed"):
        assert [choice(kernel, m, 4096, 4096) for m in (1, 4096)] == configs


def test_a_key_that_hides_the_length_is_warned_of_and_attach_serves_each_length():
    picker = loaded(source("rows"))
    kernel = autotuned("TH", WARPS, ["H"], **hooked(picker.triton_hook()))
    with pytest.warns(UserWarning, match="leaves out T, so the first pick serves every size"):
        assert [choice(kernel, t, 4).num_warps for t in (64, 400_000)] == [8, 8]
    picker.attach(triton.heuristics({})(kernel))
    assert [choice(kernel, t, 4).num_warps for t in (64, 400_000, 64)] == [8, 4, 8]
    keyed = autotuned("TH", WARPS, ["T"], **hooked(picker.triton_hook()))
    assert [choice(keyed, t, 4).num_warps for t in (64, 400_000)] == [8, 4]


@pytest.mark.parametrize("way", ["hook", "attach"])
def test_the_kernels_own_prune_and_reset_to_zero_are_kept(way):
    def prune(configs, named, **_):
        return [config for config in configs if config.num_warps < 8 or named["T"] > 64]

    def add(total, T, **_):
        total += T

    picker = loaded(source("rows"))
    options = hooked(picker.triton_hook(prune=prune) if way == "hook" else prune)
    kernel = autotuned(["total", "T"], WARPS, ["T"], add, reset_to_zero=["total"], **options)
    if way == "attach":
        picker.attach(kernel)
    total = torch.tensor(1000)
    assert (choice(kernel, total, 200).num_warps, total.item()) == (8, 200)
    assert (choice(kernel, total, 200).num_warps, total.item()) == (8, 400), "as Triton, only at a new key"
    assert (choice(kernel, total, 64).num_warps, total.item()) == (4, 64)


@pytest.mark.parametrize("way", ["hook", "attach"])
def test_configs_that_cannot_be_ranked_go_back_to_triton_with_a_warning(way):
    picker, timed = loaded(source("gemm")), []

    def do_bench(call, quantiles):
        timed.append(call)
        return [-len(timed)] * 3

    options = hooked(picker.triton_hook()) if way == "hook" else {}
    kernel = autotuned("MNK", WARPS, ["M", "N", "K"], do_bench=do_bench, **options)
    with pytest.warns(UserWarning, match="lacks block_k, block_m, block_n, split_k. Triton times them all"):
        assert choice(picker.attach(kernel) if way == "attach" else kernel, 8, 8, 8) == WARPS[-1]
    assert len(timed) == 3


def test_a_config_larger_than_any_that_ran_is_not_chosen():
    larger, small = CONFIGS[-1] | {"block_n": 256}, CONFIGS[0]
    kernel = autotuned(
        "MNK", tiled([larger, small]), list("MNK"), **hooked(loaded(source("gemm")).triton_hook())
    )
    assert as_timed(choice(kernel, 4096, 4096, 4096)) == small


@pytest.mark.parametrize(
    "error", [triton.OutOfResources(2, 1, "memory"), CompileTimeAssertionFailure(None, None)]
)
def test_attach_passes_over_a_config_that_triton_would(error):
    def body(num_warps, **_):
        if num_warps == 8:
            raise error

    kernel = loaded(source("rows")).attach(autotuned("T", WARPS, [], body))
    with pytest.warns(UserWarning, match="cannot run here, so the next best runs"):
        assert choice(kernel, 64).num_warps == 4
    assert choice(kernel, 64).num_warps == 4


def test_sizes_come_from_the_arguments_seen_in_tuning_or_from_the_users_function():
    picker = loaded(source("rows"))
    with pytest.raises(TypeError, match=r"No argument of this kernel gives T. Pass shape=.*\(x, "):
        choice(picker.attach(autotuned("x", WARPS, [])), torch.empty(64))
    own = picker.attach(autotuned("x", WARPS, []), lambda arguments: {"T": len(arguments["x"])})
    picker.STAMP["arguments"] = {"T": [["x", 0]]}
    for kernel in (own, picker.attach(autotuned("x", WARPS, []))):
        assert [choice(kernel, torch.empty(t)).num_warps for t in (64, 400_000)] == [8, 4]
    with pytest.raises(TypeError, match="attach takes a kernel decorated with"):
        picker.attach(print)


def test_a_tensor_descriptor_gives_its_dtype():
    from triton.tools.tensor_descriptor import TensorDescriptor

    trials = [
        replace(trial, shape=trial.shape | {"dtype": dtype})
        for dtype, config in [("float16", CONFIGS[0]), ("float32", CONFIGS[-1])]
        for trial in trials_of(random_shapes(8), [config])
    ]
    picker = loaded(picker_source(fitted(trials), STAMP))
    kernel = picker.attach(autotuned("aMNK", tiled([CONFIGS[0], CONFIGS[-1]]), []))
    for dtype, config in [(torch.float32, CONFIGS[-1]), (torch.float16, CONFIGS[0])]:
        descriptor = TensorDescriptor.from_tensor(torch.empty(16, 16, dtype=dtype), [16, 16])
        assert as_timed(choice(kernel, descriptor, 64, 64, 64)) == config
