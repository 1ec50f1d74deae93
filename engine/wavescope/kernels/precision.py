"""Full fp32 arithmetic in PyTorch's libraries, for a reference that a kernel is checked against."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch

_LOCK = threading.Lock()
_USERS: list[None] = []
_UNDO = ExitStack()


@contextmanager
def exact_fp32() -> Iterator[None]:
    """Turn off TF32 and bf16 shortcuts in fp32 products and convolutions, for the whole process.

    cuDNN uses TF32 by default, and cuBLAS does under TORCH_ALLOW_TF32_CUBLAS_OVERRIDE=1. TF32 keeps ten
    bits, so a correct kernel would differ from such a reference by about 1e-3. Threads may overlap
    here; the last to leave restores the settings.
    """
    with _LOCK:
        if not _USERS:
            _UNDO.enter_context(_switched_off())
        _USERS.append(None)
    try:
        yield
    finally:
        with _LOCK:
            _USERS.pop()
            if not _USERS:
                _UNDO.close()


@contextmanager
def _switched_off() -> Iterator[None]:
    backends: Any = torch.backends
    cudnn, mkldnn = backends.cudnn, backends.mkldnn
    operators = (backends.cuda.matmul, cudnn.conv, cudnn.rnn, mkldnn.matmul, mkldnn.conv, mkldnn.rnn)
    with ExitStack() as undo:
        for operator in operators:
            undo.callback(_restore, operator, operator.fp32_precision)
        # PyTorch's older switches raise when read if they disagree with the operators', so both kinds are
        # set. One that raises already is left as the caller has it.
        with suppress(RuntimeError):
            undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            torch.set_float32_matmul_precision("highest")
        with suppress(RuntimeError):
            undo.callback(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
            cudnn.allow_tf32 = False
        for operator in operators:
            operator.fp32_precision = "ieee"
        yield


def _restore(operator: Any, precision: str) -> None:
    """Where inheriting gives the same precision, the operator goes on following its backend's setting."""
    operator.fp32_precision = "none"
    if operator.fp32_precision != precision:
        operator.fp32_precision = precision
