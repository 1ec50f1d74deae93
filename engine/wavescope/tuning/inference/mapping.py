"""G, L and the source of each size, from launches. A formula counts only if it fits further launches too."""

import ast
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from wavescope.tuning.errors import TuningError, first_line
from wavescope.tuning.inference.formula_search import Column, find_capped, find_product, product
from wavescope.tuning.inference.launches import Observation, Observer
from wavescope.tuning.shapes import formulas
from wavescope.tuning.shapes.labels import describe
from wavescope.tuning.shapes.mapping import Shape
from wavescope.tuning.shapes.space import Space, bounds
from wavescope.tuning.tunables.spec import KernelSpec
from wavescope.tuning.tunables.tunable import Tunable

MIN_LAUNCHES = 12
BATCHES = 4  # a formula is fitted to one, and fitted again each time that the next refutes it
_OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg")  # may match a tile's size by chance
Quantity = Callable[[Observation], int]


@dataclass(frozen=True, slots=True)
class _Launches:
    batches: Sequence[Sequence[Observation]]
    not_launched: Shape | None

    @property
    def all(self) -> list[Observation]:
        return [each for batch in self.batches for each in batch]

    def formula(self, quantity: Quantity, capped: bool = False) -> str | None:
        """It is exact on every launch, and the last batch had no part in choosing it."""
        for count in range(1, len(self.batches)):
            seen = [each for batch in self.batches[:count] for each in batch]
            problem = (_column(seen, quantity), *_columns(seen), _constants(seen))
            found = find_product(*problem)
            if not found and capped and (tiles := find_capped(*problem)):
                found = f"min({tiles[0]}, {tiles[1]})"
            sizes, knobs = _columns(self.all)
            if not found or formulas.names(found) - {*sizes, *knobs}:
                continue
            if (formulas.evaluate(found, sizes | knobs) == _column(self.all, quantity)).all():
                return found
        return None


def complete(kernel: Tunable, spec: KernelSpec, space: Space, device: str) -> Tunable:
    """The kernel with what its spec leaves out. `space` is the run's; `device` is where tensors are real."""
    needed = spec.grid is None or spec.loops is None
    if spec.runs_on == "cpu" or not (needed or kernel.autotuner):
        if needed:
            raise TuningError(
                "A CPU kernel has no Triton launch to read, so its spec needs `grid` and `loops`."
            )
        return kernel
    if needed and (both := [name for config in kernel.configs for name in config if name in space.sizes]):
        raise TuningError(f"{both[0]} is both a size and a key of the configs. Give the size another name.")
    problem = ""
    for launches in _attempts(kernel, space, ["meta", device] if needed else ["meta"]):
        if isinstance(launches, str):
            problem = problem or launches
        elif grid := spec.grid or _grid(launches):
            return _completed(kernel, spec, launches, grid)
        else:
            seen = "; ".join(
                f"{describe(each.shape)} {describe(each.config)} gave {each.grid}"
                for each in launches.all[::40]
            )
            problem = f"No formula that Wavescope tries gives the grids of its launches ({seen})"
    if needed:
        missing = " and ".join(f"`{name}`" for name in ("grid", "loops") if getattr(spec, name) is None)
        raise TuningError(f'{problem}. Give {missing} in the KernelSpec, as in grid="cdiv(M, BLOCK_M) * N".')
    return kernel


def _attempts(kernel: Tunable, space: Space, devices: Sequence[str]) -> Iterator[_Launches | str]:
    """Launches, or why there are none. Meta tensors cost nothing, but a wrapper may need to read values."""
    for device in dict.fromkeys(devices):
        usable = False
        for spaces, vary_fixed in (([space, kernel.space], True), ([space], False)):
            observer = Observer(kernel, spaces, device, vary_fixed)
            first = observer.more()
            if len(first) >= MIN_LAUNCHES:
                usable = True
                batches = [first, *(observer.more() for _ in range(BATCHES - 1))]
                yield _Launches(batches, observer.not_launched)
        if usable:
            return
    if observer.error:
        yield f"The kernel could not be brought to its launch: {first_line(observer.error)}"
    else:
        yield "`run` launched no Triton kernel with these configs"


def _grid(launches: _Launches) -> str | None:
    axes = [launches.formula(partial(_axis, axis), capped=True) for axis in range(3)]
    if all(axes):
        return product([axis for axis in axes if axis])
    return launches.formula(lambda each: math.prod(each.grid), capped=True)


def _axis(axis: int, each: Observation) -> int:
    return each.grid[axis]


def _completed(kernel: Tunable, spec: KernelSpec, launches: _Launches, grid: str) -> Tunable:
    mapping, notes = replace(kernel.mapping, grid=grid), []
    if spec.grid is None:
        shapes = {describe(each.shape) for each in launches.all}
        notes.append(
            f"grid = {grid}, exact on all {len(launches.all)} launches tried, at {len(shapes)} shapes."
        )
    if spec.loops is None:
        loops, origin = _loops(launches, grid, kernel.space)
        mapping = replace(mapping, loops=loops)
        notes.append(f"loops = {loops}, {origin}.")
    if spec.grid is None and spec.elements == "0":
        mapping = replace(mapping, elements=_elements(launches, mapping.dims))
    notes += _caveats(launches, formulas.names(grid) if spec.grid is None else frozenset())
    arguments = _arguments(launches.all)
    if kernel.autotuner and (unread := [dim for dim in mapping.dims if dim not in arguments]):
        notes.append(
            f"No argument of the kernel gives {', '.join(unread)}, so its picker will need `shape=`. "
            "To avoid that, list the sizes as the kernel sees them: rows, say, and not batch and length."
        )
    completed = kernel.with_source_of(launches.all[0].function)
    return replace(completed, mapping=mapping, arguments=arguments, notes=[*notes, *kernel.notes])


def _caveats(launches: _Launches, in_grid: frozenset[str]) -> list[str]:
    knobs = _columns(launches.all)[1]
    notes = [
        f"{name} and {other} are equal in every config, so launches cannot tell which one the grid reads."
        for name in sorted(in_grid & knobs.keys())
        for other in sorted(knobs.keys() - in_grid - set(_OPTIONS))
        if (knobs[name] == knobs[other]).all()
    ]
    if launches.not_launched:
        notes.append(
            f"`run` does not launch this kernel at every size: not at {describe(launches.not_launched)}. "
            "Picks mean nothing there, so narrow the sizes."
        )
    return notes


def _loops(launches: _Launches, grid: str, space: Space) -> tuple[str, str]:
    """L and its origin. The fit scales L freely, so it need only grow as a block's work does."""
    # A persistent kernel's block takes several tiles in turn.
    calls = [node for node in ast.walk(formulas.parse(grid)) if isinstance(node, ast.Call)]
    rounds = [text.replace("min", "cdiv", 1) for text in map(ast.unparse, calls) if text.startswith("min(")]
    everywhere = [
        line for line in launches.all[0].trip_counts if all(line in e.trip_counts for e in launches.all)
    ]
    for line in sorted(everywhere, key=lambda line: -sum(each.trip_counts[line] for each in launches.all)):
        found = launches.formula(partial(_trip_count, line))
        if found and formulas.names(found) & space.sizes.keys():
            return product([*rounds, found]), "from the kernel's longest loop"
    unread = [name for name in space.sizes if name not in formulas.names(grid)]
    scaled = [
        name if (least := bounds(space.sizes[name])[0]) == 1 else f"{name} / {least}" for name in unread
    ]
    origin = "from the sizes that the grid does not read" if unread else "as the grid reads every size"
    return product([*rounds, *scaled]), f"{origin}; no loop in the kernel follows a size"


def _trip_count(line: str, each: Observation) -> int:
    return each.trip_counts[line]


def _elements(launches: _Launches, dims: Sequence[str]) -> str:
    """The sizes of the tensors, as far as they follow from the shape alone."""
    names = [name for name in launches.all[0].tensors if all(name in each.tensors for each in launches.all)]
    found = [launches.formula(partial(_count, name)) for name in names]
    terms = [term for term in found if term and set() < formulas.names(term) <= set(dims)]
    text = " + ".join(product([str(terms.count(term)), term]) for term in dict.fromkeys(terms))
    return text if 0 < len(text) <= formulas.MAX_FORMULA_CHARS else "0"


def _count(name: str, each: Observation) -> int:
    return max(math.prod(each.tensors[name][1]), 1)


def _arguments(seen: Sequence[Observation]) -> dict[str, list[tuple[str, Any]]]:
    """For each key of the shape, the arguments that held it in every launch, as `picker.hook` reads them."""

    def places(each: Observation) -> dict[tuple[str, Any], Any]:
        found: dict[tuple[str, Any], Any] = {(name, None): value for name, value in each.scalars.items()}
        for name, (dtype, sizes) in each.tensors.items():
            found |= {(name, "dtype"): dtype} | {(name, axis): size for axis, size in enumerate(sizes)}
        return found

    held, sources = list(map(places, seen)), {}
    for name in seen[0].shape:
        values = [each.shape[name] for each in seen]
        matching = [place for place in held[0] if [own.get(place) for own in held] == values]
        if len(set(values)) == 1 and name != "dtype":  # one value matches by chance, so the name must too
            matching = [place for place in matching if place[0].lower() == name.lower()]
        if matching:
            sources[name] = matching
    return sources


def _column(seen: Sequence[Observation], quantity: Quantity) -> Column:
    return np.array([quantity(each) for each in seen], dtype=np.int64)


def _columns(seen: Sequence[Observation]) -> tuple[dict[str, Column], dict[str, Column]]:
    """The whole numbers of the shapes, and those of the configs."""

    def whole(rows: Sequence[Mapping[str, Any]]) -> dict[str, Column]:
        names = [n for n in rows[0] if all(type(row.get(n)) is int and row[n] > 0 for row in rows)]
        return {name: np.array([row[name] for row in rows]) for name in names if name.isidentifier()}

    knobs = whole([each.config for each in seen])
    return whole([each.shape for each in seen]), dict(sorted(knobs.items(), key=lambda k: k[0] in _OPTIONS))


def _constants(seen: Sequence[Observation]) -> list[int]:
    """Arguments that never change, such as a chunk size."""
    scalars = seen[0].scalars.items()
    return [
        v for name, v in scalars if type(v) is int and v > 1 and all(e.scalars.get(name) == v for e in seen)
    ]
