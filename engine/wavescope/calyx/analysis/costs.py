"""What a primitive costs on an FPGA, roughly: enough to rank designs, never to report.

The figures are those of a Lattice ECP5 at speed grade 6, read from nextpnr's timing reports, and include
the wire that leaves the primitive.
"""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass

from wavescope.calyx.language import syntax as s

LUT_NS = 1.05
REGISTER_NS = 1.2  # from the clock to a reader
_CARRY_NS, _CARRY_BIT_NS = 1.5, 0.035
_BLOCK_RAM_NS = 7.3
_DSP_NS = 6.2
_DSP_BITS = 18
_BLOCK_RAM_FROM_LUT_RAMS = 32  # Yosys takes a block where it would need this many RAMs of 16 by 4
_KINDS = {
    "wire": r"undef|std_(const|wire|slice|bit_slice|pad|cat|signext|float_const)",
    "carry": r"std_(fp_)?s?(add|sub)",
    "order": r"std_(fp_)?s?[lg][te]",
    "equality": r"std_s?n?eq",
    "shift": r"std_s?[lr]sh",
    "multiplier": r"std_(fp_)?s?mult_pipe|pipelined_(fp_s)?mult|std_unsyn_s?mult",
    "divider": r"std_(fp_)?s?div_pipe|(fp_)?sqrt",
    "memory": r"(seq|comb|dyn|std)_mem_d\d",
    "register": r"std_reg",
}


@dataclass(frozen=True, slots=True)
class Part:
    """One primitive, with its parameters filled in."""

    definition: s.Primitive
    kind: str  # a key of `_KINDS`, or "other"
    parameters: Mapping[str, int]

    def bits(self, port: str) -> int:
        ports = (*self.definition.inputs, *self.definition.outputs)
        width = next((p.width for p in ports if p.name == port), 1)
        return width if isinstance(width, int) else self.parameters.get(width, 1)

    @property
    def width(self) -> int:
        return max(
            (self.bits(p.name) for p in (*self.definition.inputs, *self.definition.outputs)), default=1
        )

    @property
    def words(self) -> int:
        return math.prod(size for name, size in self.parameters.items() if re.fullmatch(r"(D\d_)?SIZE", name))

    @property
    def reads_at_once(self) -> bool:
        return self.definition.name.startswith(("comb_mem", "std_mem"))

    @property
    def lut_rams(self) -> int:
        return math.ceil(self.words / 16) * math.ceil(self.bits("read_data") / 4)

    @property
    def is_block_ram(self) -> bool:
        return self.kind == "memory" and not self.reads_at_once and self.lut_rams >= _BLOCK_RAM_FROM_LUT_RAMS

    @property
    def dsps(self) -> int:
        """A product that keeps only its low half needs only the blocks on one side of the diagonal."""
        if self.kind != "multiplier":
            return 0
        side = math.ceil(self.width / _DSP_BITS)
        return side * side if "FRAC_WIDTH" in self.parameters else side * (side + 1) // 2

    def follows(self, port: str) -> list[str]:
        """The inputs that reach this output within a cycle."""
        inputs = [p.name for p in self.definition.inputs]
        if self.reads_at_once and port == "read_data":
            return [name for name in inputs if name.startswith("addr")]
        return inputs if self.definition.comb else []

    def output_ns(self, port: str, *, constant_right: bool = False) -> float:
        """From the inputs that the port follows, or from the clock if there are none."""
        if not self.follows(port) and not (self.definition.comb or self.kind == "wire"):
            return _BLOCK_RAM_NS if self.is_block_ram and port == "read_data" else REGISTER_NS
        if self.kind == "wire" or (self.kind == "shift" and constant_right):
            return 0.0
        narrow = self.width * (1 if constant_right else 2) <= 4  # then it is one LUT
        return {
            "carry": LUT_NS if narrow else carry_ns(self.width),
            "order": LUT_NS if narrow else carry_ns(self.width),
            "equality": gate_ns(self.width * (1 if constant_right else 2)),
            "shift": select_ns(self.width),
            "multiplier": self.inner_ns,
            "memory": self._address_ns + LUT_NS + select_ns(math.ceil(self.words / 16)),
        }.get(self.kind, LUT_NS / 2)

    def input_ns(self, port: str) -> float:
        """From an input to the registers inside."""
        if self.kind == "memory":
            reading = select_ns(math.ceil(self.words / 16)) + LUT_NS
            indexed = self._address_ns + reading * (not self.is_block_ram)
            return LUT_NS * (1 + self.is_block_ram) + indexed * port.startswith("addr")
        if self.kind == "divider":
            return self.inner_ns - REGISTER_NS if port == "right" else gate_ns(self.width) + LUT_NS
        wide_enable = port in ("write_en", "go") and self.width > 4
        return LUT_NS if wide_enable else 0.0

    @property
    def inner_ns(self) -> float:
        """The longest path that starts and ends inside."""
        if self.kind == "multiplier":
            return REGISTER_NS + _DSP_NS + (self.dsps > 1) * 2 * carry_ns(self.width // 2)
        return REGISTER_NS + carry_ns(self.width) + 3 * LUT_NS if self.kind == "divider" else 0.0

    @property
    def _address_ns(self) -> float:
        """Rows that are not a power of two long cost additions."""
        strides = [size for name, size in self.parameters.items() if re.fullmatch(r"D[1-9]_SIZE", name)]
        return sum(carry_ns(8) + LUT_NS * (size.bit_count() - 1) for size in strides)


def part_of(cell: s.Cell, definition: s.Primitive) -> Part:
    kind = next((kind for kind, names in _KINDS.items() if re.fullmatch(names, definition.name)), "other")
    given = zip(definition.parameters, cell.arguments, strict=False)
    return Part(definition, kind, {name: value for name, value in given if isinstance(value, int)})


def carry_ns(bits: int) -> float:
    return _CARRY_NS + bits * _CARRY_BIT_NS


def gate_ns(inputs: int) -> float:
    """A tree of four-input LUTs."""
    return LUT_NS * math.log(max(inputs, 1), 4)


def select_ns(choices: int) -> float:
    """A multiplexer: each choice is a value and its guard."""
    return gate_ns(2 * choices) if choices > 1 else 0.0
