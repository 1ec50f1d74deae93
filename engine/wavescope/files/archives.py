"""Unpack users' zip and gzip files, inside one folder and within limits."""

import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from wavescope.errors import LimitError, WavescopeError
from wavescope.files.paths import relative_name

MAX_UNPACKED_BYTES = 16 << 30
MAX_MEMBERS = 20_000
_MAX_DIRECTORY_BYTES = 512 * MAX_MEMBERS
_CHUNK_BYTES = 1 << 20
_READ_AHEAD_BYTES = 16 << 10  # unpacks to an eighth of the sample at most
_SAMPLE_BYTES = 128 << 20
_DAMAGE = (
    zipfile.BadZipFile,
    gzip.BadGzipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    NotImplementedError,  # an unknown compression method
    UnicodeDecodeError,
)


class ArchiveError(WavescopeError):
    """An archive is damaged or unsafe."""

    of_input = True


class _ZipSource(io.BufferedReader):
    """`zipfile` takes its directory in one read, and makes an object of each entry before any is counted."""

    listed = False

    def read(self, size: int | None = -1, /) -> bytes:
        if not self.listed and size and size > _MAX_DIRECTORY_BYTES:
            raise LimitError(f"{Path(self.name).name} lists more than the limit of {MAX_MEMBERS:,} members.")
        return super().read(size)


class _GzipSource(io.BufferedReader):
    """From Python 3.12 `gzip` reads so far ahead that the position would not say what it has unpacked."""

    def read(self, size: int | None = -1, /) -> bytes:
        return super().read(size and min(size, _READ_AHEAD_BYTES))


@contextmanager
def open_zip(path: Path, max_bytes: int = MAX_UNPACKED_BYTES) -> Iterator[zipfile.ZipFile]:
    """Open a zip after checking its limits. `zipfile` never yields more than a member's stated size."""
    try:
        with _ZipSource(io.FileIO(path)) as source, zipfile.ZipFile(source) as archive:
            source.listed = True
            members = archive.infolist()
            if len(members) > MAX_MEMBERS:
                raise LimitError(f"{path.name} has {len(members):,} members; the limit is {MAX_MEMBERS:,}.")
            if sum(member.file_size for member in members) > max_bytes:
                raise _too_large(path, max_bytes)
            if any(member.flag_bits & 1 for member in members):
                raise ArchiveError(f"{path.name} is encrypted. Unpack it yourself first.")
            if any(member.header_offset < 0 for member in members):
                raise zipfile.BadZipFile("a member starts before the file does")
            yield archive
    except _DAMAGE as error:
        raise ArchiveError(f"{path.name} is not a whole zip file: {error}.") from error


def unzip(path: Path, folder: Path, max_bytes: int = MAX_UNPACKED_BYTES) -> list[Path]:
    """Unpack into `folder` and return the files, in the archive's order, without macOS's metadata."""
    with open_zip(path, max_bytes) as archive:
        members = [
            member
            for member in archive.infolist()
            if not member.filename.endswith(("/", "\\")) and not member.filename.startswith("__MACOSX/")
        ]
        for member in members:
            member.filename = relative_name(member.filename)
        try:
            return [Path(archive.extract(member, folder)) for member in members]
        except OSError as error:  # names that clash or are too long, a full disk, or damaged bzip2
            raise ArchiveError(f"Cannot unpack {path.name}: {error.strerror or error}.") from error


def gunzip(path: Path, target: Path, max_bytes: int = MAX_UNPACKED_BYTES, *, skip_bytes: int = 0) -> bool:
    """Unpack into the file `target`. False means that the stream was cut, and `target` holds its start."""
    packed_bytes = path.stat().st_size
    try:
        with _GzipSource(io.FileIO(path)) as packed, gzip.open(packed) as source, target.open("wb") as copy:
            packed.seek(skip_bytes)
            while chunk := source.read1(_CHUNK_BYTES):
                done_bytes = copy.tell() + len(chunk)
                # A gzip file does not state its size, but a good sample of it shows a hopeless case.
                hopeless = done_bytes * packed_bytes > 2 * max_bytes * packed.tell()
                if (hopeless and done_bytes > _SAMPLE_BYTES) or done_bytes > max_bytes:
                    raise _too_large(path, max_bytes)
                copy.write(chunk)
    except EOFError:
        return False
    except _DAMAGE as error:
        raise ArchiveError(f"{path.name} is not a valid gzip file: {error}.") from error
    return True


def _too_large(path: Path, max_bytes: int) -> LimitError:
    return LimitError(f"{path.name} unpacks to more than the limit of {max_bytes / 2**30:.3g} GiB.")
