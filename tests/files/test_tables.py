import csv
import io
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest

from support.fuzzing import damaged_bytes, mangled, rounds
from wavescope.errors import WavescopeError
from wavescope.files import tables
from wavescope.files.tables import TableError, parse_table, read_table, to_csv

CLEAN = "m,latency_us\n16,3.5\n4096,1250.25\n"


def has_m(names):
    return "m" in names and len(names) > 1


def values(table):
    return table.numbers("m", whole=True).tolist(), table.numbers("latency_us").tolist()


def parsed(text):
    return values(parse_table(text, "t.csv", has_m, "a column m"))


SAVED = [
    CLEAN,
    CLEAN.replace("\n", "\r\n"),
    CLEAN.replace("\n", "\r"),
    CLEAN.replace(",", "\t"),
    CLEAN.replace(",", " , "),
    CLEAN.replace("\n", ",,\n"),
    CLEAN.replace("\n", "\n\n,\n"),
    f'Timings of "today", by size\n\n{CLEAN}',
    "sep=;\nM;Latency (µs)\n16;3,5\n4096;1250,25",
    "m;latency_us\n16;3,5\n4.096;1.250,25",
    "m;latency_us\n16;3.5\n4096;1250.25",
    'm,latency_us\n16.0,3.50\n"4,096","1,250.25"',
    "m;latency_us\n16;3,5\n4\u202f096;1\u202f250,25",
    "m,latency_us\n1.6E+01,35e-1\n'4096,+1250.25",
    "m,latency_us\n16,3.5\nM,LATENCY_US\n4096,1250.25\n",
]


@pytest.mark.parametrize("text", SAVED)
def test_a_table_as_people_save_it_reads_like_the_clean_one(text):
    assert parsed(text) == ([16, 4096], [3.5, 1250.25])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_encodings(tmp_path, encoding):
    (tmp_path / "t.csv").write_text(f"Durées mesurées\n{CLEAN}", encoding=encoding)
    assert values(read_table(tmp_path / "t.csv", has_m, "")) == parsed(CLEAN)


@pytest.mark.parametrize(
    ("text", "encoding"), [("m,name\n1,测试", "utf-8"), ("m;Latency (µs)\n1;2", "cp1252")]
)
def test_a_short_file_is_not_taken_for_another_encoding(tmp_path, text, encoding):
    (tmp_path / "t.csv").write_text(text, encoding=encoding)
    assert tables.read_text(tmp_path / "t.csv") == text


def test_parquet_reads_like_csv(tmp_path):
    pd.DataFrame({"M": [16, 4096], "Latency us": [3.5, 1250.25]}).to_parquet(tmp_path / "t.parquet")
    assert values(read_table(tmp_path / "t.parquet", has_m, "")) == parsed(CLEAN)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "found no header with a column m. It is empty"),
        ("a,b\n1,2", "found no header with a column m. It starts with 'a,b'"),
        ("title\n\nm,latency_us\n1,2\n\nx,3", "line 6: m = 'x' is not a whole number"),
        ("m,latency_us\n1.5,2", "line 2: m = '1.5' is not a whole number"),
        ("m;latency_us\n1;1,250", "line 2: latency_us = '1,250' could hold decimals or thousands.*--decimal"),
        ("m,latency_us\n16,3,5", "line 2: more cells than the header has"),
        ("title\nm,latency_us\n1,2\n" + "1," * 30, "line 4"),
        ("name,m,latency_us\nup,1,2\nTotal:,1,2\n,,", "line 3: this looks like a row of totals"),
        ("m,M,latency_us\n1,2,3", "two columns named 'm'"),
    ],
)
def test_what_cannot_be_read_is_named(text, message):
    with pytest.raises(TableError, match=message):
        parsed(text)


@pytest.mark.parametrize(("decimal", "expected"), [("point", [1, 4.233]), ("comma", [1000, 4233])])
def test_a_stated_decimal_mark_settles_a_column(decimal, expected):
    m, latency_us = values(parse_table("m;latency_us\n1.000;4.233", "t.csv", has_m, "", decimal))
    assert m + latency_us == expected


@pytest.mark.parametrize(
    ("decimal", "message"),
    [("comma", "'4.5' is not a number with a decimal comma"), ("dot", "point or comma")],
)
def test_a_wrong_decimal_mark_is_named(decimal, message):
    with pytest.raises(TableError, match=message):
        values(parse_table("m;latency_us\n1;4.5", "t.csv", has_m, "", decimal))


def test_guarded_text_reads_back_as_it_was():
    texts = ["-O3", "=1+1", "@x", "+a", "'-O3", "''=x", "'tis", "-2", "'-2", "a'-b"]
    saved = to_csv(pd.DataFrame({"m": 1, "flag": texts}))
    assert parse_table(saved, "t.csv", has_m, "").cells["flag"].tolist() == texts


def test_a_mangled_table_reads_or_gets_a_message(tmp_path):
    read = 0
    for rng in rounds(100):
        text = mangled(rng.choice(SAVED), rng).encode(rng.choice(["utf-8", "utf-16", "cp1252"]), "replace")
        (tmp_path / "t.csv").write_bytes(damaged_bytes(text, rng) if text and rng.random() < 0.2 else text)
        with suppress(TableError):
            table = read_table(tmp_path / "t.csv", has_m, "")
            assert all(len(table.numbers(name)) == len(table.cells) for name in table.cells)
            read += 1
    assert read


def test_a_damaged_parquet_file_reads_or_gets_a_message(tmp_path):
    whole = pd.DataFrame({"m": [16, 4096], "name": ["a", "b"], "counts": [[1], [2, 3]]}).to_parquet()
    for rng in rounds(30):
        (tmp_path / "t.parquet").write_bytes(damaged_bytes(whole, rng))
        with suppress(WavescopeError):
            table = read_table(tmp_path / "t.parquet", has_m, "")
            assert len(table.numbers("m")) == len(table.cells)


def test_csv_defuses_formulas_and_keeps_numbers_and_lists():
    frame = pd.DataFrame(
        {"=name": ["=1+1", "@x", "-2", "a\nb"], "gain": [-1.5, 2, 3, 4], "all": [np.arange(2000)] * 4}
    )
    header, *rows = csv.reader(io.StringIO(to_csv(frame)))
    assert header == ["'=name", "gain", "all"]
    assert [row[0] for row in rows] == ["'=1+1", "'@x", "-2", "a\nb"]
    assert rows[0][1:] == ["-1.5", str(list(range(2000)))]
