"""How a register tile multiplies each pair of element types on each CPU.

Operands travel as 32-bit words of one, two or four neighbours along k. A step multiplies one word of x,
spread over a vector, by a vector of weights' words, and adds each lane's products to its sum.
"""

from dataclasses import dataclass
from typing import Any

from llvmlite import ir

from wavescope.kernels.cpu.codegen.ir import Function, Value
from wavescope.kernels.cpu.codegen.jit import Vectors
from wavescope.kernels.cpu.elements import BYTES, FP32, Precision

_BYTE, _SHORT, _WORD = ir.IntType(8), ir.IntType(16), ir.IntType(32)
_PMADDUBSW = {4: "ssse3.pmadd.ub.sw.128", 8: "avx2.pmadd.ub.sw", 16: "avx512.pmaddubs.w.512"}
_PMADDWD = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}


class _Bfloat(ir.Type):  # type: ignore[misc]
    """LLVM's bfloat, which llvmlite lacks."""

    intrinsic_name = "bf16"

    def _to_string(self) -> str:
        return "bfloat"


BFLOAT = _Bfloat()


@dataclass(frozen=True, slots=True)
class Product:
    precision: Precision = FP32
    dots: tuple[str, ...] = ()  # as in `Vectors`

    @staticmethod
    def on(vectors: Vectors, precision: Precision) -> "Product":
        return Product(precision, vectors.dots)

    @property
    def x_type(self) -> str:
        """What holds x in memory. Without an instruction for its own type, the next wider one does."""
        weights, activations, _ = self.precision
        if activations == "int8":
            return "int8" if {"vpdpbusd", "sdot", "pmaddubsw"} & set(self.dots) else "int16"
        if activations == "bf16":
            return "bf16" if weights == "bf16" and {"vdpbf16ps", "bfdot"} & set(self.dots) else "fp32"
        return activations

    @property
    def x_per_word(self) -> int:
        return 4 // BYTES[self.x_type]

    @property
    def parts(self) -> int:
        """Words of x to one word of weights."""
        return self.precision.per_word // self.x_per_word

    @property
    def integer(self) -> bool:
        return self.x_type.startswith("int")

    @property
    def unsigned_weights(self) -> bool:
        """x86 wants one side unsigned. Weights are read plus 128, so each sum lacks -128 times that of x."""
        return self.x_type == "int8" and "sdot" not in self.dots

    @property
    def saturates(self) -> bool:
        """pmaddubsw sums two products in 16 bits, so two neighbours in x may add up to 128 at most."""
        return self.unsigned_weights and "vpdpbusd" not in self.dots

    def zero(self, code: Function) -> Value:
        return Value(code, vector_of(code, _WORD)(None)) if self.integer else code.spread(0.0)

    def offset(self, word: Value) -> Value:
        """The integer in this word, in every lane."""
        return Value(word.code, view(self.factor(word), _WORD))

    def factor(self, word: Value) -> Value:
        """A word of x in every lane."""
        return word.code.spread(word.scalar())

    def weights(self, words: Value, part: int) -> Value:
        """The weights that meet word `part` of x, in its type.

        A narrow weight is widened by one shift, after a load that is moved so as to leave it at one end of
        its lane. So int8 weights meet int16 x in the order 0, 2, 1, 3.
        """
        code = words.code
        if self.unsigned_weights:
            return code.emit("xor", view(words.load(), _BYTE), _filled(code, _BYTE, -128))
        if self.parts == 1:
            return words.load()
        if self.precision.weights == "bf16":
            return _floats(code.emit("shl", _moved(words, 2 * part, _WORD), _filled(code, _WORD, 16)))
        lane = _SHORT if self.integer else _WORD
        loaded = _moved(words, part + 1 - self.parts, lane)
        widened = code.emit("ashr", loaded, _filled(code, lane, lane.width - 8))
        return widened if self.integer else code.emit("sitofp", widened.raw, code.vector)

    def add(self, total: Value, factor: Value, weights: Value) -> Value:
        if self.x_type == "fp32":
            return factor.fma(weights, total)
        return {"bf16": self._add_bf16, "int16": self._add_int16, "int8": self._add_int8}[self.x_type](
            total, factor, weights
        )

    def _add_bf16(self, total: Value, factor: Value, weights: Value) -> Value:
        lanes = total.code.lanes
        name = f"x86.avx512bf16.dpbf16ps.{32 * lanes}" if "vdpbf16ps" in self.dots else None
        operands = (view(weights, BFLOAT), view(factor, BFLOAT))
        return instruction(name or "aarch64.neon.bfdot.v4f32.v8bf16", total, *operands)

    def _add_int8(self, total: Value, factor: Value, weights: Value) -> Value:
        if self.saturates:
            code = total.code
            name = f"llvm.x86.{_PMADDUBSW[code.lanes]}"
            pairs = code.external(name, vector_of(code, _SHORT), view(weights, _BYTE), view(factor, _BYTE))
            return self._add_int16(total, Value(code, _filled(code, _SHORT, 1)), pairs)
        if self.unsigned_weights:
            name = f"x86.avx512.vpdpbusd.{32 * total.code.lanes}"
            return instruction(name, total, view(weights, _WORD), view(factor, _WORD))
        return instruction("aarch64.neon.sdot.v4i32.v16i8", total, view(weights, _BYTE), view(factor, _BYTE))

    def _add_int16(self, total: Value, factor: Value, weights: Value) -> Value:
        code = total.code
        if "vpdpbusd" in self.dots:
            name = f"x86.avx512.vpdpwssd.{32 * code.lanes}"
            return instruction(name, total, view(weights, _WORD), view(factor, _WORD))
        operands = (view(weights, _SHORT), view(factor, _SHORT))
        if "pmaddwd" in self.dots:
            pairs = code.external(f"llvm.x86.{_PMADDWD[code.lanes]}", total.raw.type, *operands).raw
            return _opaque(code.emit("add", total.raw, pairs))
        wide = ir.VectorType(_WORD, 2 * code.lanes)
        products = code.builder.mul(*(code.builder.sext(operand, wide) for operand in operands))
        orders = (vector_of(code, _WORD)(list(range(first, wide.count, 2))) for first in (0, 1))
        even, odd = (code.builder.shuffle_vector(products, products, order) for order in orders)
        return code.emit("add", total.raw, code.builder.add(even, odd))

    def as_floats(self, total: Value) -> Value:
        return total.code.emit("sitofp", total.raw, total.code.vector) if self.integer else total


def instruction(name: str, total: Value, *operands: Any) -> Value:
    """A dot-product instruction that adds to `total`."""
    return total.code.external(f"llvm.{name}", total.raw.type, total.raw, *operands)


def vector_of(code: Function, element: Any) -> Any:
    """A whole register of this element."""
    return ir.VectorType(element, code.lanes * 32 // getattr(element, "width", 16))


def view(vector: Value, element: Any) -> Any:
    return vector.code.builder.bitcast(vector.raw, vector_of(vector.code, element))


def bf16_vector(halves: Value) -> Value:
    """A vector of floats from as many bf16 numbers in memory."""
    code = halves.code
    loaded = code.builder.load(halves.raw, typ=ir.VectorType(_SHORT, code.lanes), align=2)
    return _floats(
        code.emit("shl", code.builder.zext(loaded, vector_of(code, _WORD)), _filled(code, _WORD, 16))
    )


def _floats(vector: Value) -> Value:
    return vector.code.emit("bitcast", vector.raw, vector.code.vector)


def _filled(code: Function, element: Any, number: int) -> Any:
    kind = vector_of(code, element)
    return kind([number] * kind.count)


def _moved(words: Value, by_bytes: int, element: Any) -> Any:
    builder = words.code.builder
    start = builder.gep(words.raw, [_WORD(by_bytes)], source_etype=_BYTE)
    return builder.load(start, typ=vector_of(words.code, element), align=1)


def _opaque(total: Value) -> Value:
    """Stops LLVM from regrouping a chain of integer sums, which would take more registers than there are."""
    kind = ir.FunctionType(total.raw.type, [total.raw.type])
    return total.code.emit("asm", kind, "", "=v,0", [total.raw], side_effect=True)
