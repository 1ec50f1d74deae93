"""Each view's opening sentence, against the tables that it speaks of."""

import pytest

from wavescope.cycles.run import face
from wavescope.resources import DATA
from wavescope.store.bundles import import_bundle
from wavescope_app.cycles import answers
from wavescope_app.cycles.figures import shares
from wavescope_app.cycles.figures.names import spoken
from wavescope_app.cycles.report import TABLES


def sample(store, name):
    run = import_bundle(store, DATA / f"samples/{name}.wavescope")
    return run, face.stored_profile(store, run.id)


@pytest.mark.parametrize(
    ("label", "words"),
    [
        ("tdcc ~ L23:seq (ctrl)", "seq on line 23"),
        ("par0 ~ L7:par", "par on line 7"),
        ("tdcc1 (ctrl)", "state machine tdcc1"),
        ("next (primitive) -> sum", "next (shared with sum)"),
        ("w [worker]", "w [worker]"),
    ],
)
def test_petals_labels_are_spelt_out(label, words):
    assert spoken(label) == words


def test_a_calyx_profile_names_where_its_time_goes(store):
    run, profile = sample(store, "matmul")
    assert answers.whole_run(profile) == (
        "The design takes 644 cycles, and 15.2% of them go to control, not to work.",
        "The largest share of the time goes to multiply (33%).",
    )
    assert answers.in_cycle(profile, face.frames_at(store, run.id, 60)) == "multiply runs"
    groups = face.table(store, run.id, "groups")
    assert "multiply, in main, is active the longest: 256 of 644 cycles (40%)" in answers.of_table(
        "groups", groups, profile.cycles
    )


@pytest.mark.parametrize("name", ["calyx-packet-queue", "dma"])
def test_every_table_has_a_whole_sentence_and_a_chart(store, name):
    run, profile = sample(store, name)
    for table in set(TABLES) & set(profile.tables):
        rows = face.table(store, run.id, table)
        sentence = answers.of_table(table, rows, profile.cycles)
        assert sentence.endswith(".")
        assert not any(hole in sentence for hole in ("nan", "None", "<NA>", "  ", " ."))
        assert table not in shares.HOW_TO_READ or shares.shares_figure(table, rows).data
