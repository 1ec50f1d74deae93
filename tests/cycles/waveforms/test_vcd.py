import gzip
import random
import struct

import pytest

from support.traces import DATA, weights, workers_folder
from wavescope.cycles import errors
from wavescope.cycles.errors import TraceError
from wavescope.cycles.petal.sidecars import Sidecars
from wavescope.cycles.profiler import profile_trace, profile_waveform
from wavescope.cycles.waveforms import vcd, wellen
from wavescope.cycles.waveforms.sampling import Recorder, Sampler
from wavescope.cycles.waveforms.vcd import VcdFile
from wavescope.errors import LimitError

HEAD = "$var wire 1 ! clk $end\n$var wire 2 a v $end\n$enddefinitions $end\n"
CODES = ["#", "$", "0", "1", "b", "x", "0#", "1#", "b0", "#1", "abc", "bc", "1bc", "a1234bc"]


def random_vcd(rng):
    """Id codes that look like values, time stamps and each other's endings. Also each net's samples."""
    widths = {code: rng.choice([1, 1, 3, 32, 57, 63]) for code in CODES}
    lines = [
        "$var wire 1 ! clk $end",
        *(f"$var wire {w} {c} n{i} $end" for i, (c, w) in enumerate(widths.items())),
    ]
    lines += ["$enddefinitions $end", *rng.choice([[], ["#0"]]), "$dumpvars", "0!", "$end"]
    held, samples, time = dict.fromkeys(CODES, -1), [], 0
    for step in range(60):
        time += rng.choice([1, 7, 10**9])
        samples += [list(held.values())] if step % 2 == 0 else []
        changes = [f"{1 - step % 2}!"]
        for code in rng.choices(CODES, k=rng.randrange(6)):
            held[code] = rng.choice([-1, 0, 1, rng.getrandbits(widths[code])])
            digits = rng.choice("xZu") if held[code] < 0 else f"{held[code]:b}"
            changes.append(f"{digits}{code}" if widths[code] == 1 else f"b{digits.replace('u', 'x')} {code}")
        changes.insert(rng.randrange(len(changes)), changes.pop(0))
        lines += [f"#{time}", *changes]
    return "\n".join(lines) + "\n", samples


def refuse(*_):
    raise wellen.RefusedError


@pytest.mark.parametrize("reader", ["lines", "pywellen", "pyvcd"])
@pytest.mark.parametrize("seed", range(10))
def test_each_reader_gives_the_values_that_were_written(tmp_path, monkeypatch, seed, reader):
    rng = random.Random(seed)
    text, samples = random_vcd(rng)
    (tmp_path / "t.vcd").write_text(text)
    monkeypatch.setattr(vcd, "SLICE_BYTES", rng.choice([16, 60, 10_000]))
    if reader == "pyvcd":
        monkeypatch.setattr(wellen, "read_slice", refuse)
    else:
        monkeypatch.setattr(VcdFile, "_parse" if reader == "lines" else "_tokenize", None)
    nets = rng.sample(range(1, len(CODES) + 1), 6)
    recorder = Recorder(nets)
    for changes in Sampler(VcdFile(tmp_path / "t.vcd", scan=reader == "lines"), 0, nets).changes():
        recorder.add(changes)
    for net, series in recorder.series().items():
        assert series.value_at(range(len(samples))).tolist() == [sample[net - 1] for sample in samples]


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\ufeff" + text,
        lambda text: "Dump of the nightly run\n\n" + text,
        lambda text: text.replace("\n", "\n\n"),
        lambda text: text.replace("\n", "\n\t "),
        lambda text: text.replace("\n", " ").replace(" #", "\n#"),
        lambda text: text.replace("\n", " "),
        lambda text: text.rstrip("\n"),
        lambda text: text + "\0" * 50,
        lambda text: text.replace("#90\n", "$comment\n#5\n1$ é\n$end\n#90\n"),
        lambda text: text.replace("#90\n", "#90\n#90\n"),
        lambda text: text.replace("_out $end", "_out [0:0] $end").replace(" go $end", " go [0] $end"),
        lambda text: text.replace(
            "$scope module toplevel", "$scope module TOP $end $scope module $end $scope module tb"
        ),
    ],
)
def test_a_trace_saved_another_way_gives_the_same_profile(tmp_path, resave):
    trace = workers_folder(tmp_path) / "instrumented.vcd"
    clean = profile_trace(tmp_path)
    trace.write_bytes(resave(trace.read_text()).encode())
    again = profile_trace(tmp_path)
    assert (again.folded(), again.notes) == (clean.folded(), [])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("m,n,k\n1,2,3\n", "not a VCD, FST or GHW"),
        ("$date today $end\n$enddefinitions $end\n", "declares no signals"),
        ("$date today $end\n$var wire 1 ! cl", "ends inside its declarations"),
        ("$date today $end\n$var wire one ! clk $end\n", "line 2: a .var needs"),
        ("$var port 1 <0 clk $end\n", "extended VCD"),
        (HEAD, "gives none a value"),
        (HEAD + "#10\n0!\n#20\n1!\n#5\n0!\n", "line 8: time goes back from 20 to 5"),
        (HEAD + "#10\n0!\n?what\n#20\n1!\n", "line 6: not a value change"),
        (HEAD + "#10\n0!\n1\n#20\n1!\n", "line 6: not a value change"),
        (HEAD + "#10\n0!\n1! 0é\n#20\n1!\n", "line 6: not a value change .the byte 0xc3"),
        (HEAD + f"#{10**25}\n0!\n", "does not fit in 63 bits"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, text, message):
    (tmp_path / "t.vcd").write_text(text)
    with pytest.raises(TraceError, match=message):
        profile_trace(tmp_path / "t.vcd")


@pytest.mark.parametrize(
    ("limit", "what"),
    [
        ("MAX_CYCLES", "cycles"),
        ("MAX_VARIABLES", "signals"),
        ("MAX_NESTING", "nested scopes"),
        ("MAX_WIDTH_BITS", "bits"),
    ],
)
def test_a_trace_past_a_limit_is_refused(tmp_path, monkeypatch, limit, what):
    monkeypatch.setattr(errors, limit, 1)
    with pytest.raises(LimitError, match=f"limit of 1 {what}"):
        profile_trace(workers_folder(tmp_path))


@pytest.mark.parametrize("width", [2, 56, 64, 113, 1024])
def test_the_scan_gives_wide_values_the_codes_that_the_libraries_give(tmp_path, width):
    """There are enough changes for NumPy to work in place on its temporary arrays."""
    rng = random.Random(width)
    digits = [f"{rng.getrandbits(rng.randint(1, width)):b}" for _ in range(40_000 if width == 2 else 300)]
    digits += ["x" + "0" * (width - 1), "1" * (width - 1) + "z", "h" * (width - 1) + "L"]
    body = "".join(f"#{time}\nb{each} a\n" for time, each in enumerate(digits))
    (tmp_path / "t.vcd").write_text(HEAD.replace("wire 2", f"wire {width}") + body)
    waveform = VcdFile(tmp_path / "t.vcd")
    waveform._parse = None
    [block] = waveform.blocks([1])
    assert block.value.tolist() == [waveform.codes.encode(each, "bits") for each in digits]


@pytest.mark.parametrize("odd", ["$var ? odd $end", "$var  8 ? odd $end", "$var reg ? odd [7:0] $end"])
def test_a_declaration_with_no_type_or_width_is_skipped_with_a_note(tmp_path, odd):
    (tmp_path / "t.vcd").write_text(f"{odd}\n{HEAD}#0\n0!\nb10 ?\n#1\n1!\nb1 a\n#2\n0!\n#3\n1!\n")
    profile = profile_trace(tmp_path / "t.vcd")
    assert weights(profile.folded()) == {"(trace);v": 1}
    assert profile.notes == ["Skipped, as declared with no type or width: odd."]


def test_names_in_any_script_survive(tmp_path):
    (tmp_path / "t.vcd").write_text(
        HEAD.replace(" v ", " 波;形 ") + "#0\n0!\n#1\n1!\nb1 a\n#2\n0!\n#3\n1!\n", "utf-8"
    )
    assert weights(profile_trace(tmp_path / "t.vcd").folded()) == {"(trace);波:形": 1}


@pytest.mark.parametrize("scan", [True, False])
@pytest.mark.parametrize("stray", ["1~", "0!1!", "b10 aa", "b1 $comment"])
def test_a_change_to_an_undeclared_code_is_skipped_with_a_note(tmp_path, scan, stray):
    (tmp_path / "t.vcd").write_text(f"{HEAD}#0\n0!\n#1\n1!\n{stray}\nb1 a\n#2\n0!\n{stray}\n#3\n1!\n")
    profile = profile_waveform(VcdFile(tmp_path / "t.vcd", scan=scan), Sidecars())
    assert weights(profile.folded()) == {"(trace);v": 1}
    [note] = profile.notes
    assert note.startswith("t.vcd, line 8: no $var declares this id code")


def test_short_values_of_a_very_wide_signal_are_not_padded(tmp_path, monkeypatch):
    """pywellen would need 128 KiB for each."""
    body = "".join(f"#{time}\n{time % 2}!\nb{time:b} a\n" for time in range(2000))
    (tmp_path / "t.vcd").write_text(HEAD.replace("wire 2", "wire 1048576") + body)
    monkeypatch.setattr(wellen, "read_slice", None)
    assert weights(profile_trace(tmp_path / "t.vcd").folded()) == {"(trace);v": 999}


@pytest.mark.parametrize("place", [6874, 6882, 6907, 6915, 7020, 7028])
def test_an_fst_that_claims_terabytes_is_refused_before_pywellen_allocates_them(tmp_path, place):
    """The sizes of its time table, its geometry and its hierarchy, packed and unpacked."""
    fst = bytearray((DATA / "collatz-icarus.fst").read_bytes())
    fst[place : place + 8] = (1 << 44).to_bytes(8)
    (tmp_path / "t.fst").write_bytes(fst)
    with pytest.raises(TraceError, match=r"claims more than a file of its size can hold|runs past the end"):
        profile_trace(tmp_path / "t.fst")


def test_a_packed_fst_reads_like_a_plain_one(tmp_path):
    plain = DATA / "collatz-icarus.fst"
    packed = gzip.compress(plain.read_bytes())
    (tmp_path / "t.fst").write_bytes(
        struct.pack(">BQQ", 254, len(packed) + 16, plain.stat().st_size) + packed
    )
    assert profile_trace(tmp_path / "t.fst").folded() == profile_trace(plain).folded()
