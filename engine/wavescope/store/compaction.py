"""Give the space of deleted rows back. DuckDB reuses it, but never makes a file much smaller."""

import os
import shutil
from pathlib import Path

import duckdb

from wavescope.files.temporary import temporary_folder

# A rewrite costs as much as what is kept, so deleting runs one by one costs a few rewrites in all.
_WORTH_SHARE = 0.25
_WORTH_BYTES = 1 << 20


def compact(connection: duckdb.DuckDBPyConnection, path: Path) -> None:
    """Rewrite the file that `connection` holds as `store`, if that frees enough. Close it straight after.

    The copy replaces the file only once it is whole, checked and on disk.
    """
    connection.execute("CHECKPOINT store")  # a log left beside the new file would be replayed into it
    counts = _row_counts(connection, "store")
    size = path.stat().st_size
    if (wasted := _wasted_share(connection, sum(counts.values()))) < _WORTH_SHARE:
        return
    # Filling the disk, even for a moment, would stop a running job.
    if wasted * size < _WORTH_BYTES or shutil.disk_usage(path).free < 2 * (1 - wasted) * size:
        return
    with temporary_folder(path.parent) as folder:
        draft = folder / path.name
        literal = duckdb.ConstantExpression(f"duckdb:{draft}")
        connection.execute(f"ATTACH {literal} AS draft; COPY FROM DATABASE store TO draft; DETACH draft")
        connection.execute(f"ATTACH {literal} AS draft (READ_ONLY)")
        whole = _row_counts(connection, "draft") == counts
        connection.execute("DETACH draft")
        if whole and draft.stat().st_size < size:
            _replace(path, draft)


def _row_counts(connection: duckdb.DuckDBPyConnection, database: str) -> dict[tuple[str, str], int]:
    """Of every table, a user's own included."""
    sql = "SELECT schema_name, table_name FROM duckdb_tables() WHERE database_name = ?"
    counts = {}
    for names in connection.execute(sql, [database]).fetchall():
        table = ".".join('"' + name.replace('"', '""') + '"' for name in (database, *names))
        [(counts[names],)] = connection.execute(f"SELECT count(*) FROM {table}").fetchall()
    return counts


def _wasted_share(connection: duckdb.DuckDBPyConnection, rows: int) -> float:
    """Free blocks, and the deleted rows that the other blocks still hold."""
    [(used, stored)] = connection.execute(
        "SELECT used_blocks / total_blocks, "
        "(SELECT sum(estimated_size) FROM duckdb_tables() WHERE database_name = 'store') "
        "FROM pragma_database_size() WHERE database_name = 'store'"
    ).fetchall()
    return float(1 - used * rows / stored)


def _replace(path: Path, draft: Path) -> None:
    owner = path.stat()
    os.chown(draft, owner.st_uid, owner.st_gid)  # if this is not allowed, the old file stays
    shutil.copymode(path, draft)
    with draft.open("rb") as file:
        os.fsync(file.fileno())
    draft.replace(path)
