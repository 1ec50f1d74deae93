"""A thin layer over llvmlite's builder, so that a kernel reads as arithmetic and loops.

There are four types: 64-bit integers, floats, vectors of floats, and pointers to floats.
Python numbers take the type of the other operand, and a float spreads over a vector.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

INT = ir.IntType(64)
FLOAT = ir.FloatType()
POINTER = ir.PointerType()
_INT32 = ir.IntType(32)
_VOID = ir.VoidType()


class Value:
    """An SSA value. Adding an integer to a pointer moves it by that many floats."""

    def __init__(self, code: Function, raw: Any) -> None:
        self.code = code
        self.raw = raw

    def _binary(self, other: Operand, integer: str, real: str) -> Value:
        left, right = self.code.unify(self, other)
        return self.code.emit(integer if left.type == INT else real, left, right)

    def _compare(self, operator: str, other: Operand) -> Value:
        left, right = self.code.unify(self, other)
        return self.code.emit("icmp_signed" if left.type == INT else "fcmp_ordered", operator, left, right)

    def __add__(self, other: Operand) -> Value:
        if self.raw.type == POINTER:
            return self.code.emit("gep", self.raw, [self.code.cast(other, INT)], source_etype=FLOAT)
        return self._binary(other, "add", "fadd")

    def __sub__(self, other: Operand) -> Value:
        return self._binary(other, "sub", "fsub")

    def __mul__(self, other: Operand) -> Value:
        return self._binary(other, "mul", "fmul")

    def __truediv__(self, other: Operand) -> Value:
        return self.code.emit("fdiv", *self.code.unify(self, other))

    def __floordiv__(self, other: Operand) -> Value:
        """Quotient of non-negative integers."""
        return self.code.emit("udiv", *self.code.unify(self, other))

    def __mod__(self, other: Operand) -> Value:
        return self.code.emit("urem", *self.code.unify(self, other))

    def __and__(self, other: Value) -> Value:
        return self.code.emit("and_", self.raw, other.raw)

    def __lt__(self, other: Operand) -> Value:
        return self._compare("<", other)

    def __le__(self, other: Operand) -> Value:
        return self._compare("<=", other)

    def __gt__(self, other: Operand) -> Value:
        return self._compare(">", other)

    def __ge__(self, other: Operand) -> Value:
        return self._compare(">=", other)

    def equals(self, other: Operand) -> Value:
        return self._compare("==", other)

    def ceil_div(self, other: Operand) -> Value:
        return (self + other - 1) // other

    def min(self, other: Operand) -> Value:
        """The lesser; `self` if either is NaN."""
        return (self > other).choose(other, self)

    def max(self, other: Operand) -> Value:
        """The greater; `self` if either is NaN."""
        return (self < other).choose(other, self)

    def choose(self, if_true: Operand, if_false: Operand) -> Value:
        return self.code.emit("select", self.raw, *self.code.unify(if_true, if_false))

    def fma(self, factor: Operand, term: Operand) -> Value:
        """self * factor + term, over vectors."""
        vector = self.code.vector
        operands = [self.code.cast(x, vector) for x in (self, factor, term)]
        return self.code.external(f"llvm.fmuladd.v{self.code.lanes}f32", vector, *operands)

    def to_float(self) -> Value:
        return self.code.emit("sitofp", self.raw, FLOAT)

    def to_pointer(self) -> Value:
        return self.code.emit("inttoptr", self.raw, POINTER)

    def is_set(self) -> Value:
        """Whether a pointer is not null."""
        return self.code.emit("ptrtoint", self.raw, INT) > 0

    def scalar(self) -> Value:
        return self.code.emit("load", self.raw, typ=FLOAT, align=4)

    def integer(self, index: Operand) -> Value:
        """Element `index` of an array of 64-bit integers."""
        return self.code.emit("load", (self + self.code.value(index) * 2).raw, typ=INT, align=8)

    def load(self, count: Value | None = None) -> Value:
        """A vector; with `count`, only that many lanes are read and the others are zero."""
        code = self.code
        if count is None:
            return code.emit("load", self.raw, typ=code.vector, align=4)
        operands = (self.raw, _INT32(4), code.mask(count), code.vector(None))
        return code.external(f"llvm.masked.load.v{code.lanes}f32.p0", code.vector, *operands)

    def store(self, value: Value, count: Value | None = None) -> None:
        code = self.code
        if count is None:
            code.builder.store(value.raw, self.raw, align=4)
        else:
            operands = (value.raw, self.raw, _INT32(4), code.mask(count))
            code.external(f"llvm.masked.store.v{code.lanes}f32.p0", _VOID, *operands)

    def prefetch(self, locality: int = 3) -> None:
        """Hint at a coming read. Any address is allowed, valid or not."""
        self.code.external("llvm.prefetch.p0", _VOID, self.raw, _INT32(0), _INT32(locality), _INT32(1))


Operand = Value | int | float


class Variable:
    """A value that changes in a loop or a branch. LLVM moves it to a register."""

    def __init__(self, code: Function, initial: Value) -> None:
        self._code = code
        self._type = initial.raw.type
        self._slot = code.stack(self._type, 1).raw
        self.set(initial)

    def get(self) -> Value:
        return self._code.emit("load", self._slot, typ=self._type)

    def set(self, value: Operand) -> None:
        self._code.builder.store(self._code.cast(value, self._type), self._slot)


class Function:
    """A function without a result, under construction. Use it as a context manager."""

    def __init__(self, module: Any, name: str, parameters: Sequence[Any], lanes: int) -> None:
        self.lanes = lanes
        self.vector = ir.VectorType(FLOAT, lanes)
        self.raw = ir.Function(module, ir.FunctionType(_VOID, parameters), name)
        self.raw.attributes.add("noinline")
        self.raw.attributes.add("nounwind")
        self._entry = ir.IRBuilder(self.raw.append_basic_block())
        self._body = self.raw.append_basic_block()
        self.builder = ir.IRBuilder(self._body)
        self.arguments = [Value(self, argument) for argument in self.raw.args]

    def __enter__(self) -> Function:
        return self

    def __exit__(self, *_: object) -> None:
        self._entry.branch(self._body)
        self.builder.ret_void()

    def emit(self, instruction: str, *operands: Any, **options: Any) -> Value:
        return Value(self, getattr(self.builder, instruction)(*operands, **options))

    def value(self, operand: Operand) -> Value:
        if isinstance(operand, Value):
            return operand
        return Value(self, INT(operand) if isinstance(operand, int) else FLOAT(operand))

    def spread(self, operand: Operand) -> Value:
        return Value(self, self.cast(operand, self.vector))

    def cast(self, operand: Operand, target: Any) -> Any:
        if not isinstance(operand, Value):
            return target([float(operand)] * self.lanes) if target == self.vector else target(operand)
        if target == self.vector and operand.raw.type == FLOAT:
            first = self.builder.insert_element(target(ir.Undefined), operand.raw, _INT32(0))
            return self.builder.shuffle_vector(first, first, ir.VectorType(_INT32, self.lanes)(None))
        return operand.raw

    def unify(self, left: Operand, right: Operand) -> tuple[Any, Any]:
        types = [x.raw.type for x in (left, right) if isinstance(x, Value)] or [self.value(left).raw.type]
        target = self.vector if self.vector in types else types[0]
        return self.cast(left, target), self.cast(right, target)

    def lane_numbers(self) -> Value:
        return Value(self, self.vector([float(lane) for lane in range(self.lanes)]))

    def mask(self, count: Value) -> Any:
        return (self.lane_numbers() < count.to_float()).raw

    def stack(self, element: Any, count: int) -> Value:
        slot = self._entry.alloca(element, size=count)
        slot.type = POINTER  # llvmlite still gives stack slots a typed pointer
        return Value(self, slot)

    def variable(self, initial: Operand) -> Variable:
        return Variable(self, self.value(initial))

    def external(self, name: str, result: Any, *operands: Any) -> Value:
        """Call an LLVM intrinsic or a function of the C library."""
        module = self.raw.module
        if name not in module.globals:
            ir.Function(module, ir.FunctionType(result, [x.type for x in operands]), name)
        return self.emit("call", module.globals[name], operands)

    def call(self, callee: Function, *operands: Operand) -> None:
        pairs = zip(operands, callee.raw.args, strict=True)
        self.builder.call(callee.raw, [self.cast(operand, formal.type) for operand, formal in pairs])

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        with self.builder.if_then(condition.raw):
            yield

    @contextmanager
    def loop(self, start: Operand, stop: Operand, step: Operand = 1) -> Iterator[Value]:
        """`for index in range(start, stop, step)`, with a positive step."""
        index = self.variable(start)
        with self.repeat() as leave_unless:
            current = index.get()
            leave_unless(current < stop)
            yield current
            index.set(current + step)

    @contextmanager
    def claim(self, counter: Value, stop: Value) -> Iterator[Value]:
        """Loop over the numbers below `stop` that this thread draws from a shared counter."""
        with self.repeat() as leave_unless:
            drawn = self.emit("atomic_rmw", "add", counter.raw, INT(1), "monotonic")
            leave_unless(drawn < stop)
            yield drawn

    @contextmanager
    def repeat(self) -> Iterator[Any]:
        """A loop whose body calls what this yields, once, with the condition for going on."""
        head, body, done = (self.raw.append_basic_block() for _ in range(3))

        def leave_unless(condition: Value) -> None:
            self.builder.cbranch(condition.raw, body, done)
            self.builder.position_at_end(body)

        self.builder.branch(head)
        self.builder.position_at_end(head)
        yield leave_unless
        self.builder.branch(head)
        self.builder.position_at_end(done)
