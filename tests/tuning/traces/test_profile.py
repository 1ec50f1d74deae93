"""Totals, waves and attribution, on public traces and on small ones whose answers are plain."""

import gzip
import json
import math
from collections import Counter
from functools import cache

import numpy as np
import pytest

from support.profiler_traces import Trace
from wavescope.tuning.errors import TuningError
from wavescope.tuning.traces import breakdown, names
from wavescope.tuning.traces.nesting import Nesting
from wavescope.tuning.traces.profile import read_profile
from wavescope.tuning.traces.recording import SPAN
from wavescope.tuning.traces.summary import TraceOptions
from wavescope.tuning.traces.timeline import timeline


@pytest.fixture(scope="module")
def public(shared):
    return cache(
        lambda name, **options: read_profile(
            shared / "gpu-traces" / f"{name}.json.gz", TraceOptions(**options)
        )
    )


@pytest.fixture
def read(tmp_path):
    return lambda trace, **options: read_profile(trace.write(tmp_path / "t.json"), TraceOptions(**options))


@pytest.mark.parametrize(
    ("name", "kernels", "time_us", "gemm_calls", "lacks"),
    [
        ("a100-training", 8568, 446_813, 1776, "with_stack=True"),
        ("a100-alexnet", 79, 10_692, 6, "record_shapes=True"),
        ("a100-triton", 1, 1.76, 0, "with_stack=True"),
        ("mi250-toy", 14, 110.881, 2, "rocprofv3"),
        ("no-device-facts", 1154, 606_519, 378, "--gpu"),
        ("cpu-only", 0, 0, 0, "ProfilerActivity.CUDA"),
    ],
)
def test_totals_are_those_published_with_the_traces(public, name, kernels, time_us, gemm_calls, lacks):
    totals = public(name).totals
    assert (totals.kernels, totals.kernel_time_us, totals.gemm_calls) == (kernels, time_us, gemm_calls)
    assert lacks in " ".join(totals.notes)


def test_communication_and_the_idle_bound_are_those_published(public):
    assert public("a100-training").totals.communication_time_us == 163_535
    for name, percent in (("a100-training", 13.5), ("a100-alexnet", 5.6)):
        totals = public(name).totals
        assert round(100 * totals.idle_bound_us / totals.compute_time_us, 1) == percent
        assert 0 < totals.idle_worth_chasing_us < totals.idle_bound_us


@pytest.mark.parametrize(
    ("name", "gpu", "checked"),
    [
        ("a100-training", None, 7344),
        ("a100-alexnet", None, 73),
        ("a100-triton", None, 1),
        ("no-device-facts", "A100", 864),
    ],
)
def test_occupancy_is_what_the_profiler_recorded(public, name, gpu, checked):
    rows = public(name, gpu=gpu).kernels.query("category != 'copy'")
    # The profiler does not know that a kernel may ask for more than 48 KiB, and records 0 for those.
    large = rows["shared_bytes"] > 48 * 1024
    assert (rows["recorded_occupancy_percent"][large] == 0).all()
    assert (rows["blocks_per_sm"] >= 1).all()
    assert (rows["occupancy_percent"] - rows["recorded_occupancy_percent"])[~large].abs().max() <= 0.501
    assert rows["calls"][~large].sum() == checked


def test_each_kernel_has_the_operator_that_a_plain_search_finds(public, shared):
    packed = (shared / "gpu-traces" / "no-device-facts.json.gz").read_bytes()
    events = json.loads(gzip.decompress(packed))["traceEvents"]
    launches = {e["args"]["correlation"]: e for e in events if e.get("cat") == "cuda_runtime"}
    callers = [e for e in events if e.get("cat") in ("cpu_op", "user_annotation")]
    expected = Counter()
    for kernel in (e for e in events if e.get("cat") == "kernel"):
        launch = launches[kernel["args"]["correlation"]]
        at = launch["ts"] + launch["dur"] / 2
        around = [e for e in callers if e["ts"] <= at <= e["ts"] + e["dur"] and e["tid"] == launch["tid"]]
        expected[min(reversed(around), key=lambda e: e["dur"])["name"], kernel["name"]] += kernel["dur"]
    rows = public("no-device-facts").kernels.query("category != 'copy'")
    assert rows.groupby(["operator", "kernel"])["time_us"].sum().to_dict() == expected


def test_the_sm_count_follows_from_the_kernels_where_the_device_is_not_stated(public):
    profile = public("no-device-facts")
    assert (profile.totals.device, profile.totals.sm_count) == ("", 108)
    assert profile.kernels["blocks_per_sm"].isna().all()


def test_rocm_grids_come_from_the_launch_calls_and_are_in_blocks(public):
    gemms = public("mi250-toy").gemms
    # Tiles of 16×64 over outputs of 5×128 and 128×128.
    assert gemms[["m", "layout", "grid_x", "grid_y"]].to_numpy().tolist() == [
        [5, "nt", 2, 1],
        [128, "tn", 2, 8],
    ]


def test_with_no_grid_there_are_times_and_a_note(read):
    profile = read(Trace().mm(64, 64, 64, 20, blocks=None))
    assert (profile.totals.kernel_time_us, profile.totals.idle_bound_us) == (20, None)
    assert "1 of 1 compute kernels have no grid" in profile.totals.notes[0]
    assert breakdown.breakdown(profile.kernels, "launch")["time_us"].tolist() == [20]


@pytest.mark.parametrize(
    ("blocks", "shared", "resident", "waves", "fill", "idle_us"),
    [
        (108, 140_000, 1, 1, 1, 0),
        (109, 140_000, 1, 2, 1 / 108, 100 * 107 / 216),
        (216, 70_000, 2, 1, 1, 0),
        (324, 70_000, 2, 2, 0.5, 0),
        (27, 0, 16, 1, 27 / 1728, 75),
    ],
)
def test_waves_count_resident_blocks(read, blocks, shared, resident, waves, fill, idle_us):
    row = read(Trace().call("op", "k", 100, blocks, shared=shared)).kernels.iloc[0]
    found = row[["blocks_per_sm", "waves", "last_wave_fill", "idle_us"]].tolist()
    assert found == pytest.approx([resident, waves, fill, idle_us])


def test_tiny_and_memory_bound_kernels_are_told_apart(read):
    trace = Trace().call("tiny", "k", 3, 109).call("add", "vectorized_elementwise_kernel<4, gemm>", 90, 109)
    trace.call("sum", "reduce_kernel", 50, 2).call("mine", "my_kernel", 40, 109)
    trace.mm(8, 14336, 4096, 80).mm(256, 14336, 4096, 200)
    kernels = read(trace).kernels
    expected = {3: "tiny", 90: "memory", 50: "few blocks", 40: "not known", 80: "memory", 200: "arithmetic"}
    assert dict(zip(kernels["time_us"], kernels["bound_by"], strict=True)) == expected
    assert breakdown.most_to_gain(kernels, 8)["time_us"].tolist() == [200, 50, 40]


def test_communication_copies_and_gaps_are_apart_from_compute(read):
    trace = Trace().call("aten::relu", "k", 10, 1).call("nccl:all_reduce", "ncclDevKernel_AllReduce", 20, 1)
    trace.now += 5
    trace.call("aten::copy_", "Memcpy HtoD", 40, None, cat="gpu_memcpy")
    profile = read(trace)
    assert list(profile.totals.timeline.parts.values()) == [10, 20, 40, 5]
    assert (profile.totals.kernel_time_us, profile.totals.idle_bound_us) == (30, round(10 * 107 / 108, 3))
    assert breakdown.gaps(profile.kernels).to_numpy().tolist() == [["aten::copy_", 5]]


@pytest.mark.parametrize("seed", range(5))
def test_wall_time_is_what_counting_each_microsecond_gives(seed):
    rng = np.random.default_rng(seed)
    work, category = np.zeros(40, SPAN), rng.integers(3, size=40)
    work["start"], work["time"] = rng.integers(1, 500, 40), rng.integers(1, 30, 40)
    ends = work["start"] + work["time"]
    moments = range(int(work["start"].min()), int(ends.max()))
    first = [category[(work["start"] <= at) & (at < ends)].min(initial=3) for at in moments]
    wall, gap_before = timeline(work, category)
    assert list(wall.parts.values()) == np.bincount(first, minlength=4).tolist()
    assert gap_before.sum() == wall.gaps_us


@pytest.mark.parametrize("seed", range(5))
def test_the_innermost_span_is_what_trying_each_gives(seed):
    rng, rows = np.random.default_rng(seed), []

    def fill(start, end, thread, depth):
        for low, high in (
            np.sort(rng.uniform(start, end, 2 * rng.integers(4))).reshape(-1, 2) if depth else ()
        ):
            rows.append((low, high - low, thread, 0, 0, 0))
            fill(low, high, thread, depth - 1)

    for thread in range(4):
        fill(0, 1e9, thread, 4)
    spans, asked = rng.permutation(np.array(rows, SPAN)), np.zeros(300, SPAN)
    asked["start"], asked["place"] = rng.uniform(0, 1e9, 300), rng.integers(5, size=300)
    for query, found in zip(asked, Nesting(spans).innermost(asked), strict=True):
        inside = (spans["start"] <= query["start"]) & (query["start"] <= spans["start"] + spans["time"])
        around = np.flatnonzero(inside & (spans["place"] == query["place"]))
        assert found == min(around, key=lambda index: spans["time"][index], default=-1)


def test_a_real_profile_gives_sizes_layouts_and_modules_of_both_passes(tmp_path):
    import torch

    model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.ReLU(), torch.nn.Linear(16, 4, bias=False))
    with torch.profiler.profile(record_shapes=True, with_stack=True) as profiler:
        model(torch.randn(3, 8)).square().sum().backward()
    profiler.export_chrome_trace(str(path := tmp_path / "t.json"))
    shapes = {tuple(row) for row in read_profile(path).gemms[["m", "n", "k", "layout"]].to_numpy()}
    assert shapes == {
        (3, 16, 8, "nt"),
        (3, 4, 16, "nt"),
        (4, 16, 3, "tn"),
        (3, 16, 4, "nn"),
        (16, 8, 3, "tn"),
    }
    # With no GPU here, each product is given a launch and a kernel.
    trace = Trace()
    trace.events = json.loads(path.read_text())["traceEvents"]
    for number, op in enumerate([e for e in trace.events if e["name"] in ("aten::mm", "aten::addmm")]):
        ids = {"correlation": 900 + number, "External id": op["args"]["External id"]}
        trace.span("cuda_runtime", "cudaLaunchKernel", op["ts"] + 0.01, 0.01, op["pid"], op["tid"], **ids)
        trace.span("kernel", "gemm", op["ts"], 1, 0, 7, device=0, **ids)
    kernels = read_profile(trace.write(path)).kernels
    assert kernels.groupby("module")["calls"].sum().to_dict() == {
        "Sequential_0/Linear_0": 2,
        "Sequential_0/Linear_1": 3,
    }
    assert set(kernels["dtype"]) == {"float32"}


def test_a_graphs_kernels_do_not_take_the_sizes_of_what_replays_it(read):
    profile = read(Trace().mm(64, 64, 64, 20, launch="cudaGraphLaunch").call(None, "mine", 5))
    assert profile.kernels[["operator", "inputs"]].to_numpy().tolist() == [
        ["(CUDA graph)", ""],
        ["(no operator)", ""],
    ]
    assert "--enforce-eager" in profile.totals.notes[0]


def test_under_autocast_a_product_counts_once_in_the_dtype_that_ran(read):
    trace = Trace().mm(64, 64, 64, 20)
    trace.span("cpu_op", "aten::mm", 999, 5, **{"Input Dims": [[64, 64]] * 2, "Input type": ["float"] * 2})
    assert read(trace).gemms[["dtype", "calls", "time_us"]].to_numpy().tolist() == [["float16", 1, 20]]


def test_of_several_gpus_the_user_chooses_one(read):
    trace = Trace().mm(64, 64, 64, 20).mm(64, 64, 64, 30, device=1).mm(64, 64, 64, 40, device=1)
    with pytest.raises(TuningError, match=r"2 GPUs: 0 \(busy for 20.0 µs\), 1 .* Choose with --device"):
        read(trace)
    with pytest.raises(TuningError, match="No work ran on device 5"):
        read(trace, device="5")
    totals = read(trace, device="cuda:1").totals
    assert (totals.kernels, totals.kernel_time_us, totals.gemm_calls, totals.devices) == (
        2,
        70,
        2,
        ["0", "1"],
    )


def test_ranks_merged_into_one_file_keep_their_own_operators(read):
    merged = Trace()
    for rank, operator in enumerate(("aten::add", "aten::mul")):
        events = Trace().call(operator, "k", 10).events
        merged.events += [event | {"pid": f"[TP0{rank}] {event['pid']}"} for event in events]
    assert read(merged, device="[TP01] 0").kernels["operator"].tolist() == ["aten::mul"]


def test_overruling_the_trace_is_noted(read):
    notes = " ".join(read(Trace().mm(64, 64, 64, 20), gpu="H100", sms=100).totals.notes)
    assert "--gpu H100 was used instead" in notes
    assert "The trace shows 108 SMs; --sms 100" in notes


@pytest.mark.parametrize("by", breakdown.GROUPINGS)
def test_every_breakdown_adds_up(public, by):
    profile = public("a100-training")
    rows = breakdown.breakdown(profile.kernels, by)
    assert rows["time_us"].sum() == profile.totals.compute_time_us
    assert math.isclose(rows["idle_at_most_us"].sum(), profile.totals.idle_bound_us, rel_tol=1e-5)
    assert rows["last_wave_fill_percent"].between(0, 100.001).all()


@pytest.mark.parametrize(
    ("name", "tile", "layout"),
    [
        (
            "void cutlass::Kernel<cutlass_80_tensorop_s1688gemm_256x128_32x3_tn_align1>(Params)",
            (128, 256),
            "nt",
        ),
        ("ampere_sgemm_32x128_nt", (128, 32), "tn"),
        ("sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n_tilesize128x256x64_warpgroupsize2x1x1", (256, 128), "nt"),
        ("nvjet_tst_192x8_64x8_2x1_v_bz_TNT", (8, 192), "nt"),
        ("triton_tem_fused_mm_0", None, ""),
    ],
)
def test_a_library_kernels_name_gives_its_tile_and_layout(name, tile, layout):
    assert (names.tile_of(name), names.layout_of(name), names.multiplies_matrices(name)) == (
        tile,
        layout,
        True,
    )
