"""Unpack users' zip and gzip files, inside one folder and within limits."""

import gzip
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from wavescope.errors import LimitError, WavescopeError
from wavescope.paths import relative_name

MAX_UNPACKED_BYTES = 16 << 30
MAX_MEMBERS = 20_000
_CHUNK_BYTES = 1 << 20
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


@contextmanager
def open_zip(path: Path, max_bytes: int = MAX_UNPACKED_BYTES) -> Iterator[zipfile.ZipFile]:
    """Open a zip after checking its limits. `zipfile` never yields more than a member's stated size."""
    try:
        with zipfile.ZipFile(path) as archive:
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
            if not member.is_dir() and not member.filename.startswith("__MACOSX/")
        ]
        for member in members:
            member.filename = relative_name(member.filename)
        return [Path(archive.extract(member, folder)) for member in members]


def gunzip(path: Path, target: Path, max_bytes: int = MAX_UNPACKED_BYTES) -> bool:
    """Unpack into the file `target`. False means that the stream was cut, and `target` holds its start."""
    try:
        with gzip.open(path) as source, target.open("wb") as copy:
            while chunk := source.read1(_CHUNK_BYTES):
                if copy.tell() + len(chunk) > max_bytes:
                    raise _too_large(path, max_bytes)
                copy.write(chunk)
    except EOFError:
        return False
    except _DAMAGE as error:
        raise ArchiveError(f"{path.name} is not a valid gzip file: {error}.") from error
    return True


def _too_large(path: Path, max_bytes: int) -> LimitError:
    return LimitError(f"{path.name} unpacks to more than the limit of {max_bytes / 2**30:.3g} GiB.")
