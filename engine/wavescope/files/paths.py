"""File names that come from users, archives and bundles."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath

from wavescope.errors import WavescopeError
from wavescope.files.temporary import temporary_folder


def relative_name(name: str) -> str:
    """The name with forward slashes, refused unless it stays inside whatever folder it is joined to."""
    path = PureWindowsPath(name)  # knows both separators, and drives
    if not path.parts or path.anchor or ".." in path.parts or "\0" in name:
        raise WavescopeError(f"The file name {name!r} points outside its folder. Rename the file.")
    return path.as_posix()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a draft that replaces `path` only once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with temporary_folder(path.parent) as drafts:
        draft = drafts / path.name
        yield draft
        draft.replace(path)
