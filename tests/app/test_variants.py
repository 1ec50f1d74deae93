import json

import pytest
import torch

import wavescope
from support.pages import charts, open_page, texts
from support.runs import HOSTILE, ended_run, running_run
from support.variants import mlp
from wavescope.resources import DATA
from wavescope.store.bundles import import_bundle
from wavescope.variants.run import face
from wavescope_app.common.sections import comparison_report, run_report
from wavescope_app.variants.figures.graph import dot

VIEWS = ["Front", "Winners", "Speed-up", "Search", "Progress"]


@pytest.fixture
def run(store):
    import_bundle(store, DATA / "samples" / "variants-decoder.wavescope")
    return store.run("latest")


def names(chart):
    return {trace.get("name") for trace in chart["data"]}


def test_an_empty_page_offers_a_form_with_its_command(store):
    app = open_page("variants")
    app.text_input[0].set_value("1 x 8, 2x64").run()
    assert "wavescope search encoder --shapes 1x8,2x64" in texts(app)
    app.checkbox(key="search_generate").check().run()
    assert "needs a Hugging Face model" in texts(app)
    app.selectbox(key="search_model").select("Hugging Face").run()
    app.number_input(key="search_error").set_value(0.02).run()
    assert "--shapes 1x8,2x64 --max-error 0.02 --generate" in texts(app)
    app.text_input(key="search_shapes").set_value("eight").run()
    assert "Cannot read the shape 'eight'" in texts(app)


def test_the_front_dims_beaten_variants_and_marks_the_original(run):
    [front] = charts(open_page("variants", y="weights"))
    assert {"beaten", "front", "kept", "original"} <= names(front)
    assert front["layout"]["yaxis"]["title"]["text"] == "weights (MB)"


def test_the_url_names_the_variant_whose_rules_and_graphs_are_shown(store, run):
    row = face.results(store, run.id).nodes.query("number == 1").iloc[0]
    app = open_page("variants", subgraph=str(row["subgraph"]), variant=row["variant"])
    assert list(app.dataframe[1].value["rule"]) == [move.split()[0] for move in row["rules"].split("; ")]
    assert len(app.get("graphviz_chart")) == 2


def test_the_other_views_show_winners_both_peers_and_the_tree(store, run):
    [winners] = charts(open_page("variants", view="Winners"))
    assert winners["data"][0]["x"] == face.results(store, run.id).shapes
    assert names(charts(open_page("variants", view="Speed-up"))[0]) == {"over eager", "over Inductor"}
    [progress], [tree] = (charts(open_page("variants", view=view)) for view in ("Progress", "Search"))
    assert len(progress["data"]) == run.summary["subgraphs"]
    assert "variant" in names(tree)


def test_a_bounded_search_opens_on_the_whole_models_front_and_its_tokens(store):
    run = import_bundle(store, DATA / "samples" / "variants-smollm2.wavescope")
    search, tokens = face.results(store, run.id), run.summary["generation"]["1x128"]
    app = open_page("variants")
    assert f"writes {tokens['wavescope']['tokens_per_s']:,.0f} tokens a second" in texts(app)
    assert f"against {tokens['eager']['first_token_ms']:,.0f}, for a batch of 1 and 128 prompt" in texts(app)
    front, layers = charts(app)
    assert {"eager PyTorch", "plan", "chosen"} <= names(front)
    assert layers["layout"]["yaxis"]["ticktext"] == search.shapes
    front, layers = charts(open_page("variants", plot="memory", point="0"))
    assert front["layout"]["xaxis"]["title"]["text"] == "memory for weights (MB)"
    assert names(layers) == {"fp32"}
    assert all(charts(open_page("variants", view=view)) for view in VIEWS)
    assert "Plans" in {section.title for section in run_report(store, run)}


def test_an_exact_search_opens_on_its_speed_up(run):
    assert f"runs {run.summary['speedup']['eager']:.2f}× as fast as eager" in texts(open_page("variants"))


def test_failed_and_running_runs_say_so(store):
    failed = ended_run(store, "variants", name=HOSTILE, error=HOSTILE)
    assert "stored no variants" in texts(open_page("variants"))
    assert run_report(store, failed)[-1].title == "Settings and environment"
    with running_run(store, "variants") as running:
        assert "This run is running" in texts(open_page("variants", run=running.id))


def test_a_run_cut_short_shows_what_it_had(store, run):
    with store.write() as db:
        db.execute("DELETE FROM variant_speeds")
        db.execute("DELETE FROM variant_nodes WHERE number > 0")
        db.execute("DELETE FROM variant_latencies WHERE number > 0")
        db.execute("UPDATE variant_latencies SET in_model_us = NULL, noise = NULL, chosen = false")
        db.update_run(run.id, status="interrupted", summary={})
    assert [len(charts(open_page("variants", view=view))) for view in VIEWS] == [1, 0, 0, 1, 1]


def test_a_search_at_one_shape_renders_and_compares(store, run):
    wavescope.optimize(mlp(), [(torch.randn(3, 32),)], budget_s=0.1, db=store.path)
    assert all(charts(open_page("variants", view=view)) for view in VIEWS)
    top = comparison_report(store, run, store.run("latest"))[0]
    assert "no shape in common" in f"{top.answer} {top.content}"


def test_reports_hold_fronts_and_speed_ups(store, run):
    assert {"Speed-up by shape", "Winners", "Progress"} <= {
        section.title for section in run_report(store, run)
    }
    assert any(section.title.startswith("Fronts of") for section in comparison_report(store, run, run))


def test_a_graphs_text_cannot_leave_its_label():
    source = dot(json.dumps([{"text": '"] 7 [URL="x', "inputs": []}]), "[]")
    assert r'label="\"] 7 [URL=\"x"' in source
