"""The element types of a GEMM's operands. Results, biases and residuals are always fp32."""

from typing import NamedTuple

from wavescope.errors import WavescopeError

BYTES = {"fp32": 4, "bf16": 2, "int16": 2, "int8": 1}
GROUPS = (32, 64, 128)
_ACTIVATIONS_BY_WEIGHTS = {
    "fp32": ("fp32",),
    "bf16": ("fp32", "bf16"),
    "int16": ("int16",),
    "int8": ("fp32", "bf16", "int16", "int8"),
}
DEPTH_UNIT = 32  # k is padded to this, so that whole vectors of x can be converted


class PrecisionError(WavescopeError):
    """No kernel has these element types."""


class Precision(NamedTuple):
    """Written as weights-activations: "bf16-fp32", or "int8g32-int16" for a scale to each 32 weights.

    Integer weights have one scale a row, or one for each `group` along k. int8 activations are scaled as the
    weights are, and int16 activations by row. Activations are given in fp32, and the kernel converts them.
    """

    weights: str = "fp32"
    activations: str = "fp32"
    group: int = 0

    def __str__(self) -> str:
        return f"{self.storage}-{self.activations}"

    @staticmethod
    def parse(text: str) -> "Precision":
        if text not in NAMES and text not in DTYPES:
            raise PrecisionError(f"Unknown precision {text!r}; choose from {', '.join(NAMES)}.")
        return NAMES.get(text) or DTYPES[text]

    @property
    def dtype(self) -> str:
        """Its name in a table of timings."""
        return next((name for name, precision in DTYPES.items() if precision == self), str(self))

    @property
    def storage(self) -> str:
        """Precisions of one storage share their packed weights."""
        return f"{self.weights}g{self.group}" if self.group else self.weights

    @property
    def stored(self) -> "Precision":
        """The one precision that stands for all of this storage."""
        return self._replace(activations=_ACTIVATIONS_BY_WEIGHTS[self.weights][0])

    @property
    def scaled(self) -> bool:
        return self.weights.startswith("int")

    @property
    def per_word(self) -> int:
        """Neighbours along k that share 32 bits of a packed weight, as dot-product instructions read them."""
        return 4 // BYTES[self.weights]

    @property
    def depth_unit(self) -> int:
        """k and its blocks are multiples of this."""
        return 1 if self == FP32 else self.group or DEPTH_UNIT

    def column_bytes(self, k: int) -> int:
        """Of one output's packed weights and their bf16 scales."""
        depth = -(-k // self.depth_unit) * self.depth_unit
        return depth * BYTES[self.weights] + 2 * self.scaled * (depth // (self.group or depth))


FP32 = Precision()
DTYPES = {
    "float32": FP32,
    "bfloat16": Precision("bf16", "bf16"),
    "int16": Precision("int16", "int16"),
    "int8": Precision("int8", "int8"),
}
"""The names by which timings know the precisions that have one type for both operands."""
NAMES = {
    str(precision): precision
    for weights, activations in _ACTIVATIONS_BY_WEIGHTS.items()
    for group in ((0, *GROUPS) if weights == "int8" else (0,))
    for precision in (Precision(weights, each, group) for each in activations)
}
