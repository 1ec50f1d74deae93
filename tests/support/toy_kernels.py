"""Kernels for `wavescope tune`, each with configs that go wrong in their own way. Loaded as a user's file."""

import os
import signal
import time
from dataclasses import replace
from pathlib import Path

import torch

from wavescope import KernelSpec


def double(x, block, mood):
    if mood == "crashes":
        os.kill(os.getpid(), signal.SIGKILL)
    if mood == "hangs":
        time.sleep(600)
    if mood == "raises":
        raise ValueError("no room for <this> tile")
    out = torch.empty_like(x)
    for start in range(0, len(x) - (block if mood == "skips a tile" else 0), block):
        out[start : start + block] = x[start : start + block] * 2
    x.zero_()  # later configs must not see this
    return out


def moods(*names):
    return [{"block": block, "mood": "fine"} for block in (8, 64)] + [{"block": 8, "mood": m} for m in names]


def inputs(device, rows, columns):
    return torch.rand(rows, columns) + 1


spec = KernelSpec(
    sizes={"rows": (1, 200), "columns": (16, 64)},
    grid="cdiv(rows, block)",
    loops="columns",
    inputs=inputs,
    configs=moods("raises", "skips a tile"),
    run=double,
    reference=lambda x: x * 2,
    vendor={"add": lambda x: x + x},
    runs_on="cpu",
)
deadly = replace(spec, configs=moods("crashes", "hangs"))
hopeless = replace(spec, configs=moods("raises")[2:])


def inputs_that_kill_one_worker(device, rows, columns):
    marker = Path(os.environ["RAY_TMPDIR"], "killed") if "NODE" in os.environ else None
    if marker and rows == 1 and not marker.exists():
        marker.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return inputs(device, rows, columns)


unlucky = replace(spec, inputs=inputs_that_kill_one_worker)
unreferenced = replace(spec, reference=None, configs=moods("skips a tile", "crashes"))
