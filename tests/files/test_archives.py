import gzip
import shutil
import zipfile
from contextlib import suppress

import pytest

from support.fuzzing import damaged_bytes, rounds
from wavescope.errors import LimitError, WavescopeError
from wavescope.files import archives
from wavescope.files.archives import ArchiveError, gunzip, unzip


def zipped(path, members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def test_zips_from_windows_and_macos_unpack_like_any_other(tmp_path):
    path = zipped(tmp_path / "a.zip", {"run\\trace.vcd": "x", "__MACOSX/run/._trace.vcd": "", "run/": ""})
    assert unzip(path, tmp_path / "out") == [tmp_path / "out" / "run" / "trace.vcd"]


@pytest.mark.parametrize("name", ["../escape", "a/../../escape", "..\\escape", "/escape", "C:\\escape"])
def test_a_member_cannot_leave_its_folder(tmp_path, name):
    with pytest.raises(WavescopeError, match="points outside its folder"):
        unzip(zipped(tmp_path / "a.zip", {"fine": "", name: "x"}), tmp_path / "in" / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["a.zip"]


def test_a_zip_past_a_limit_is_refused_before_anything_is_written(tmp_path, monkeypatch):
    path = zipped(tmp_path / "a.zip", {"a": "0" * 600, "b": "0" * 600})
    with pytest.raises(LimitError, match="unpacks to more than"):
        unzip(path, tmp_path / "out", max_bytes=1000)
    monkeypatch.setattr(archives, "MAX_MEMBERS", 1)
    with pytest.raises(LimitError, match="has 2 members"):
        unzip(path, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_gzip_stops_at_its_limit_and_tells_a_cut_from_damage(tmp_path):
    content = b"".join(b"#%d\n" % time for time in range(50_000))
    path, target = tmp_path / "a.gz", tmp_path / "a"
    path.write_bytes(gzip.compress(content))
    assert gunzip(path, target)
    with pytest.raises(LimitError):
        gunzip(path, target, max_bytes=1000)
    assert target.stat().st_size <= 1000
    path.write_bytes(gzip.compress(content)[:50_000])
    assert not gunzip(path, target)
    assert content.startswith(target.read_bytes())
    assert target.stat().st_size > 50_000
    path.write_bytes(content)
    with pytest.raises(ArchiveError, match="not a valid gzip file"):
        gunzip(path, target)


def test_a_damaged_archive_unpacks_inside_its_folder_or_gets_a_message(tmp_path):
    content, folder = b"#1\n1!\n" * 20, tmp_path / "out"
    for rng in rounds(100):
        method = rng.choice([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
        names = rng.sample(["a", "a/b", "a/", "é", "./a", "b\\c", "x" * 300, "a/./b", "c/."], 2)
        path = zipped(tmp_path / "a.zip", dict.fromkeys(names, content), method)
        if rng.random() < 0.8:
            path.write_bytes(damaged_bytes(path.read_bytes(), rng))
        with suppress(WavescopeError):
            assert all(file.is_relative_to(folder) and file.is_file() for file in unzip(path, folder))
        shutil.rmtree(folder, ignore_errors=True)
        path.write_bytes(damaged_bytes(gzip.compress(content, mtime=0), rng))
        with suppress(WavescopeError):
            assert not gunzip(path, tmp_path / "a") or (tmp_path / "a").read_bytes() in (content, b"")
