"""Format versions. `schema/N/*.sql` takes a database from version N - 1 to N, and is never edited."""

from pathlib import Path

import duckdb

from wavescope.errors import WavescopeError

SCHEMA = Path(__file__).parent / "schema"


class FormatError(WavescopeError):
    """A database or bundle is in a format that this release cannot read."""


def current_version() -> int:
    return max(int(step.name) for step in SCHEMA.iterdir() if step.name.isdigit())


def refuse_newer(version: int, what: str) -> None:
    if version > current_version():
        raise FormatError(
            f"{what} has format version {version}, and this Wavescope reads up to {current_version()}. "
            "Upgrade Wavescope to open it; it was not changed."
        )


def migrate(connection: duckdb.DuckDBPyConnection, start: int, stop: int) -> None:
    """Apply the steps after version `start`, up to `stop`, all or none."""
    connection.begin()
    for version in range(start + 1, stop + 1):
        for script in sorted((SCHEMA / str(version)).glob("*.sql")):
            connection.execute(script.read_text(encoding="utf-8"))
    connection.execute("UPDATE meta SET format_version = ?", [stop])
    connection.commit()
