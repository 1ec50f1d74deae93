"""Inputs and outputs, kept by content hash so that a rerun works after the original has moved."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from wavescope.files.temporary import temporary_folder
from wavescope.store.connection import unusable

_CHUNK_BYTES = 1 << 20


@dataclass(frozen=True, slots=True)
class ContentStore:
    folder: Path

    def path(self, sha256: str) -> Path:
        return self.folder / sha256

    def add(self, source: IO[bytes]) -> tuple[str, int]:
        """Copy a stream in, and return its hash and size."""
        digest = hashlib.sha256()
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with temporary_folder(self.folder) as drafts:
                draft = drafts / "draft"
                with draft.open("wb") as copy:
                    while chunk := source.read(_CHUNK_BYTES):
                        digest.update(chunk)
                        copy.write(chunk)
                    copy.flush()
                    os.fsync(copy.fileno())
                kept = draft.replace(self.path(digest.hexdigest()))
        except OSError as error:
            raise unusable(self.folder, error) from error
        return kept.name, kept.stat().st_size
