"""Headings for a table's columns. Downloads keep the stored names."""

_UNITS = {"us": "µs", "ms": "ms", "s": "s", "mb": "MB", "bytes": "bytes", "percent": "%"}
_SHAPE_AND_CONFIG_KEYS = ("block_", "num_", "seq_", "kv_", "group_")


def heading(column: object) -> str:
    """`change_percent` becomes "change (%)". A name that users type in commands stays as it is."""
    name = str(column)
    if name.lower().startswith(_SHAPE_AND_CONFIG_KEYS) or not name.islower() or " " in name:
        return name
    stem, _, unit = name.rpartition("_")
    return (f"{stem} ({_UNITS[unit]})" if stem and unit in _UNITS else name).replace("_", " ")
