"""The page, the JSON and the comparison of a trace that is not Calyx's."""

import pytest

from support.pages import charts, open_page, texts
from support.runs import run_here
from support.traces import DATA, levels, write_vcd
from wavescope.comparison import compare_results
from wavescope.cycles.rtl.options import TraceOptions
from wavescope.cycles.run.requests import trace_request
from wavescope.cycles.waveforms.vcd_header import read_header
from wavescope.exporting import export_run
from wavescope.jobs import control
from wavescope.resources import DATA as SHIPPED
from wavescope.store.bundles import import_bundle
from wavescope_app.common.sections import comparison_report, run_report


@pytest.fixture
def store(store):
    with store.write() as db:
        db.execute("UPDATE meta SET samples_loaded = true")
    return store


def graphs(app):
    return [each.proto.spec for each in app.get("graphviz_chart")]


def test_the_sample_opens_on_its_answer_and_every_view_renders(store):
    run = import_bundle(store, SHIPPED / "samples/dma.wavescope")
    app = open_page("cycles", run=run.id)
    assert "The main bottleneck is TOP.engine.cipher" in texts(app)
    assert "then TOP.engine.port from cycle" in texts(app)
    assert graphs(app)[0].count("->") == 9
    app = open_page("cycles", run=run.id, view="Buses")
    titles = {chart["layout"]["xaxis"]["title"]["text"] for chart in charts(app)}
    assert titles == {"time (cycles)", "latency (cycles)", "burst length (transfers)", "occupancy (items)"}
    assert "REKEY" in graphs(open_page("cycles", run=run.id, view="State machines"))[0]
    opening = run_report(store, run)[0]
    assert f"{opening.answer} {opening.content}" == run.summary["answer"]


def test_the_inspector_shows_values(store, tmp_path):
    signals = {"top.a": levels("1.x."), "top.word:8": [7, 200, 0, 0], "top.wide:80": [0, 1 << 79, 0, 0]}
    run = run_here(store, trace_request(write_vcd(tmp_path / "t.vcd", signals)))
    [values] = [
        each.value for each in open_page("cycles", run=run.id, cycle="2").dataframe if "signal" in each.value
    ]
    assert dict(zip(values["signal"], values["value"], strict=True)) == {
        "top.clk": "0", "top.a": "0", "top.word": "0xc8 (200)", "top.wide": hex(1 << 79),
    }  # fmt: skip


def test_the_form_declares_a_bus(store, tmp_path):
    trace = write_vcd(tmp_path / "t.vcd", {"top.offer": levels("111."), "top.room": levels(".11.")})
    run = run_here(store, trace_request(trace))
    assert "Declare one with “Declare a bus”" in texts(open_page("cycles", run=run.id))
    app = open_page("cycles", run=run.id, view="Clock and buses")
    app.text_input(f"role_valid_{run.id}").set_value("offer")
    app.text_input(f"role_ready_{run.id}").set_value("room")
    next(each for each in app.button if each.label == "Profile again").click().run()
    again = control.wait(store, store.runs()[0].id)
    assert again.command.endswith("--bus valid/ready:valid=offer,ready=room")
    assert [(bus["transfers"], bus["stall_cycles"]) for bus in again.summary["buses"]] == [(2, 1)]


def test_the_json_and_a_comparison_have_throughput_and_latency(store):
    whole, part = (
        run_here(store, trace_request(DATA / "cocotb.fst", options=TraceOptions(end=end)))
        for end in ("", "1us")
    )
    buses = {bus["name"]: bus for bus in whole.summary["buses"]}
    assert whole.summary["bottleneck"] is None
    assert buses["top.axi"].items() >= {"protocol": "AXI4", "clock": "top.clk", "transfers": 219}.items()
    assert (
        buses["top.axi"]["read_latency"].items() >= {"count": 30, "min": 8, "median": 22.5, "max": 45}.items()
    )
    assert "write_latency" in buses["top.apb"].keys() - buses["top.axis"].keys()
    table = compare_results(store, whole, part).tables["Throughput and latency"].set_index(["bus", "measure"])
    assert table.loc[("top.axi", "throughput"), "baseline"] == round(219 / 301, 3)
    assert table.loc[("top.axi", "longest read latency"), "change_percent"] < 0
    assert "Changes in throughput and latency" in [
        each.title for each in comparison_report(store, whole, part)
    ]


@pytest.mark.parametrize(("given", "written"), [("2.5 ns", "2500ps"), ("10ps", "10ps"), ("244 ns", "244ns")])
def test_an_exported_vcd_keeps_the_timescale(store, tmp_path, given, written):
    trace = write_vcd(tmp_path / "t.vcd", {"top.a": levels(".1..")})
    trace.write_text(trace.read_text().replace("1ns", given))
    export_run(store, run_here(store, trace_request(trace)), "vcd", tmp_path / "out.vcd", {})
    assert read_header(tmp_path / "out.vcd").timescale == written
    assert "#30\n1" in (tmp_path / "out.vcd").read_text()
