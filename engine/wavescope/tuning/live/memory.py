"""The memory that checking a config on a shape takes."""

from collections.abc import Sequence

import numpy as np

from wavescope.tuning.shapes import formulas
from wavescope.tuning.shapes.geometry import Floats, Shapes
from wavescope.tuning.shapes.mapping import KernelMapping, Shape

_OUTPUT_BYTES = 32  # the output, the fp32 reference, its scale, and the comparison's temporaries
_OPERAND_COPIES = 2  # the operand, and the copy that a kernel may write to
_WIDENED_BYTES = 4  # an operand in fp32, for the reference
# Elements: of the operands, of those that the reference widens at one time, and of the output.
_BUILT_IN = {
    "gemm": ("batch * k * (m + n)", "batch * k * (m + n)", "batch * m * n"),
    "grouped_gemm": ("k * (m * topk + experts * n)", "k * (m * topk + n)", "m * topk * n"),
    "attention": (
        "batch * head_dim * (heads * seq_q + 2 * kv_heads * seq_kv) + seq_q * seq_kv",
        "heads * head_dim * (seq_q + 4 * seq_kv) + seq_q * seq_kv",
        "batch * heads * seq_q * head_dim",
    ),
}


def bytes_to_check(mapping: KernelMapping, shapes: Sequence[Shape]) -> Floats:
    """A user's kernel is taken to write a quarter of its `elements`. One that needs more fails by itself."""
    batch = Shapes.of(mapping, shapes)
    if mapping.is_built_in:
        operands, widened, output = (formulas.evaluate(f, batch.columns) for f in _BUILT_IN[mapping.name])
    else:
        operands = widened = 0.75 * batch.elements
        output = 0.25 * batch.elements
    item_bytes = np.array([2 if str(shape.get("dtype")).endswith("float16") else 4 for shape in shapes])
    total: Floats = (
        operands * item_bytes * _OPERAND_COPIES + widened * _WIDENED_BYTES + output * _OUTPUT_BYTES
    )
    return total
