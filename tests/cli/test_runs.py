import os
import pty
import signal
import subprocess
from functools import partial

from support.cli import wavescope, wavescope_json
from support.dashboard import CHECKOUT
from support.jobs import acknowledged, counting, until
from support.runs import HOSTILE, ended_run
from wavescope.jobs import control


def test_names_stay_text_in_listings(store):
    name = f"{HOSTILE} [red]x[/red]"
    run = ended_run(store, "cycles", name=f"{name}\x1b[2J")
    listing = wavescope("runs").stdout
    assert name in listing
    assert "\x1b" not in listing
    assert [(r["id"], r["name"]) for r in wavescope_json("runs")["runs"]] == [(run.id, run.name)]


def test_db_is_taken_before_or_after_the_verb(store, tmp_path):
    ended_run(store, "cycles")
    other = tmp_path / "it's other.duckdb"
    assert wavescope_json("--db", other, "runs") == wavescope_json("runs", "--db", other) == {"runs": []}


def test_an_expected_failure_is_one_line_on_stderr(store):
    failed = wavescope("rerun", "nothing", "--json", status=1)
    assert failed.stdout == ""
    assert failed.stderr == f"Error: No run 'nothing' in {store.path}. `wavescope runs` lists them.\n"


def test_delete_asks_first(store):
    run = ended_run(store, "cycles")
    wavescope("delete", run.id, input="n\n", status=1)
    assert store.runs() == [run]
    wavescope("delete", run.id, input="y\n")
    assert store.runs() == []


def test_a_terminal_shows_a_bar_with_time_left_and_ctrl_c_cancels(jobs):
    run = control.submit(jobs, counting(10**4))
    until(lambda: len(acknowledged(jobs, run)) > 2)
    screen, terminal = pty.openpty()
    env = os.environ | {"TERM": "xterm"}
    # A suite that a shell started in the background ignores Ctrl-C, and its children would too.
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen([*CHECKOUT, "wait", run.id], stderr=terminal, env=env, preexec_fn=heed) as command:
        os.close(terminal)
        shown = b""
        while b" left)" not in shown:
            shown += os.read(screen, 4096)
        command.send_signal(signal.SIGINT)
    os.close(screen)
    assert "━" in shown.decode(errors="replace")
    assert (command.returncode, jobs.run(run.id).status) == (1, "cancelled")
    assert "acknowledged 2" in wavescope("log", run.id).stdout


def test_doctor_names_what_is_missing_and_its_remedy(tmp_path):
    bare = os.environ | {"PATH": str(tmp_path), "WAVESCOPE_TOOLS": str(tmp_path)}
    tools = {tool["name"]: tool for tool in wavescope_json("doctor", env=bare)["tools"]}
    assert tools["PyTorch"]["found"]
    assert tools["Calyx compiler"]["found"] is tools["C compiler"]["found"] is None
    assert "Triton builds its launcher" in tools["C compiler"]["remedy"]
    assert "wavescope setup" in tools["Calyx compiler"]["remedy"]
