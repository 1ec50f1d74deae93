import re

import pandas as pd
import pytest

from support.pages import answer, charts, open_page, texts
from support.runs import HOSTILE, ended_run, run_here, running_run
from support.timings import CONFIGS, imported, plain_table, random_shapes, trials_of
from wavescope.jobs import control
from wavescope.store.runs import RunRequest
from wavescope.store.samples import load_samples
from wavescope.tuning.run import runs, stamps
from wavescope.tuning.shapes.mapping import ATTENTION, GEMM, GROUPED_GEMM, KernelMapping, key
from wavescope.tuning.trials import Setup
from wavescope_app.common.sections import comparison_report, run_report
from wavescope_app.landscape.answers import TITLES

LINE = [{"m": 256 * i, "n": 512, "k": 512} for i in range(1, 7)]
TABLE = plain_table(trials_of(random_shapes(24) + LINE))
VIEWS = ["Maps", "Configs", "Workload", "Slice", "Surface", "Accuracy", "Tables", "Timings", "Measure next"]


@pytest.fixture
def run(store, tmp_path):
    return imported(store, tmp_path, TABLE)


def kinds(app):
    return [chart["data"][0]["type"] for chart in charts(app)]


def each_view(run):
    app = open_page("landscape", run=run.id)
    keys = {title: view for view, title in TITLES.items()}
    for view in (keys.get(title, title) for title in app.segmented_control[0].options):
        app.query_params["view"] = view
        app.run()
        assert not app.exception, (view, app.exception[0].value)
        assert "Error" not in texts(app), view
        assert answer(app).endswith("."), view
        yield view, app


def test_every_view_draws(run):
    drawn = {view: kinds(app) for view, app in each_view(run)}
    assert list(drawn) == VIEWS
    assert (drawn["Maps"], drawn["Surface"]) == (["heatmap", "heatmap"], ["mesh3d"])
    assert drawn["Configs"] == ["heatmap", "scatter", "scatter"]


@pytest.mark.parametrize(
    "mapping", [GROUPED_GEMM, ATTENTION, KernelMapping("own", ("r",), "cdiv(r, block_m)", "1")]
)
def test_every_view_draws_other_kernels_with_hostile_names(store, tmp_path, mapping):
    shapes = {
        "grouped_gemm": random_shapes(10, experts=8, topk=2),
        "attention": [{"seq_q": shape["m"], "heads": 4} for shape in random_shapes(10)],
        "own": [{"r": 100 * i} for i in range(1, 11)],
    }[mapping.name]
    table = plain_table(trials_of(shapes, CONFIGS[::2], mapping)).assign(config_note=HOSTILE, dtype=HOSTILE)
    run = imported(store, tmp_path, table, HOSTILE, gpu=HOSTILE, keys="r" if mapping.name == "own" else None)
    for view, app in each_view(run):
        assert "<b>" not in str(charts(app)), view
        assert all("![i](" not in caption.value for caption in app.caption), view
    assert len(run_report(store, run)) > 3


def test_every_view_of_the_sample_runs_draws(store):
    samples = [run for run in load_samples(store) if run.kind == "tuning" and run.task != "trace"]
    assert samples
    for run in samples:
        assert [view for view, _ in each_view(run)][:7] == VIEWS[:7]


def test_a_compiled_run_lists_its_resources(store):
    def task(job):
        runs.begin(job, Setup(GEMM, "H100", 132, "predicted"))
        row = {"variant": "{}", "config": key(CONFIGS[0]), "registers": 96, "blocks_per_sm": 4}
        job.append(tuning_resources=pd.DataFrame([row]))
        return runs.finish(job)

    run = run_here(store, RunRequest("tuning", "occupancy", "compiled"), task)
    [(view, app)] = each_view(run)
    assert (view, run.headline) == ("Resources", "1 of 1 configs fit H100")
    assert app.dataframe[-1].value[["config", "registers"]].to_numpy().tolist() == [["16×32×32 w4 s2", 96]]


def test_timings_of_another_gpu_than_this_machines_are_marked(store, tmp_path, monkeypatch):
    run = imported(store, tmp_path, TABLE.head(1), gpu="H100")
    monkeypatch.setattr(stamps, "installed_gpus", lambda: ["Z9"])
    assert "and this machine has Z9" in texts(open_page("landscape", run=run.id))


def test_the_url_restores_the_plane_and_its_explained_pick(run):
    app = open_page("landscape", run=run.id, x="k", y="m", at_n="1280", pick_k="2048", pick_m="1024")
    layout = charts(app)[0]["layout"]
    assert (layout["xaxis"]["title"]["text"], layout["yaxis"]["title"]["text"]) == (
        "k (elements)",
        "m (rows)",
    )
    assert answer(app).startswith("At m=1024 n=1280 k=2048, the best config on ")
    assert app.dataframe[-1].value.loc[0, ["tiles", "steps_a_tile", "waves"]].tolist() == [80, 64, 4]
    app.text_input(key="url_sizes").set_value("m=1 n=two").run()
    assert "n must be a whole number" in texts(app)
    assert app.text_input(key="url_sizes").value == "m=1 n=two"
    app.text_input(key="url_sizes").set_value("100000x64x64").run()
    assert "a guess of" in answer(app)
    assert charts(app)[0]["layout"]["yaxis"]["range"][1] >= 100_000


def test_a_config_has_one_colour_on_every_chart(run):
    colours = set()
    for view in ("Maps", "Configs", "Slice"):
        for chart in charts(open_page("landscape", run=run.id, view=view, configs=["1", "3", "7"])):
            named = [trace for trace in chart["data"] if "×" in trace.get("name", "")]
            colours |= {(t["name"], (t.get("line") or t["marker"])["color"]) for t in named}
    assert len(colours) == len(dict(colours)) == len({colour for _, colour in colours}) >= 3


def test_the_slice_opens_on_the_line_with_timed_points(run):
    [figure] = charts(open_page("landscape", run=run.id, view="Slice", whole="True"))
    assert figure["data"][1]["mode"] == "markers"
    assert sorted(figure["data"][1]["x"]) == [shape["m"] for shape in LINE]
    assert figure["layout"]["shapes"]


def test_a_pasted_workload_is_totalled_and_a_bad_one_explained(run):
    app = open_page("landscape", run=run.id, view="Workload", preset="My own list", current="16x32x32 w4 s2")
    app.text_area(key="url_list").set_value("m\tn\tk\tcolour\n2048\t2048\t2048\t3").run()
    assert float(re.search(r"([\d.]+)× as fast as 16×32×32 w4 s2", answer(app))[1]) > 1.5
    assert "Columns not used: colour." in texts(app)
    app.text_area(key="url_list").set_value("m,n\n1,2").run()
    assert "found no header with m, n, k" in texts(app)


def test_thin_and_failed_timings_render(store, tmp_path):
    one = imported(store, tmp_path, TABLE.head(1))
    assert [view for view, _ in each_view(one)] == ["Timings", "Measure next"]
    failed = imported(store, tmp_path, TABLE.head(3).assign(latency_us=None))
    assert "No config ran correctly on this shape" in texts(open_page("landscape", run=failed.id))
    assert comparison_report(store, one, failed)


def test_runs_without_rows_say_what_to_do(store):
    assert "New run starts another" in texts(open_page("landscape", run=ended_run(store, "tuning").id))
    with running_run(store, "tuning") as run:
        assert "no timings yet" in texts(open_page("landscape", run=run.id))


def test_a_plane_of_one_column_says_why_it_has_no_surface(store):
    run = next(run for run in load_samples(store) if run.name == "h100-gemm")
    app = open_page("landscape", run=run.id, view="Surface", to_m="1")
    assert not charts(app)
    assert "two sizes along each axis" in texts(app)


def test_an_upload_starts_the_import(store, run):
    app = open_page("landscape", run=run.id)
    app.toggle(key=f"new_run_{run.id}").set_value(True).run()
    app.query_params["form"] = "Tune a kernel here"
    assert "wavescope tune gemm --device auto --effort quick" in texts(app.run())
    app.query_params["form"] = "Import timings"
    app.run()
    app.file_uploader(key="timing_files").set_value(
        [("mine.csv", TABLE.to_csv(index=False).encode(), "text/csv")]
    ).run()
    next(button for button in app.button if button.label == "Import").click().run()
    started = control.wait(store, store.run("mine.csv").id, lambda progress: None)
    assert (started.summary["fitted"], started.command) == (True, "wavescope import mine.csv")


def test_two_devices_compare_as_maps_and_as_a_workload(store, tmp_path, run):
    other = imported(store, tmp_path, TABLE.assign(latency_us=TABLE["latency_us"] * 2), gpu="Z9")
    ratio, changed = charts(open_page("compare", a=run.id, b=other.id))
    [both] = charts(open_page("compare", a=run.id, b=other.id, view="Side by side"))
    assert ratio["data"][0]["zmax"] == pytest.approx(0.301, abs=0.01)
    assert changed["data"][0]["colorbar"]["ticktext"] == ["same", "changed"]
    assert both["layout"]["annotations"][1]["text"] == "Candidate: Z9"
    app = open_page("compare", a=run.id, b=other.id, view="Workload")
    [totals] = [table.value for table in app.dataframe if "picks_ms" in table.value]
    assert "The candidate is worse: with each run's picks" in texts(app)
    assert totals["picks_ms"][1] == pytest.approx(2 * totals["picks_ms"][0], rel=0.02)
