import os
import subprocess
import sys
from functools import partial

import torch

from wavescope.kernels.precision import exact_fp32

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


def test_overlapping_users_leave_tf32_off_until_the_last_has_left():
    conv, first, second = torch.backends.cudnn.conv, exact_fp32(), exact_fp32()
    seen = []
    for step in (
        first.__enter__,
        second.__enter__,
        *(partial(user.__exit__, *[None] * 3) for user in (first, second)),
    ):
        step()
        seen.append(conv.fp32_precision)
    assert seen == ["ieee", "ieee", "ieee", "tf32"]
