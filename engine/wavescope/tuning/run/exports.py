"""The formats of `wavescope export`: each reads its settings and writes one file."""

import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from wavescope.files.paths import replacing
from wavescope.files.tables import to_csv
from wavescope.jsontext import to_json
from wavescope.store.runs import Run
from wavescope.store.store import Store
from wavescope.tuning.errors import TuningError
from wavescope.tuning.exporters.picker.source import picker_source
from wavescope.tuning.exporters.precompile import shortlist
from wavescope.tuning.importers.plain import as_plain_table
from wavescope.tuning.model.model import Model
from wavescope.tuning.model.two_tables import two_tables
from wavescope.tuning.run.runs import load_model, load_setup, stored_trials
from wavescope.tuning.run.stamps import stamp
from wavescope.tuning.shapes.labels import read_value
from wavescope.tuning.shapes.mapping import VENDOR, checked_size

FORMAT = 1
DEFAULT_PRECOMPILED = 8


def python(store: Store, run: Run, path: Path, options: Mapping[str, str]) -> None:
    settings = read_settings(options, sizes=["limit"], others=["vendor"])
    if settings.get("vendor", 0) not in (0, 1):
        raise TuningError(f"vendor is yes or no, not {options['vendor']!r}.")
    model = load_model(store, run.id)
    write_text(
        path, picker_source(model, _stamp(store, run), bool(settings.get("vendor")), settings.get("limit"))
    )


def precompile(store: Store, run: Run, path: Path, options: Mapping[str, str]) -> None:
    limit = read_settings(options, sizes=["limit"]).get("limit", DEFAULT_PRECOMPILED)
    model, specializations = load_model(store, run.id), []
    for index in _tiled_specializations(model):
        chosen = shortlist(model, index, limit)
        configs = [model.configs[config] for config in chosen.configs]
        specializations.append(
            {"variant": model.specializations[index], "configs": configs, "share_of_best": chosen.shares}
        )
    write_text(
        path,
        to_json(
            {"format": FORMAT, "stamp": _stamp(store, run), "limit": limit, "variants": specializations}, 1
        ),
    )


def tables(store: Store, run: Run, path: Path, options: Mapping[str, str]) -> None:
    read_settings(options)
    model, specializations = load_model(store, run.id), []
    for index in _tiled_specializations(model):
        both = two_tables(model, index)
        waves = both.waves.assign(macro=both.waves["macro"].map(json.loads))
        micros = both.micros.assign(
            **{name: both.micros[name].map(json.loads) for name in ("macro", "micro")}
        )
        rows = {"waves": waves.to_dict("records"), "micros": micros.to_dict("records")}
        specializations.append({"variant": model.specializations[index], **rows})
    head = {"format": FORMAT, "stamp": _stamp(store, run), "mapping": json.loads(model.mapping.to_json())}
    write_text(path, to_json(head | {"variants": specializations}))


def timings(store: Store, run: Run, path: Path, options: Mapping[str, str]) -> None:
    """The trials as a plain table, which `import` reads back."""
    read_settings(options)
    dims, trials = load_setup(store, run.id).mapping.dims, stored_trials(store, run.id)
    if trials.empty:
        raise TuningError(f"Run {run.id} holds no timings.")
    results = [
        "latency_us",
        "spread",
        "repeats",
        "status",
        "reason",
        *["crashed"] * int(trials["crashed"].any()),
    ]
    write_text(path, to_csv(as_plain_table(trials, dims, results)))


def _tiled_specializations(model: Model) -> list[int]:
    tiled = model.coverage.eligible * [VENDOR not in config for config in model.configs]
    return [index for index, runs in enumerate(tiled) if runs.any()]


def read_settings(
    options: Mapping[str, str], sizes: Collection[str] = (), others: Collection[str] = ()
) -> dict[str, Any]:
    if unknown := [name for name in options if name not in sizes and name not in others]:
        known = ", ".join([*sizes, *sorted(others)]) or "none"
        raise TuningError(f"This format has no setting {unknown[0]!r}. Its settings: {known}.")
    values = {name: read_value(name, text) for name, text in options.items()}
    return {name: checked_size(name, value) if name in sizes else value for name, value in values.items()}


def _stamp(store: Store, run: Run) -> dict[str, Any]:
    return stamp(load_setup(store, run.id), run)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8", newline="")
