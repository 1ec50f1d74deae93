"""Names full of markup, quotes and other scripts stay text in reports, CSV and commands.

Pages are checked in `tests/app`, SQL in `tests/store`, and the picker in `tests/tuning/exporters`.
"""

import csv
import io
import os
import subprocess
import zipfile

import pytest
from bs4 import BeautifulSoup

from support.cli import wavescope_json
from support.runs import HOSTILE, run_here
from support.timings import CONFIGS, SMS, plain_table, random_shapes, trials_of
from support.traces import levels, write_vcd
from wavescope.cycles.run.requests import trace_request
from wavescope.exporting import export_html, export_run
from wavescope.tuning.importers.options import ImportOptions
from wavescope.tuning.run.requests import import_request

WORD = "=</script><marquee>x</marquee>'\"__a__波"  # a VCD name holds no space
FILE = "=<marquee> '\"$(echo x)`echo y`;*波"


def trace_run(store, folder):
    signals = {f"{WORD}.{WORD}_{end}": levels("1.11.1") for end in ("valid", "ready", "state:2")}
    path = write_vcd(folder / f"{FILE}.vcd", signals)
    return run_here(store, trace_request(path, name=HOSTILE)), ["profile", str(path), "--name", HOSTILE]


def timings_run(store, folder):
    table, path = plain_table(trials_of(random_shapes(12), CONFIGS[:3])), folder / f"{FILE}.csv"
    table.assign(config_note=WORD, dtype=WORD).to_csv(path, index=False)
    run = run_here(store, import_request([path], ImportOptions(HOSTILE, SMS), name=HOSTILE))
    return run, ["import", str(path), "--gpu", HOSTILE, "--sms", str(SMS)]


@pytest.mark.parametrize("make", [trace_run, timings_run])
def test_names_stay_text_in_the_command_the_report_and_the_csv(store, tmp_path, make):
    run, words = make(store, tmp_path)
    shell = ["sh", "-c", f'wavescope() {{ printf "%s\\n" "$@"; }}; {run.command}']
    assert subprocess.run(shell, cwd=tmp_path, capture_output=True, text=True).stdout.splitlines() == words

    for runs in ([run], [run, run]):
        export_html(store, runs, tmp_path / "report.html")
        report = BeautifulSoup((tmp_path / "report.html").read_text("utf-8"), "html.parser")
        assert not report.find(["marquee", "img"])
        assert all(name in report.text for name in (HOSTILE, *[WORD] * (len(runs) == 1)))

    export_run(store, run, "csv", tmp_path / "all.zip", {})
    with zipfile.ZipFile(tmp_path / "all.zip") as archive:
        text = "".join(archive.read(name).decode() for name in archive.namelist())
    cells = {cell for row in csv.reader(io.StringIO(text)) for cell in row}
    assert any(cell.startswith("'=") for cell in cells)
    assert not any(cell.startswith("=") for cell in cells)


def test_a_file_name_that_is_not_utf_8_is_still_profiled(store, tmp_path):
    path = write_vcd(tmp_path / os.fsdecode(b"caf\xe9.vcd"), {"top.a": [0, 1, 0]})
    assert store.run(wavescope_json("profile", path)["run"]).name == "caf?"
