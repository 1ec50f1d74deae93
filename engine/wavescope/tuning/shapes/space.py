"""The shapes that a tuning run covers, and the `name=value` settings that change them."""

import itertools
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from wavescope.errors import LimitError
from wavescope.tuning.errors import TuningError
from wavescope.tuning.shapes.mapping import refuse_oversize

MAX_SPECIALIZATIONS = 16  # each takes a whole calibration

Size = int | tuple[int, int] | list[int]
"""One size, a range `(lowest, highest)`, or a list to choose from."""

_WORDS = {"true": 1, "false": 0, "fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}


@dataclass(frozen=True, slots=True)
class Space:
    sizes: Mapping[str, Size]
    specializations: Mapping[str, list[Any]] = field(default_factory=dict)
    """Each combination of these values is calibrated by itself."""
    allowed: Mapping[str, list[Any]] = field(default_factory=dict)
    """What a specialization key may be set to; a key not listed here takes values of its default's type."""

    def __post_init__(self) -> None:
        for name, size in self.sizes.items():
            _check_size(name, size)
        count = math.prod(len(values) for values in self.specializations.values())
        if not 1 <= count <= MAX_SPECIALIZATIONS:
            raise LimitError(
                f"A run tunes 1 to {MAX_SPECIALIZATIONS} specializations; these settings make {count}."
            )

    def holds(self, shape: Mapping[str, Any]) -> bool:
        """Whether each size lies between the least and the most of its dimension."""
        return all(bounds(size)[0] <= shape[name] <= bounds(size)[1] for name, size in self.sizes.items())

    def each_specialization(self) -> list[dict[str, Any]]:
        combinations = itertools.product(*self.specializations.values())
        return [dict(zip(self.specializations, values, strict=True)) for values in combinations]

    def with_settings(self, settings: Mapping[str, str]) -> "Space":
        """Apply settings such as m="1:4096", n="1024,4096" and dtype="bfloat16". Names may be in any case."""
        sizes, specializations = dict(self.sizes), dict(self.specializations)
        names = [*sizes, *specializations]
        for given, text in settings.items():
            alike = [name for name in names if name.lower() == given.strip().lower()]
            if given not in names and len(alike) != 1:
                raise TuningError(f"This kernel has no setting {given!r}. It has {', '.join(names)}.")
            name = given if given in names else alike[0]
            if name in sizes:
                sizes[name] = _parse_size(name, text)
            else:
                values = (self._parse_value(name, part) for part in text.split(","))
                specializations[name] = list(dict.fromkeys(values))
        return Space(sizes, specializations, self.allowed)

    def _parse_value(self, name: str, text: str) -> Any:
        word = text.strip().lower() if name in self.allowed else text.strip()
        value: Any = _WORDS.get(word.lower(), word)
        example = self.specializations[name][0]
        try:
            value = bool(int(value)) if isinstance(example, bool) else type(example)(value)
        except (ValueError, TypeError):
            raise TuningError(f"{name} takes values such as {example}, not {text!r}.") from None
        if name in self.allowed and value not in self.allowed[name]:
            raise TuningError(f"Here {name} can be {', '.join(map(str, self.allowed[name]))}; not {text!r}.")
        return value


def bounds(size: Size) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else (min(size), max(size))


def is_fixed(size: Size) -> bool:
    return len(set(bounds(size))) == 1


def _parse_size(name: str, text: str) -> Size:
    if re.fullmatch(r"\s*\d{1,3}(,\d{3})*,0\d\d(,\d{3})*\s*", text):
        raise TuningError(f"{name}={text}: commas separate sizes, so write a number without them.")
    for part in re.split("[:,]", text):
        refuse_oversize(name, part.strip())
    number = r"\s*\d{1,20}\s*"
    if re.fullmatch(f"{number}:{number}", text):
        lowest, highest = map(int, text.split(":"))
        return (lowest, highest)
    if re.fullmatch(f"{number}(,{number})*", text):
        return sorted({int(part) for part in text.split(",")})
    raise TuningError(f"{name}={text}: give a size (4096), a range (1:4096) or a list (1024,4096).")


def _check_size(name: str, size: object) -> None:
    numbers: list[Any] = list(size) if isinstance(size, tuple | list) else [size]
    if not numbers or not all(isinstance(number, int) and number >= 1 for number in numbers):
        raise TuningError(f"Sizes of {name} must be whole numbers of at least 1, not {size!r}.")
    if isinstance(size, tuple) and (len(size) != 2 or size[0] > size[1]):
        raise TuningError(f"A range of {name} runs from its lowest to its highest size, not {size!r}.")
    refuse_oversize(name, max(numbers))
