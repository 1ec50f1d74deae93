"""The sample runs that ship with Wavescope: real measurements, as run bundles."""

from wavescope.resources import DATA
from wavescope.store.bundles import SUFFIX, import_bundle
from wavescope.store.runs import Run
from wavescope.store.store import Store

# A page opens on the run that arrived last, so these are loaded last.
_FIRST_SHOWN = ("h100-gemm", "variants-smollm2", "matmul")


def load_samples(store: Store) -> list[Run]:
    paths = sorted((DATA / "samples").glob(f"*{SUFFIX}"), key=lambda path: (path.stem in _FIRST_SHOWN, path))
    runs = [import_bundle(store, path, "sample") for path in paths]
    with store.write() as db:
        db.execute("UPDATE meta SET samples_loaded = true")
    return runs


def load_samples_once(store: Store) -> None:
    with store.read() as db:
        [(loaded,)] = db.execute("SELECT samples_loaded FROM meta")
    if not loaded:
        load_samples(store)
