"""Shapes, configs and lists as people type them. Nothing in them is passed over in silence."""

import pytest

from support.timings import CONFIGS, gemm_model
from wavescope.errors import WavescopeError
from wavescope.resources import DATA
from wavescope.store.bundles import import_bundle
from wavescope.tuning.analysis.landscape import Landscape
from wavescope.tuning.analysis.reading import read_calls, read_config
from wavescope.tuning.analysis.workload import total_time
from wavescope.tuning.importers.files import read_timings
from wavescope.tuning.run.runs import load_model
from wavescope.tuning.shapes.labels import config_label
from wavescope.tuning.shapes.mapping import key

SHAPE = {"m": 512, "n": 1024, "k": 2048}
SMALL = "16×32×32 w4 s2"


def totals(text, current=None):
    model = gemm_model()
    return total_time(model, read_calls(text, "list", model), current and read_config(current, model))


@pytest.fixture
def h100(store):
    return load_model(store, import_bundle(store, DATA / "samples" / "h100-gemm.wavescope", "sample").id)


@pytest.mark.parametrize(
    "text",
    [
        "512 1024 2048",
        "512x1024X2048",
        "(512, 1024, 2048)",
        '"512","1.024E+03","2048"',
        "M=512, N = 1,024; K: 2048",
        '{"k": 2048, "n": 1024, "m": 512}',
        "tokens=512 n=1024 k=2048",
    ],
)
def test_a_shape_is_read_alone_or_as_a_list_with_no_header(text):
    assert Landscape(gemm_model()).read_shape(text, 0) == (SHAPE, None)
    calls = read_calls(f"{text}\r\n\r\n{text}\r\n", "list", gemm_model())
    assert [call.shape for call in calls] == [SHAPE | {"batch": 1}] * 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("512 4,096", "is not a shape"),
        ("512 1,280 2048", "gives 4 sizes, and this kernel takes m, n, k"),
        ("large", "is not a shape"),
        ("m=0", "m must be a whole number of at least 1"),
        ("m=1 M=2", "m is given twice"),
        ("1 2 3 m=4", "m is given twice"),
        ("rows=3", "have no 'rows'"),
        ("m=8 layout=tt", "layout=tt was not timed"),
    ],
)
def test_a_bad_shape_is_explained(text, message):
    with pytest.raises(WavescopeError, match=message):
        Landscape(gemm_model()).read_shape(text, 0)


def test_a_typed_dtype_keeps_the_layout_that_was_chosen(h100):
    nn = h100.specializations.index({"dtype": "float16", "layout": "nn"})
    sizes, named = Landscape(h100).read_shape("512 1024 2048 dtype=BF16", nn)
    assert (sizes, h100.specializations[named]) == (SHAPE, {"dtype": "bfloat16", "layout": "nn"})


def test_every_config_reads_back_from_its_name_however_it_is_typed(h100):
    for config in h100.configs:
        label = config_label(config)
        for text in (label, label.replace("×", "x").upper(), label.replace("×", " * ")):
            assert read_config(text, h100) == config
    usual = {"block_m": 64, "block_n": 64, "block_k": 128, "num_warps": 4, "num_stages": 5}
    for text in (
        "s5 w4 64x64x128",
        "64x64x128, num_warps=4 s5",
        "triton.Config({'BLOCK_M': 64, 'BLOCK_N': 64, 'BLOCK_K': 128}, num_warps=4, num_stages=5)",
    ):
        assert read_config(text, h100) == usual
    for text in ("64x64x128 w4 s5 fast", "64x64 w4 s5", "64x64x128 w4 w8", "vendor cudnn"):
        with pytest.raises(WavescopeError, match=r"is not a config|was not timed"):
            read_config(text, h100)


def test_a_column_of_config_names_is_what_each_shape_runs_today():
    given = totals("m,n,k\n2048,2048,2048", SMALL)
    for text in (
        "m,n,k,config\n2048,2048,2048,16x32x32 w4 s2",
        "m=2048 n=2048 k=2048 config=16x32x32 w4 s2",
        "m,n,k,block_m,block_n,block_k,num_stages\n2048,2048,2048,16,32,32,2",
    ):
        own = totals(text)
        assert (own.speed_up, own.verdict, own.warnings) == (given.speed_up, "better", [])
    assert given.speed_up > 1.5
    some = totals(f"m,n,k,config\n2048,2048,2048,{SMALL}\n1024,1024,1024,")
    assert some.rows["current"].tolist() == [SMALL, "128×128×32 w4 s4"]
    assert "for the 1 with none" in some.answer


@pytest.mark.parametrize(
    ("text", "weights", "warning"),
    [
        ("m,n,k,repeat\n64,64,64,7", [7], "Column repeat is read as the weight"),
        ("m,n,k,repeat,latency_us\n64,64,64,7,3", [1], "Columns not used: repeat, latency_us."),
        ("m,n,k,weight,count,name,layer\n64,64,64,2,3,a,b", [2], "Columns not used: count, layer."),
        ("m,n,k,\n64,64,64,7", [1], "Columns not used: number 4 (no heading)."),
        ("m,n,k,weight\n64,64,64,3\n32,64,64,", [3, 1], "blank on line 3, so it counts as 1"),
        ("64,64,64", [1], "the columns are read as m, n, k"),
        (f"m,n,k,config\n64,64,64,{SMALL}", [1], "The configs in the list are not used"),
    ],
)
def test_what_a_list_leaves_open_is_said(text, weights, warning):
    found = totals(text, SMALL)
    assert found.rows["weight"].tolist() == weights
    assert warning in found.warnings[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("64,64,64,7", "line 1: with no header, a line holds m, n, k as bare numbers"),
        ("m=1 n=1 k=1\n1,1,1", "line 2: '1,1,1' is not NAME=VALUE"),
        ("m,n,k,config\n1,1,1,fast", "line 2: 'fast' is not a config"),
    ],
)
def test_an_unclear_list_is_refused_by_line(text, message):
    with pytest.raises(WavescopeError, match=message):
        totals(text)


@pytest.mark.parametrize(
    ("current", "verdict", "said"),
    [
        ("block_m=100 block_n=7 block_k=3", "no verdict", "its block_k is 3, not one of 32"),
        ("16x4096x32 w4 s2", "no verdict", "its block_n is 4096"),
        ("16x16x32 w8 s3", "better", "16×16×32 w8 s3 was never timed"),
        ("16x32x32", "better", f"fits 2 timed configs, such as {SMALL}"),
        ("128x128x32 w4 s4", "within noise", "No gain beyond noise"),
    ],
)
def test_a_gain_is_claimed_only_over_a_config_like_the_timed_ones(current, verdict, said):
    found = totals("2048,2048,2048", current)
    assert found.verdict == verdict
    assert said in " ".join([found.answer, *found.warnings])
    assert ("× as fast" in found.answer) == (verdict == "better")


def test_an_import_reads_config_names_and_says_what_it_leaves_out(tmp_path):
    (path := tmp_path / "t.csv").write_text(
        f"m,n,k,config,took,tflops,mode,\n8,8,8,{SMALL},5,1,fast,x\n8,8,8,mm,0,2,fast,\n"
        "8,8,8,16x32x32 w4 s4,-4,3,fast,\n"
    )
    timings = read_timings(path, column={"took": "latency_us"})
    assert list(timings.rows["config"]) == [key(CONFIGS[0]), key({"vendor": "mm"}), key(CONFIGS[1])]
    assert list(timings.rows["reason"][1:]) == [f"the file gives a latency of {us} µs" for us in (0, -4)]
    assert timings.notes == [
        "Column config: mm names no tile, so it is read as a library call.",
        "Columns not used: tflops, mode, number 8 (no heading).",
        "Rows with a latency of 0 or less, which count as failed: 2.",
    ]
