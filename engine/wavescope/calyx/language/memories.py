"""Calyx's `.data` files: JSON numbers in three formats, to and from the words of a memory."""

import json
import math
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation, localcontext
from fractions import Fraction
from typing import Any

from wavescope.calyx.errors import DataError
from wavescope.calyx.language import syntax as s
from wavescope.calyx.language.design import Design
from wavescope.errors import LimitError

MAX_DATA_BYTES = 128 << 20
MAX_WORDS = 1 << 24  # each is a Python int, once for every build that is compared
MAX_WIDTH = 4096
_FLOAT_CODES = {16: ">e", 32: ">f", 64: ">d"}
_TYPES = ("bitnum", "fixed_point", "ieee754_float")

Words = Sequence[int | None]  # None is a word with unknown bits


@dataclass(frozen=True, slots=True)
class Format:
    numeric_type: str
    is_signed: bool
    width: int
    frac_width: int = 0

    def encode(self, value: object) -> int:
        """Fixed-point values round to the nearest step. ValueError says why a value does not fit."""
        number = value if type(value) is int else _decimal(value)
        if self.numeric_type == "ieee754_float":
            return int.from_bytes(struct.pack(_FLOAT_CODES[self.width], float(number)))
        if isinstance(number, Decimal) and not (number.is_finite() and abs(number.adjusted()) < MAX_WIDTH):
            raise ValueError("is out of range")
        scaled = (number if isinstance(number, int) else Fraction(number)) * (1 << self.frac_width)
        steps = round(scaled)
        if self.numeric_type == "bitnum" and steps != scaled:
            raise ValueError("is not a whole number")
        low = -(1 << (self.width - 1)) if self.is_signed else 0
        if not low <= steps < low + (1 << self.width):
            raise ValueError(f"does not fit {self.width} {'signed' if self.is_signed else 'unsigned'} bits")
        return steps % (1 << self.width)

    def decode(self, word: int | None) -> int | float | str | None:
        """As Calyx's tools print results: fixed point is a decimal string, and so exact."""
        if word is None:
            return None
        if self.numeric_type == "ieee754_float":
            number: float = struct.unpack(_FLOAT_CODES[self.width], word.to_bytes(self.width // 8))[0]
            return number if math.isfinite(number) else str(number)
        steps = word - (1 << self.width) if self.is_signed and word >> (self.width - 1) else word
        if self.numeric_type == "bitnum":
            return steps
        with localcontext(prec=2 * self.width + 2):
            return f"{Decimal(steps) / (1 << self.frac_width):f}"


@dataclass(frozen=True, slots=True)
class Memory:
    format: Format
    shape: tuple[int, ...]
    words: tuple[int, ...]

    def values(self, words: Words) -> list[Any]:
        """`words` as numbers, nested like the input."""
        nested: list[Any] = [self.format.decode(word) for word in words]
        for size in reversed(self.shape[1:]):
            nested = [nested[start : start + size] for start in range(0, len(nested), size)]
        return nested


def read_memories(text: str | None, design: Design, name: str = "the data") -> dict[str, Memory]:
    """The first contents of each `@external` memory of the entry component."""
    wanted = _external_memories(design)
    if text is None:
        if wanted:
            names = ", ".join(wanted)
            raise DataError(f"The program has external memories ({names}). Give them with --data.")
        return {}
    try:
        entries = json.loads(text, parse_float=Decimal, parse_constant=Decimal)
    except (ValueError, RecursionError, InvalidOperation) as error:
        raise DataError(f"{name} is not JSON: {error}.") from None
    if not isinstance(entries, dict):
        raise DataError(f"{name} must be a JSON object with one key for each external memory.")
    if missing := [memory for memory in wanted if memory not in entries]:
        raise DataError(f"{name} lacks {', '.join(missing)}. It has: {', '.join(entries) or 'nothing'}.")
    return {m: _memory(entries[m], *wanted[m], where=f"{name}, memory {m}") for m in wanted}


def results(memories: Mapping[str, Memory], words: Mapping[str, Words]) -> dict[str, list[Any]]:
    return {name: memory.values(words[name]) for name, memory in memories.items()}


def _external_memories(design: Design) -> dict[str, tuple[int, int]]:
    """Width and number of words, by name."""
    found = {}
    for cell in design.entry.cells:
        primitive = design.definitions.get(cell.prototype)
        external = s.attribute(cell.attributes, "external") and "mem" in cell.prototype
        if external and isinstance(primitive, s.Primitive):
            given = zip(primitive.parameters, cell.arguments, strict=False)
            values = {key: value for key, value in given if isinstance(value, int)}
            sizes = [value for key, value in values.items() if key.endswith("SIZE") and "IDX" not in key]
            found[cell.name] = values.get("WIDTH", 0), math.prod(sizes)
    if sum(size for _, size in found.values()) > MAX_WORDS:
        raise LimitError(f"The external memories hold more than {MAX_WORDS:,} words.")
    return found


def _memory(entry: object, width: int, size: int, where: str) -> Memory:
    if not isinstance(entry, dict) or not isinstance(entry.get("data"), list):
        raise DataError(f'{where}: expected {{"data": [...], "format": {{...}}}}.')
    form = _format(entry.get("format"), where)
    values = entry["data"]
    shape = [len(entry["data"])]
    while any(isinstance(value, list) for value in values):
        if not all(isinstance(row, list) and len(row) == len(values[0]) for row in values):
            raise DataError(f"{where}: its rows differ in length.")
        shape.append(len(values[0]))
        values = [value for row in values for value in row]
    if len(values) != size or not size:
        raise DataError(f"{where}: {len(values)} values are given, but the program's memory holds {size}.")
    words = []
    for index, value in enumerate(values):
        try:
            words.append(form.encode(value))
        except (ValueError, OverflowError) as error:
            reason = "is out of range" if isinstance(error, OverflowError) else error
            raise DataError(f"{where}: value {index}, {str(value)[:40]}, {reason}.") from None
    if width and width != form.width:
        # Generators are loose about the width of plain numbers, which is harmless while every value fits.
        common_bits = min(width, form.width - form.is_signed)
        if form.numeric_type != "bitnum" or max(words) >> common_bits:
            raise DataError(
                f"{where}: the format is {form.width} bits wide, but the program's memory is {width}."
            )
        form = Format("bitnum", form.is_signed and width > form.width, width)
    return Memory(form, tuple(shape), tuple(words))


def _format(entry: object, where: str) -> Format:
    if not isinstance(entry, dict) or (kind := str(entry.get("numeric_type")).lower()) not in _TYPES:
        raise DataError(f'{where}: "format" needs a "numeric_type": {", ".join(_TYPES)}.')
    if not isinstance(entry.get("is_signed"), bool):
        raise DataError(f'{where}: "format" needs "is_signed": true or false.')
    given = {key: entry[key] for key in ("width", "int_width", "frac_width") if entry.get(key) is not None}
    if not all(type(bits) is int and 0 <= bits <= MAX_WIDTH for bits in given.values()):
        raise DataError(f"{where}: widths must be whole numbers up to {MAX_WIDTH}.")
    width = given.get("width", 0)
    fraction = 0
    if kind == "fixed_point":
        width = given.get("width", sum(given.values()))
        fraction = given.get("frac_width", width - given.get("int_width", 0))
        adds_up = given.get("int_width", width - fraction) == width - fraction
        if len(given) < 2 or not 0 <= fraction <= width or not adds_up:
            raise DataError(f"{where}: fixed point needs two of width, int_width and frac_width that add up.")
    if not width or (kind == "ieee754_float" and width not in _FLOAT_CODES):
        raise DataError(f'{where}: "format" needs a "width" (16, 32 or 64 for floating point).')
    return Format(kind, entry["is_signed"], width, fraction)


def _decimal(value: object) -> Decimal:
    try:
        if isinstance(value, Decimal | str):
            return Decimal(value)
    except InvalidOperation:
        pass
    raise ValueError("is not a number")
