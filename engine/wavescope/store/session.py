"""What can be done while the database is held."""

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

import duckdb

from wavescope.jsontext import to_json
from wavescope.store.runs import JSON_COLUMNS, RUN_COLUMNS, Run, RunFile

# These two take most of a second to load, which listing, resuming or cancelling a run need not pay.
if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

Rows: TypeAlias = "pa.Table | pd.DataFrame"


def _quoted(identifier: str) -> str:
    return '"' + identifier.replace('"', '""') + '"'


def _storable(value: object) -> object:
    """A file name or an argument can hold bytes that are not UTF-8."""
    return value.encode(errors="replace").decode() if isinstance(value, str) else value


class Session:
    """One turn at the database. Values are always bound as parameters."""

    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self._connection = connection

    def execute(self, sql: str, *params: object) -> list[tuple[Any, ...]]:
        return self._connection.execute(sql, tuple(map(_storable, params))).fetchall()

    def arrow(self, sql: str, *params: object) -> "pa.Table":
        return self._connection.sql(sql, params=params).to_arrow_table()

    def query(self, sql: str, *params: object) -> "pd.DataFrame":
        frame: pd.DataFrame = self._connection.sql(sql, params=params).df()
        return frame

    def runs(self, where: str = "true", *params: object) -> list[Run]:
        """The runs that match an SQL condition, newest first."""
        sql = f"SELECT {', '.join(RUN_COLUMNS)} FROM runs WHERE {where} ORDER BY created_at DESC, id"
        return [Run.from_row(row) for row in self.execute(sql, *params)]

    def files(self, run_id: str) -> list[RunFile]:
        sql = "SELECT role, name, sha256, size_bytes FROM run_files WHERE run_id = ? ORDER BY rowid"
        return [RunFile(*row) for row in self.execute(sql, run_id)]

    def tables(self) -> list[str]:
        """Every table whose rows belong to runs."""
        sql = "SELECT table_name FROM duckdb_columns() WHERE column_name = 'run_id' AND NOT internal"
        return sorted(name for (name,) in self.execute(sql))

    def rows(self, run_id: str, table: str) -> "pa.Table":
        """A run's rows of one table, in the order in which they were added, without `run_id`."""
        sql = f"SELECT * EXCLUDE (run_id) FROM {_quoted(table)} WHERE run_id = ? ORDER BY rowid"
        return self.arrow(sql, run_id)

    def add_run(self, run: Run) -> None:
        values = _encoded({column: getattr(run, column) for column in RUN_COLUMNS})
        marks = ", ".join("?" * len(values))
        self.execute(f"INSERT INTO runs ({', '.join(values)}) VALUES ({marks})", *values.values())

    def update_run(self, run_id: str, **changes: object) -> None:
        values = _encoded(changes)
        settings = "".join(f"{_quoted(column)} = ?, " for column in values)
        sql = f"UPDATE runs SET {settings}revision = revision + 1 WHERE id = ?"
        self.execute(sql, *values.values(), run_id)

    def describe(self, run_id: str, facts: Mapping[str, object]) -> None:
        """Add facts to a run's environment."""
        [(known,)] = self.execute("SELECT environment FROM runs WHERE id = ?", run_id)
        self.update_run(run_id, environment=json.loads(known) | dict(facts))

    def add_file(self, run_id: str, file: RunFile) -> None:
        self.execute("DELETE FROM run_files WHERE run_id = ? AND name = ?", run_id, file.name)
        sql = "INSERT INTO run_files VALUES (?, ?, ?, ?, ?)"
        self.execute(sql, run_id, file.role, file.name, file.sha256, file.size_bytes)
        self.update_run(run_id)

    def append(self, run_id: str, table: str, rows: Rows) -> None:
        """Add one batch. Columns are matched by name, and missing ones are null."""
        import pyarrow as pa

        if len(rows) == 0:
            return
        if not isinstance(rows, pa.Table):
            rows = pa.Table.from_pandas(rows, preserve_index=False)
        self._connection.register("batch", rows)
        self.execute(f"INSERT INTO {_quoted(table)} BY NAME SELECT ? AS run_id, * FROM batch", run_id)
        self._connection.unregister("batch")
        self.update_run(run_id)

    def clear(self, run_id: str, table: str) -> None:
        self.execute(f"DELETE FROM {_quoted(table)} WHERE run_id = ?", run_id)
        self.update_run(run_id)


def _encoded(values: Mapping[str, object]) -> dict[str, object]:
    return {column: to_json(value) if column in JSON_COLUMNS else value for column, value in values.items()}
