import gzip
import json
import shutil

import pytest

from support.traces import AREA, DATA, workers_folder
from wavescope.cycles.errors import TraceError
from wavescope.cycles.profiler import profile_trace
from wavescope.cycles.run.requests import trace_request, upload_request
from wavescope.cycles.tables import statistics

REPORT = """1. Utilization by Hierarchy
+------------+--------+------------+-----+
|  Instance  | Module | Total LUTs | FFs |
+------------+--------+------------+-----+
| main       |  (top) |   9(0.02%) | 103 |
|   (main)   |  (top) |          1 |   0 |
|   w        | worker |          4 |  11 |
|     r      |    reg |          2 |   9 |
|   x        |    reg |          2 |  33 |
+------------+--------+------------+-----+
"""


def test_every_wrapping_gives_the_same_stacks(tmp_path):
    folder = workers_folder(tmp_path / "outer" / "build")
    expected, trace = profile_trace(folder).folded(), folder / "instrumented.vcd"
    (folder / "result.json").write_text("not read")
    zipped = shutil.make_archive(tmp_path / "run", "zip", tmp_path / "outer")
    packed = tmp_path / "no-suffix"
    packed.write_bytes(gzip.compress(trace.read_bytes()))
    sidecars = [path for path in folder.glob("*.json") if path.name != "result.json"]
    assert profile_trace(zipped).folded() == expected
    assert profile_trace(tmp_path / "outer").folded() == expected
    assert profile_trace(packed, extras=sidecars).folded() == expected
    (folder / "fsm.json").write_text((folder / "fsm.json").read_text(), "utf-8-sig")
    (folder / "fsm.json").rename(folder / "FSM.JSON")
    assert profile_trace(folder).folded() == expected


def test_a_gzipped_fst_opens_and_a_cut_one_says_why_not(tmp_path):
    data = (DATA / "collatz-icarus.fst").read_bytes()
    (tmp_path / "t.fst.gz").write_bytes(gzip.compress(data))
    (tmp_path / "cut.fst").write_bytes(data[: len(data) // 2])
    assert profile_trace(tmp_path / "t.fst.gz").cycles == 106
    with pytest.raises(TraceError, match="damaged or unfinished"):
        profile_trace(tmp_path / "cut.fst")


def test_a_cut_gzip_is_profiled_up_to_the_cut(tmp_path):
    (tmp_path / "t.vcd.gz").write_bytes((DATA / "collatz-icarus.vcd.gz").read_bytes()[:-1500])
    profile = profile_trace(tmp_path / "t.vcd.gz")
    assert 0 < profile.cycles < 106
    assert "is cut off" in profile.notes[0]


def test_a_folder_needs_exactly_one_trace(tmp_path):
    with pytest.raises(TraceError, match="holds no trace"):
        trace_request(tmp_path)
    workers_folder(tmp_path / "a"), workers_folder(tmp_path / "b")
    with pytest.raises(TraceError, match=r"holds 2 traces \(a/instrumented.vcd, b/"):
        trace_request(tmp_path)
    with pytest.raises(TraceError, match="does not exist"):
        trace_request(tmp_path / "c")


def test_a_whole_folder_of_uploads_keeps_only_what_is_read(tmp_path):
    folder = workers_folder(tmp_path, utilization=AREA, result={})
    (folder / "sim.log").write_text("Simulated 8 cycles")
    request = upload_request(sorted(folder.iterdir()))
    assert list(request.inputs) == [
        "instrumented.vcd",
        "ctrl-pos.json",
        "fsm.json",
        "path-descriptors.json",
        "utilization.json",
    ]
    assert str(tmp_path) not in " ".join(request.command)
    with pytest.raises(TraceError, match="None of the uploads is a trace"):
        upload_request([folder / "fsm.json"])
    with pytest.raises(TraceError, match="2 of the uploads are traces"):
        upload_request([folder / "instrumented.vcd", DATA / "collatz-icarus.fst"])


@pytest.mark.parametrize(
    ("text", "message"), [("{", "Expecting"), (json.dumps([{"Fsm": {"pos": []}}]), "it lacks 'group'")]
)
def test_a_bad_sidecar_is_named(tmp_path, text, message):
    (workers_folder(tmp_path) / "fsm.json").write_text(text)
    with pytest.raises(TraceError, match=f"fsm.json cannot be read as Petal's side-car: {message}"):
        profile_trace(tmp_path)


def test_vivados_own_report_is_read(tmp_path):
    (workers_folder(tmp_path) / "util.rpt").write_text(REPORT)
    area = {
        (row["cell"], row["resource"]): row["amount"] for row in statistics.area_rows(profile_trace(tmp_path))
    }
    assert (area["main", "Total LUTs"], area["main.w.r", "FFs"], area["main.x", "FFs"]) == (9, 9, 33)
