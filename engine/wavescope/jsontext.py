"""JSON that any parser reads, from the values that engines produce."""

import json
import math
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path


def to_json(value: object, indent: int | None = None) -> str:
    """Strict JSON: NaN and infinity become null, and NumPy values become plain ones."""
    return json.dumps(_plain(value), indent=indent, allow_nan=False)


def _plain(value: object) -> object:
    if hasattr(value, "tolist"):
        value = value.tolist()
    match value:
        case float():
            return value if math.isfinite(value) else None
        case Mapping():
            return {str(key): _plain(item) for key, item in value.items()}
        case list() | tuple():
            return [_plain(item) for item in value]
        case datetime():
            return value.isoformat(timespec="seconds") + "Z"  # the store's times are UTC
        case Path():
            return str(value)
    return value
