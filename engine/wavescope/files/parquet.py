"""How much a Parquet file holds. A few kilobytes of it can stand for terabytes."""

from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from wavescope.errors import LimitError

DAMAGE = (pa.ArrowException, OSError, ValueError, LookupError, TypeError)
_VALUE_BYTES = 4  # the least that a number or a string's offset takes


@dataclass(slots=True)
class Allowance:
    """What some Parquet files may still unpack to."""

    what: str
    max_bytes: int
    used_bytes: int = 0

    def charge(self, path: Path) -> None:
        """Raises `LimitError` before the file takes that memory, or one of `DAMAGE` if it is damaged."""
        # Column chunks would tell more, but Arrow aborts the process when asked about a damaged one.
        facts = pq.read_metadata(path)
        stored_bytes = sum(facts.row_group(place).total_byte_size for place in range(facts.num_row_groups))
        self._use(max(stored_bytes, _VALUE_BYTES * facts.num_rows * facts.num_columns, 0))
        # A text is stored once, however many rows repeat it.
        columns = map(facts.schema.column, range(facts.num_columns))
        texts = [column.path for column in columns if column.physical_type == "BYTE_ARRAY"]
        with pq.ParquetFile(path, read_dictionary=texts) as file:
            for batch in file.iter_batches(columns=texts) if texts else ():
                self._use(sum(map(_repeated_bytes, batch.columns)))

    def _use(self, size_bytes: int) -> None:
        self.used_bytes += size_bytes
        if self.used_bytes > self.max_bytes:
            raise LimitError(f"{self.what} unpacks to more than the limit of {self.max_bytes >> 30} GiB.")


def _repeated_bytes(column: pa.Array) -> int:
    if pa.types.is_dictionary(column.type):
        return pc.sum(pc.binary_length(column.dictionary).take(column.indices)).as_py() or 0
    if pa.types.is_struct(column.type):
        return sum(map(_repeated_bytes, column.flatten()))
    return _repeated_bytes(column.values) if pa.types.is_nested(column.type) else 0
