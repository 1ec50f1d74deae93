"""Checks that the CPU and Triton kernels share. Both read raw memory, so a wrong shape must stop here."""

from torch import Tensor

from wavescope.errors import WavescopeError


class OperandError(WavescopeError):
    """A tensor or tile does not suit a kernel."""


def describe(tensor: Tensor) -> str:
    return f"{list(tensor.shape)} {tensor.dtype} on {tensor.device}"


def check_attention(q: Tensor, k: Tensor, v: Tensor) -> None:
    a, b = q.shape, k.shape
    if len(a) != 4 or len(b) != 4 or v.shape != b or (a[0], a[3]) != (b[0], b[3]) or not b[1] or a[1] % b[1]:
        raise OperandError(
            "Attention takes q [batch, heads, seq_q, dim] and k, v [batch, kv_heads, seq_kv, dim], with "
            f"heads a multiple of kv_heads; got {list(a)}, {list(b)} and {list(v.shape)}."
        )


def check_alike(*tensors: Tensor) -> None:
    if len({(tensor.dtype, tensor.device) for tensor in tensors}) > 1:
        raise OperandError(
            f"Operands must share a dtype and a device; got {', '.join(map(describe, tensors))}."
        )
