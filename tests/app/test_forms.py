"""What every form shares: messages in its own words, input checked first, and only actions that can help."""

import re
from pathlib import Path

import pytest

import wavescope_app
from support.pages import open_page, texts
from support.runs import ended_run, run_here
from wavescope.cycles.run.requests import trace_request
from wavescope.errors import WavescopeError
from wavescope.jobs.checking import check_request
from wavescope.store.runs import RunRequest
from wavescope.tuning.importers.options import ImportOptions
from wavescope.tuning.run.requests import import_request
from wavescope_app.common.fields import LABELS, with_fields
from wavescope_app.common.runs import run_labels
from wavescope_app.common.sections import PAGE_NAMES


@pytest.mark.parametrize(
    ("kind", "message", "shown"),
    [
        ("cycles", "Give them with --data.", "Give them with “Data”."),
        ("cycles", "See them with --clock none.", "See them with “Clock” set to none."),
        ("tuning", "--gpu or --sms sets it.", "“GPU” or “SM count” sets it."),
        (
            "tuning",
            "Use --column t=latency_us. It has: t.",
            "Use “Rename columns” set to t=latency_us. It has: t.",
        ),
        ("tuning", "Use `wavescope tune gemm --device cuda`.", None),
        ("cycles", "Verilator needs --trace-underscore.", None),
        ("cycles", "a--data and --data.json and --data-set are not there.", None),
        ("variants", "Give them with --data.", None),
    ],
)
def test_a_flag_becomes_its_field(kind, message, shown):
    assert with_fields(message, kind) == (shown or message)


@pytest.mark.parametrize("kind", LABELS)
def test_each_field_that_a_message_names_is_on_its_page(kind):
    folder = Path(wavescope_app.__file__).with_name(PAGE_NAMES[kind])
    source = "".join(path.read_text() for path in folder.glob("*.py"))
    assert [label for label in LABELS[kind].values() if f'"{label}"' not in source] == []
    assert re.findall(r"\(--[a-z-]+\)", source) == []


def test_a_bad_table_is_refused_before_it_queues_and_else_is_not_offered_again(store, tmp_path):
    (table := tmp_path / "times.csv").write_text("m,n,k,block_m,how_long\n8,8,8,16,3\n")
    request = import_request([table], ImportOptions())
    with pytest.raises(WavescopeError, match="times") as refusal:
        check_request(request)
    with pytest.raises(WavescopeError, match=re.escape(str(refusal.value))):
        run_here(store, request)
    app = open_page("landscape")
    assert "“Rename columns” set to" in texts(app)
    assert not {"Resume", "Rerun"} & {button.label for button in app.button}


def test_only_a_failure_that_may_pass_offers_resume_and_rerun(store, tmp_path):
    def no_room(_job):
        raise OSError(28, "full")

    (tmp_path / "t.vcd").write_text("no dump")
    for request, task, offered in (
        (trace_request(tmp_path / "t.vcd"), None, set()),
        (RunRequest("cycles", "trace", "t"), no_room, {"Resume", "Rerun"}),
    ):
        with pytest.raises((WavescopeError, OSError)):
            run_here(store, request, task)
        assert {"Resume", "Rerun"} & {button.label for button in open_page("cycles").button} == offered


def test_reruns_are_told_apart_and_compared_with_the_last_that_finished(store):
    first = ended_run(store, "cycles", "done", name="dot")
    typo = ended_run(store, "cycles", name="dot", parent_id=first.id)
    mended = ended_run(store, "cycles", "done", name="dot", parent_id=typo.id)
    assert list(run_labels([first, typo, mended]).values()) == [
        f"dot  ·  {first.id}",
        f"dot #2  ·  failed  ·  {typo.id}",
        f"dot #3  ·  {mended.id}",
    ]
    [link] = open_page("cycles", run=mended.id).get("page_link")
    assert link.proto.query_string == f"a={first.id}&b={mended.id}"
    assert "Your latest run, dot #3, is done." in texts(open_page("overview"))
