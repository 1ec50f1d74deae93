"""Keep what the tools made of a design. With the same input, release and seed they make the same again."""

import gzip
import hashlib
import json
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from platformdirs import user_cache_path

from wavescope.files.paths import replacing

MAX_ENTRIES = 1000  # a sample's netlist is about 200 kB


def digest(*inputs: object) -> str:
    return hashlib.sha256(repr(inputs).encode()).hexdigest()


def remembered(key: str, make: Callable[[], Any]) -> Any:
    """`make` returns JSON data. A cache that cannot be read or written costs only time."""
    path = user_cache_path("wavescope") / "fpga" / f"{key}.json.gz"
    with suppress(OSError, EOFError, ValueError, zlib.error):
        return json.loads(gzip.decompress(path.read_bytes()))
    made = make()
    with suppress(OSError):
        with replacing(path) as draft:
            draft.write_bytes(gzip.compress(json.dumps(made).encode(), 3))
        for old in sorted(path.parent.glob("*.gz"), key=lambda file: file.stat().st_mtime)[:-MAX_ENTRIES]:
            old.unlink()
    return made
