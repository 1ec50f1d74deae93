"""Profiles in the store: the timeline, exports, comparison and the command."""

import io
import random

import numpy as np
import pytest
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent
from vcd.reader import TokenKind, tokenize

from support.cli import wavescope, wavescope_json
from support.runs import ended_run, run_here
from support.traces import AREA, WORKERS, workers_folder, write_vcd
from wavescope.comparison import compare_results
from wavescope.cycles.profiler import profile_trace
from wavescope.cycles.rtl.options import TraceOptions
from wavescope.cycles.run import queries
from wavescope.cycles.run.requests import changed_request, trace_request
from wavescope.cycles.run.timeline import Window, area_in_use, timeline
from wavescope.cycles.tables import tabulate
from wavescope.cycles.tables.lanes import lanes_of
from wavescope.cycles.waveforms.vcd_header import read_header
from wavescope.errors import WavescopeError
from wavescope.exporting import export_run
from wavescope.store.store import Store


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """Forty runs of the eight-cycle design, stored in several batches."""
    folder = workers_folder(tmp_path_factory.mktemp("build"), repeats=40, utilization=AREA)
    store = Store(tmp_path_factory.mktemp("store") / "w.duckdb")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tabulate, "_BATCH_ROWS", 400)
        return store, run_here(store, trace_request(folder)), profile_trace(folder)


def exported(stored, tmp_path, format, **options):
    export_run(stored[0], stored[1], format, tmp_path / "out", options)
    return tmp_path / "out"


def test_the_summary(stored):
    summary = stored[1].summary
    assert stored[1].headline == "320 cycles, 62.5% lost to control"
    assert (summary["cycles"], summary["executions"], summary["classes"]["par"]) == (320, 40, 40)


@pytest.mark.parametrize("seed", range(6))
def test_any_window_has_few_shapes_and_the_true_cycles(stored, seed):
    store, run, profile = stored
    rng = random.Random(seed)
    start = rng.randrange(300)
    end = rng.choice([start + 1, start + 13, 320])
    shapes = timeline(store, run.id, Window(start, end, detail=True, max_shapes=120)).shapes
    assert len(shapes) <= 120
    for place, lane in enumerate(lanes_of(profile)):
        busy = [
            cycle for cycle in range(start, end) for frame in lane.frames if frame.active.bits() >> cycle & 1
        ]
        drawn = [
            (max(a, start), min(b, end), share)
            for a, b, share in shapes.query(f"lane == {place}")[
                ["start_cycle", "end_cycle", "busy"]
            ].to_numpy()
        ]
        assert [(b - a) * share for a, b, share in drawn] == pytest.approx(
            [sum(a <= c < b for c in busy) for a, b, _ in drawn]
        )
        assert sum((b - a) * share for a, b, share in drawn) == pytest.approx(len(busy))


def test_the_filter_and_pages_choose_lanes(stored):
    store, run, _ = stored
    assert set(timeline(store, run.id, Window(0, 8, search=" INC")).shapes["label"]) == {"inc"}
    assert timeline(store, run.id, Window(0, 8, search="'%")).lanes.empty
    every, last = (timeline(store, run.id, Window(0, 8, page=99, max_lanes=size)) for size in (40, 4))
    assert last.lanes["lane"].iloc[-1] == every.lanes["lane"].iloc[-1]
    assert last.pages == -(-len(every.lanes) // 4)


def test_the_inspector_has_one_cycles_tree_and_writes(stored):
    frames = queries.frames_at(stored[0], stored[1].id, 8 + 3)
    assert frames["label"].tolist() == [
        *(
            "main",
            "tdcc ~ L20:seq (ctrl)",
            "par0 ~ L22:par (ctrl)",
            "invoke_w0",
            "w [worker]",
            "tdcc ~ L9:seq (ctrl)",
        ),
        *("state-machine update", "pd0:1", "fsm:1"),
    ]
    assert queries.timing(stored[0], stored[1].id).starts(np.array([0, 7, 8])).tolist() == [70, 210, 250]


def test_area_in_use_is_that_of_the_active_cells(stored):
    amounts = area_in_use(stored[0], stored[1].id, "FFs", Window(0, 8))["amount"]
    assert amounts.tolist() == [33 + 2, 2, 17 + 9 + 3, 3, 9 + 3, 3, 3, 2]


def test_folded_and_csv_exports(stored, tmp_path):
    assert exported(stored, tmp_path, "folded").read_text() == stored[2].folded()
    assert exported(stored, tmp_path, "folded-scaled").read_text() == stored[2].folded(scaled=True)
    assert "main.w,worker,inc,80,80,1,1,1.0,True" in exported(stored, tmp_path, "csv").read_text()
    assert "wait_cycles" in exported(stored, tmp_path, "csv", table="arms").read_text()
    with pytest.raises(WavescopeError, match="no view 'py'"):
        exported(stored, tmp_path, "folded", view="py")


def test_perfettos_own_classes_read_every_slice(stored, tmp_path):
    data = exported(stored, tmp_path, "perfetto").read_bytes()
    trace = Trace.FromString(data)
    trace.DiscardUnknownFields()
    assert trace.ByteSize() == len(data)
    tracks = {
        p.track_descriptor.uuid: p.track_descriptor for p in trace.packet if p.HasField("track_descriptor")
    }
    slices, begun = [], {}
    for packet in (packet for packet in trace.packet if packet.HasField("track_event")):
        event, track = packet.track_event, tracks[packet.track_event.track_uuid]
        if event.type == TrackEvent.TYPE_SLICE_BEGIN:
            assert begun.setdefault(track.uuid, packet) is packet
        else:
            begin = begun.pop(track.uuid)
            slices.append(
                (
                    tracks[track.parent_uuid].name,
                    track.name,
                    begin.track_event.name,
                    begin.timestamp,
                    packet.timestamp,
                )
            )
    assert sorted(slices) == sorted(
        (lane.section, lane.label, frame.label, *span)
        for lane in lanes_of(stored[2])
        for frame in lane.frames
        for span in frame.active.edges.reshape(-1, 2).tolist()
    )


def test_the_vcd_export_is_on_the_traces_own_time_axis(stored, tmp_path):
    path = exported(stored, tmp_path, "vcd")
    header, changes, time = read_header(path), {}, 0
    names = {code.decode(): variable.path for code, variable in header.nets.items()}
    for token in tokenize(io.BytesIO(path.read_bytes())):
        time = token.data if token.kind is TokenKind.CHANGE_TIME else time
        if token.kind is TokenKind.CHANGE_SCALAR and time:
            changes.setdefault(names[token.data.id_code], []).append(time)
    assert header.timescale == "1ns"
    assert changes["main.w.inc"][:4] == [110, 130, 150, 170]
    assert changes["main.is_active"][:4] == [70, 230, 250, 410]


def test_cycles_won_and_lost_add_up_and_ignore_moved_lines(store, tmp_path):
    slower = {name: text[:1] * 3 + text for name, text in WORKERS.items()}
    moved = {"main": [{"pos_num": 8, "linenum": 99, "ctrl_node": "seq"}]}
    old = run_here(store, trace_request(workers_folder(tmp_path / "old")))
    new = run_here(store, trace_request(workers_folder(tmp_path / "new", slower, ctrl_pos=moved)))
    comparison = compare_results(store, old, new)
    assert comparison.tables["Cycles won and lost"].to_numpy().tolist() == [
        ["main;init;x (primitive)", 1, 4, 3]
    ]
    assert [(m.name, m.baseline, m.candidate) for m in comparison.regressions(0.1)] == [("cycles", 8, 11)]
    assert compare_results(store, old, ended_run(store, "cycles")).metrics == []


def test_a_run_that_was_cut_cannot_pass_a_gate(store, tmp_path):
    cut = {name: text[:5] for name, text in WORKERS.items()}
    runs = [
        run_here(store, trace_request(workers_folder(tmp_path / str(n), s)))
        for n, s in enumerate((WORKERS, cut))
    ]
    assert "unfinished" in runs[1].headline
    assert not any(metric.gates for metric in compare_results(store, *runs).metrics)


def test_the_same_trace_on_another_clock(store, tmp_path):
    trace = write_vcd(tmp_path / "t.vcd", {"top.half": [1, 0] * 4, "top.n:4": list(range(8))})
    run = run_here(store, trace_request(trace, options=TraceOptions("clk")))
    trace.unlink()
    again = run_here(store, changed_request(store, run, TraceOptions("half")))
    assert (run.summary["cycles"], again.summary["cycles"], again.parent_id) == (8, 4, run.id)
    assert again.command.endswith("t.vcd --clock half")
    for format in ("vcd", "perfetto", "csv", "html"):
        export_run(store, again, format, tmp_path / format, {})
        assert (tmp_path / format).stat().st_size


def test_the_command(tmp_path):
    folder = workers_folder(tmp_path / "build")
    assert wavescope_json("profile", folder)["cycles"] == 8
    assert (
        "invoke_w0" in wavescope("profile", folder / "instrumented.vcd", "--with", folder / "fsm.json").stdout
    )
    assert "does not exist" in wavescope("profile", tmp_path / "none.vcd", status=1).stderr
    assert ".futil" in wavescope("profile", folder, "--data", "a.data", status=2).stderr


def test_a_perfetto_trace_without_detail_has_only_the_other_lanes(stored, tmp_path):
    trace = Trace.FromString(exported(stored, tmp_path, "perfetto", detail="no").read_bytes())
    tracks = [packet.track_descriptor for packet in trace.packet if packet.track_descriptor.parent_uuid]
    lanes = lanes_of(stored[2])
    assert [track.name for track in tracks] == [lane.label for lane in lanes if not lane.detail]
    assert len(tracks) < len(lanes)
