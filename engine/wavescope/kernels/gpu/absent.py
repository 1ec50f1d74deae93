"""What a kernel's module is told when it asks Triton or PyTorch about a GPU that is not here."""

import ast
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime import interpreter

from wavescope.kernels.gpu.launches import first_configs

INTERPRETER = "interpreter"


@dataclass(frozen=True, slots=True)
class AbsentGpu:
    """As much of a Triton driver as importing and compiling a kernel need."""

    arch: str
    """Such as "sm_90" or "gfx942", or INTERPRETER."""
    name: str = ""
    sm_count: int = 1
    shared_bytes: int = 0

    def get_current_target(self) -> Any:
        if self.arch.startswith("gfx"):
            return GPUTarget("hip", self.arch, 64 if self.arch.startswith("gfx9") else 32)
        if self.arch == INTERPRETER:
            return GPUTarget("cpu", self.arch, 32)
        return GPUTarget("cuda", int(self.arch.removeprefix("sm_")), 32)

    def get_current_device(self) -> str:
        return self.arch  # Triton keeps one cache of binaries per device

    def get_current_stream(self, device: object = None) -> None:
        return None

    def get_active_torch_device(self) -> torch.device:
        return torch.device("cpu" if self.arch == INTERPRETER else "meta")

    @property
    def utils(self) -> "AbsentGpu":
        return self

    def get_device_properties(self, device: object = None) -> dict[str, int]:
        warp_size = self.get_current_target().warp_size
        return {
            "multiprocessor_count": self.sm_count,
            "max_shared_mem": self.shared_bytes,
            "warpSize": warp_size,
        }


@contextmanager
def as_triton_driver(gpu: AbsentGpu) -> Iterator[None]:
    # `set_active` is public, but there is no public way to read the driver without starting a real one.
    with patch.object(triton.runtime.driver, "_active", gpu), first_configs():
        yield


@contextmanager
def compiling_for(gpu: AbsentGpu) -> Iterator[None]:
    """Libraries choose configs and code paths by the GPU, so PyTorch must describe the same one."""
    digits = gpu.arch.removeprefix("sm_") if gpu.arch.startswith("sm_") else gpu.arch[3:-1]
    capability = (int(digits[:-1]), int(digits[-1], 16))
    properties = SimpleNamespace(
        name=gpu.name,
        gcnArchName=gpu.arch,
        major=capability[0],
        minor=capability[1],
        multi_processor_count=gpu.sm_count,
        shared_memory_per_block=gpu.shared_bytes,
        shared_memory_per_block_optin=gpu.shared_bytes,
        warp_size=gpu.get_current_target().warp_size,
    )
    answers: dict[str, Any] = {
        "device_count": lambda: 1,
        "current_device": lambda: 0,
        "get_device_name": lambda device=None: gpu.name,
        "get_device_capability": lambda device=None: capability,
        "get_device_properties": lambda device=None: properties,
    }
    with as_triton_driver(gpu), patch.multiple(torch.cuda, **answers):
        yield


@contextmanager
def interpreting() -> Iterator[None]:
    """For kernels defined under TRITON_INTERPRET=1."""
    patch_tensor = interpreter._patch_lang_tensor

    def with_index(tensor: Any, scope: Any) -> None:
        # Triton 3.6 calls int() on an array of one element, which NumPy refuses from 2.4 on.
        patch_tensor(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

    with (
        as_triton_driver(AbsentGpu(INTERPRETER)),
        patch.object(interpreter, "_patch_lang_tensor", with_index),
        patch.object(interpreter.ASTTransformer, "visit_For", _with_tensor_index, create=True),
    ):
        yield


def _with_tensor_index(transformer: ast.NodeTransformer, loop: ast.For) -> ast.AST:
    """A compiled loop's index is a tensor, with methods such as `to`. The interpreter leaves it an int.

    It turns whatever is assigned into a tensor, so the index is assigned to itself.
    """
    if isinstance(loop.target, ast.Name) and re.match(r"(\w+\.)?range\(", ast.unparse(loop.iter)):
        assignment = ast.Assign([ast.Name(loop.target.id, ast.Store())], ast.Name(loop.target.id, ast.Load()))
        loop.body.insert(0, ast.fix_missing_locations(ast.copy_location(assignment, loop)))
    return transformer.generic_visit(loop)
