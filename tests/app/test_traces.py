"""A profiler trace's views, and workloads from traces and models, without a browser."""

import json

import pytest

from support.pages import answer, charts, open_page, texts
from support.profiler_traces import H100, Trace
from wavescope.errors import WavescopeError
from wavescope.jobs import control
from wavescope.jobs.execution import execute_here
from wavescope.resources import DATA
from wavescope.store.bundles import import_bundle
from wavescope.tuning.run.face import ImportOptions, trace_again, trace_request
from wavescope.tuning.run.trace_runs import import_trace
from wavescope.tuning.workloads import layers
from wavescope.tuning.workloads.meta_model import model_layers
from wavescope_app.reports.html import render_report

VIEWS = ("Savings", "Advice", "Time", "Wall time", "GEMMs")


def imported(store, path):
    return execute_here(store, trace_request([path], ImportOptions(), None, None), import_trace)


def sample(store, name):
    return import_bundle(store, DATA / "samples" / f"{name}.wavescope", "sample")


def test_the_sample_opens_on_the_kernels_with_most_to_save(store):
    run = sample(store, "a100-training-trace")
    page = open_page("landscape", run=run.id)
    top = page.dataframe[-2].value
    assert (len(top), top["operator"][0], top["blocks"][0]) == (8, "aten::sum", 2)
    assert top["idle_at_most_us"].is_monotonic_decreasing
    assert "upper bound" in texts(page)
    assert answer(page).startswith("Fuller waves could save at most 14.28 ms, or 5.0% of")
    assert "Holistic Trace Analysis" in texts(page)
    for view in VIEWS[1:]:
        assert open_page("landscape", run=run.id, view=view, by="launch").dataframe[-1].value.size


@pytest.mark.parametrize("name", ["a100-alexnet", "a100-triton", "mi250-toy", "cpu-only"])
def test_a_trace_that_lacks_something_shows_the_rest(store, shared, name):
    run = imported(store, shared / "gpu-traces" / f"{name}.json.gz")
    assert run.summary["notes"][0] in texts(open_page("landscape", run=run.id))
    assert charts(open_page("landscape", run=run.id, view="Time", by="shape"))
    assert "time by shape" in render_report(store, [run])


def test_gemms_are_drawn_only_on_a_landscape_of_their_own_gpu(store, tmp_path):
    sample(store, "h100-gemm")
    other = open_page("landscape", run=sample(store, "a100-training-trace").id, view="GEMMs")
    assert not charts(other)
    assert "h100-gemm: The trace was measured on NVIDIA A100" in texts(other)
    run = imported(
        store, Trace(H100).mm(512, 4096, 4096, 160).mm(1024, 1024, 512, 40).write(tmp_path / "t.json")
    )
    page = open_page("landscape", run=run.id, view="GEMMs")
    landscape, dots = charts(page)[0]["data"]
    assert landscape["type"] == "heatmap"
    assert "160.0 µs, measured" in dots["text"][0]
    assert page.dataframe[-1].value["measured_us"].tolist() == [160, 40]


def test_two_traces_are_compared_and_their_names_stay_text(store, tmp_path):
    old, new = (
        imported(store, Trace().call("<b>*op*", "k", us, None).write(tmp_path / "t.json")) for us in (50, 20)
    )
    figure = charts(open_page("compare", a=old.id, b=new.id))[0]
    assert figure["layout"]["yaxis"]["ticktext"] == ["&lt;b&gt;*op*"]
    assert "Waves are not known" in texts(open_page("landscape", run=new.id))
    timings = sample(store, "h100-gemm")
    assert "is not a profiler trace" in texts(open_page("compare", a=timings.id, b=new.id))


def test_a_trace_of_two_gpus_offers_each(store, tmp_path):
    with pytest.raises(WavescopeError, match="2 GPUs"):
        imported(store, Trace().call("a", "k", 5).call("b", "k", 7, device=1).write(tmp_path / "t.json"))
    [failed] = store.runs()
    [choice] = [
        box for box in open_page("landscape", run=failed.id).selectbox if box.label == "GPUs in this trace"
    ]
    assert choice.options == ["0", "1"]
    run = execute_here(store, trace_again(store, failed, "1"), import_trace)
    assert (run.summary["kernel_time_us"], run.command[-10:]) == (7, "--device 1")


def test_the_workload_view_takes_a_trace_or_a_model(store, tmp_path, monkeypatch):
    where = {"run": sample(store, "h100-gemm").id, "view": "Workload"}
    sample(store, "a100-training-trace")
    page = open_page("landscape", **where, preset="A profiler trace")
    assert "The trace was measured on NVIDIA A100" in texts(page)
    assert page.dataframe[-1].value["weight"].sum() == 1776
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "llama", "num_hidden_layers": 2}))
    where |= {"preset": "A Hugging Face model", "model": str(tmp_path), "tp": "2", "tokens": "512"}
    monkeypatch.setattr("wavescope_app.landscape.workload_sources.trusted", lambda: False)
    assert "is not a model's name" in texts(open_page("landscape", **where))
    monkeypatch.setattr("wavescope_app.landscape.workload_sources.trusted", lambda: True)
    # The command's test pays for the process that this normally starts.
    monkeypatch.setattr(layers, "read_layers", lambda config, tp, dtype: model_layers(config, tp))
    page = open_page("landscape", **where)
    assert page.dataframe[-2].value["shape"][0] == "m=512 n=6144 k=4096 layout=nt"
    assert "states no dtype, so float16 is assumed" in texts(page)
    assert charts(page)[1]["data"][-1]["name"] == "just under a step"


@pytest.mark.parametrize(("uploader", "button"), [("traces", "Read the trace"), ("timing_files", "Import")])
def test_an_upload_in_either_form_makes_a_run(store, uploader, button):
    page = open_page("landscape", form="Import timings" if button == "Import" else "Import a profiler trace")
    content = Trace().mm(64, 64, 64, 20).text().encode()
    page.file_uploader(key=uploader).set_value([("mine.json", content, "application/json")]).run()
    next(each for each in page.button if each.label == button).click().run()
    run = control.wait(store, store.run("mine.json").id, lambda progress: None)
    assert (run.summary["kernel_time_us"], run.command) == (20, "wavescope import mine.json")


def test_the_workload_view_reads_an_uploaded_trace(store):
    page = open_page(
        "landscape", run=sample(store, "h100-gemm").id, view="Workload", preset="A profiler trace"
    )
    content = Trace(H100).mm(512, 1024, 1024, 20).text().encode()
    page.file_uploader(key="workload_trace").set_value(("mine.json", content, "application/json")).run()
    assert page.dataframe[-1].value[["name", "measured_us"]].to_numpy().tolist() == [["mm 512×1024×1024", 20]]
