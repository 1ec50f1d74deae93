"""Which files of a folder or an archive hold timings."""

from collections.abc import Sequence
from pathlib import Path

from wavescope.errors import LimitError
from wavescope.tuning.errors import TuningError

MAX_FILES = 20_000
TRITON_SUFFIX = ".autotune.json"
_SUFFIXES = (".csv", ".tsv", ".txt", ".log", ".json", ".parquet", ".pq", ".gz")
_NOT_DATA = ("readme", "licen", "notice", "copying", "sources", ".")


def timing_files(path: Path) -> list[Path]:
    """The file itself, or a folder's timing files in the order of their names."""
    if not path.exists():
        raise TuningError(f"There is no file or folder {path}.")
    if not path.is_dir():
        return [path]
    files = [file for file in sorted(path.rglob("*")) if file.is_file()]
    return worth_reading(files, str(path), (*_SUFFIXES, ".zip"))


def worth_reading(files: Sequence[Path], source: str, suffixes: tuple[str, ...] = _SUFFIXES) -> list[Path]:
    # Triton's cache folder also holds each compiled kernel's own JSON.
    chosen = [file for file in files if file.name.endswith(TRITON_SUFFIX)] or [
        file
        for file in files
        if file.suffix.lower() in suffixes and not file.name.lower().startswith(_NOT_DATA)
    ]
    if not chosen:
        raise TuningError(f"{source} holds no timing file ({', '.join(suffixes)}).")
    if len(chosen) > MAX_FILES:
        raise LimitError(f"{source} holds {len(chosen):,} timing files; the limit is {MAX_FILES:,}.")
    return chosen
