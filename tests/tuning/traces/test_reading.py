"""The stream of events, against `json.load`, on files as people really have them."""

import gzip
import json
import random
import tracemalloc

import pyarrow as pa
import pytest

from support.profiler_traces import Trace
from wavescope.errors import LimitError, WavescopeError
from wavescope.tuning.errors import TuningError
from wavescope.tuning.traces import events, files, recording
from wavescope.tuning.traces.events import EventStream
from wavescope.tuning.traces.profile import read_profile


def some_trace(calls=20):
    trace = Trace(distributedInfo={"rank": 2})
    for number in range(calls):
        trace.mm(256 * (1 + number % 3), 512, 64, 10 + number)
    return trace


def streamed(data, size):
    stream = EventStream((data[at : at + size] for at in range(0, len(data), size)), "t.json")
    return [(event.name, event.ts) for batch in stream for event in batch], stream


@pytest.mark.parametrize("seed", range(20))
def test_any_chunking_gives_what_json_load_gives(seed):
    rng, trace = random.Random(seed), some_trace(8)
    for event in rng.sample(trace.events, 10):
        event["name"] = rng.choice(['a"},{"ph":"X', "]}", "é\\", "}, {", '"traceEvents":['])
        event["args"]["nested"] = [{"ph": 1}, {"ph": [{"a": 2}, {"b": 3}]}]
    document = trace.facts | {"traceEvents": trace.events, "after": [{"ph": "X"}, {"ph": "X"}]}
    document = dict(rng.sample(list(document.items()), len(document)))
    data = json.dumps(document, indent=rng.choice([None, 1]), ensure_ascii=False).encode()
    found, stream = streamed(data, rng.choice([7, 200, 1500, 10**6]))
    assert found == [(event["name"], event["ts"]) for event in trace.events]
    assert (stream.facts, stream.whole, stream.damaged) == (document | {"traceEvents": []}, True, 0)


def test_a_cut_at_any_byte_keeps_every_whole_event_before_it():
    trace = some_trace(2)
    data = trace.text().encode()
    ends = [data.index(text) + len(text) for text in (json.dumps(event).encode() for event in trace.events)]
    for cut in range(data.index(b'[{"ph"') + 1, ends[-1] + 1):
        found, stream = streamed(data[:cut], 300)
        assert (len(found), stream.whole) == (sum(end <= cut for end in ends), False)
        assert stream.facts["distributedInfo"] == {"rank": 2}


SAVED = {
    "gzip": gzip.compress,
    "gzip in two members": lambda data: gzip.compress(data[:999]) + gzip.compress(data[999:]),
    "zstd": lambda data: pa.compress(data, "zstd", asbytes=True),
    "byte-order mark": lambda data: b"\xef\xbb\xbf" + data,
    "PowerShell": lambda data: data.decode().encode("utf-16"),
    "CRLF": lambda data: json.dumps(json.loads(data), indent=2).replace("\n", "\r\n").encode(),
    "sorted keys": lambda data: json.dumps(json.loads(data), sort_keys=True).encode(),
    "trailing comma": lambda data: data[:-2] + b",]}",
}


@pytest.mark.parametrize("how", SAVED)
def test_however_it_was_saved_the_result_is_the_same(how, tmp_path):
    clean = some_trace().write(tmp_path / "clean.json")
    (saved := tmp_path / "saved.bin").write_bytes(SAVED[how](clean.read_bytes()))
    assert files.is_trace(saved)
    assert read_profile(saved).totals == read_profile(clean).totals


@pytest.mark.parametrize("pack", [bytes, SAVED["gzip"], SAVED["zstd"]])
def test_a_cut_off_file_is_read_up_to_the_cut_with_a_note(pack, tmp_path):
    data = pack(some_trace(2000).text().encode())
    (path := tmp_path / "cut.json").write_bytes(data[: len(data) // 2])
    totals = read_profile(path).totals
    assert 600 < totals.kernels < 1100
    assert (totals.cut_off, totals.sm_count) == (True, 108)
    assert "cut.json is cut off. It was read up to the cut" in totals.notes[0]


def test_a_damaged_event_is_counted_and_its_neighbours_are_kept(tmp_path):
    trace = some_trace()
    for place, name in ((5, "QUOTE"), (20, "BYTE")):
        trace.events[place]["name"] = name
    trace.events[32]["dur"] = "soon"
    data = trace.text().encode().replace(b"QUOTE", b'a"b').replace(b"BYTE", b"\xff\t")
    (path := tmp_path / "t.json").write_bytes(data)
    totals = read_profile(path).totals
    assert (totals.kernels, totals.notes[0]) == (18, "Damaged events, which were left out: 2.")


def test_a_bare_list_of_events_is_a_trace(tmp_path):
    (path := tmp_path / "t.json").write_text(json.dumps(some_trace().events))
    assert files.is_trace(path)
    assert read_profile(path).totals.kernels == 20


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b'{"deviceProperties": [', "has no list of traceEvents"),
        (b'{"traceEvents": [{"ph": "X", "cat": "v8", "name": "paint"}]}', "holds no operator or kernel"),
        (b"\x1f\x8b" + bytes(40), "not a valid gzip file"),
        (b"\x28\xb5\x2f\xfd" + b"\xff" * 40, "not a valid zstd file"),
    ],
)
def test_what_is_no_profile_is_refused(data, message, tmp_path):
    (path := tmp_path / "t.json").write_bytes(data)
    with pytest.raises(TuningError, match=message):
        read_profile(path)


@pytest.mark.parametrize(
    ("module", "limit"),
    [(events, "MAX_HELD_BYTES"), (files, "MAX_UNPACKED_BYTES"), (recording, "MAX_LABELS")],
)
def test_limits(module, limit, monkeypatch, tmp_path):
    monkeypatch.setattr(module, limit, 2)
    with pytest.raises(LimitError, match="limit of"):
        read_profile(some_trace().write(tmp_path / "t.json"))


def test_memory_is_well_under_the_files_size(shared, tmp_path):
    data = gzip.decompress((shared / "gpu-traces" / "a100-training.json.gz").read_bytes())
    (path := tmp_path / "t.json").write_bytes(data)
    tracemalloc.start()
    try:
        read_profile(path)
        assert tracemalloc.get_traced_memory()[1] < len(data) / 2
    finally:
        tracemalloc.stop()


def test_odd_values_anywhere_give_a_profile_or_a_message(tmp_path):
    odd = [
        None,
        -1,
        0,
        1e300,
        2**70,
        "",
        "x",
        [],
        [[]],
        [0, 0, 0],
        [[-1, 2], [2, "a"]],
        {},
        True,
        [2**31] * 3,
    ]
    rng, read = random.Random(0), 0
    for _ in range(80):
        trace = Trace(distributedInfo={"rank": 0}).mm(300, 30, 64, 20).mm(300, 30, 64, 30).step(0)
        trace.events[2]["args"] |= {"blocks per SM": 0.02, "est. achieved occupancy %": 1}
        holders = [trace.facts, trace.facts["deviceProperties"][0], *trace.events]
        for holder in rng.sample(holders + [event["args"] for event in trace.events[:-1]], 3):
            holder[rng.choice(list(holder))] = rng.choice(odd)
        try:
            read += bool(read_profile(trace.write(tmp_path / "t.json")).totals.headline)
        except WavescopeError:
            continue
    assert read > 50
