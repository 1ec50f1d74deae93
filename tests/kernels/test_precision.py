import os
import subprocess
import sys

# The switches belong to the process, and the override is read when PyTorch starts.
PROGRAM = """
import torch
from torch import backends
from wavescope.kernels.precision import exact_fp32

def switches():
    operators = (backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn, backends.mkldnn.matmul)
    found = [operator.fp32_precision for operator in operators]
    for older in (backends.cuda.matmul, backends.cudnn):
        try:
            found.append(older.allow_tf32)
        except RuntimeError:
            found.append("mixed")
    return found

def check():
    before = switches()
    with exact_fp32():
        with exact_fp32():
            pass
        inside = switches()
    assert inside[:4] == ["ieee"] * 4, inside
    assert all(now is False or was == "mixed" for was, now in zip(before[4:], inside[4:])), (before, inside)
    assert switches() == before, (before, switches())

assert switches()[4:] == [True, True]
check()
torch.set_float32_matmul_precision("medium")
check()
torch.set_float32_matmul_precision("highest")
backends.cudnn.allow_tf32 = False
check()
backends.cuda.matmul.fp32_precision = backends.cudnn.conv.fp32_precision = "tf32"
check()
"""


def test_tf32_is_off_inside_and_as_it_was_afterwards_however_it_was_turned_on():
    environment = os.environ | {"TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": "1"}
    done = subprocess.run([sys.executable, "-c", PROGRAM], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
