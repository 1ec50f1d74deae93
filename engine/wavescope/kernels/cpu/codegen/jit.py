"""Compile a generated kernel for this CPU, keep the object code on disk, and load it."""

import contextlib
import functools
import hashlib
import threading
import uuid
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, Concatenate, NamedTuple

import llvmlite
import llvmlite.binding as llvm
import platformdirs
from llvmlite import ir


class Vectors(NamedTuple):
    """The vector unit that code is laid out for. LLVM runs any layout on any CPU, at a cost."""

    lanes: int
    registers: int
    dots: tuple[str, ...] = ()
    """The dot-product instructions to use, which the CPU must have."""

    @property
    def per_panel(self) -> int:
        """Vectors across a register tile, so that six rows of it fill three quarters of the registers."""
        return self.registers // 8

    @property
    def panel(self) -> int:
        """Columns in one panel of a packed operand."""
        return self.lanes * self.per_panel


class Cpu(NamedTuple):
    triple: str
    name: str
    features: str

    @property
    @functools.cache  # noqa: B019 (there are few, and each launch asks)
    def vectors(self) -> Vectors:
        has = {name[1:] for name in self.features.split(",") if name.startswith("+")}
        if not self.triple.startswith("x86"):
            lanes, registers, needs = 4, 32, {"sdot": "dotprod", "bfdot": "bf16"}
        elif "avx512f" in has:
            lanes, registers = 16, 32
            needs = {
                "pmaddwd": "avx512bw",
                "pmaddubsw": "avx512bw",
                "vpdpbusd": "avx512vnni",
                "vdpbf16ps": "avx512bf16",
            }
        elif has & {"avx", "avx2"}:
            lanes, registers, needs = 8, 16, {"pmaddwd": "avx2", "pmaddubsw": "avx2", "vpdpbusd": "avxvnni"}
        else:
            lanes, registers, needs = 4, 16, {"pmaddwd": "sse2", "pmaddubsw": "ssse3"}
        return Vectors(lanes, registers, tuple(name for name, feature in needs.items() if feature in has))


Generator = Callable[Concatenate[Any, Vectors, ...], None]
"""Adds a function `worker(int64 *arguments)` to an LLVM module. It may also take constants."""


_LLVM_LOCK = threading.Lock()
_ENGINES: list[Any] = []  # they own the machine code, which must outlive every caller


@functools.cache
def host() -> Cpu:
    return Cpu(llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())


@functools.cache
def _source_hash() -> str:
    """A digest of the code that generates the CPU kernels."""
    paths = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:16]


def assembly(generate: Generator, cpu: Cpu, *constants: Hashable) -> str:
    """The kernel's assembly for any CPU that LLVM knows."""
    with _LLVM_LOCK:
        machine = _machine(cpu)
        return str(machine.emit_assembly(_optimised(generate, cpu.vectors, machine, *constants)))


@functools.cache
def load(generate: Generator, vectors: Vectors, *constants: Hashable) -> int:
    """The address of the kernel's worker. Only the first use on a machine compiles it."""
    name = (generate.__module__, generate.__qualname__, *constants)
    key = repr((name, _source_hash(), vectors, host(), llvmlite.__version__))
    path = platformdirs.user_cache_path("wavescope") / "kernels" / hashlib.sha256(key.encode()).hexdigest()
    with _LLVM_LOCK:
        machine = _machine(host())
        code = _read(path)
        if code is None:
            code = machine.emit_object(_optimised(generate, vectors, machine, *constants))
            _write(path, code)
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
        _ENGINES.append(engine)
        return int(engine.get_function_address("worker"))


def _machine(cpu: Cpu) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple(cpu.triple)
    return target.create_target_machine(cpu=cpu.name, features=cpu.features, opt=3, jit=True)


def _optimised(generate: Generator, vectors: Vectors, machine: Any, *constants: Hashable) -> Any:
    source = ir.Module()
    source.triple = machine.triple
    source.data_layout = str(machine.target_data)
    generate(source, vectors, *constants)
    module = llvm.parse_assembly(str(source))
    module.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    # The generators unroll and vectorise by themselves; more of it only spills registers.
    options.loop_unrolling = options.loop_vectorization = options.slp_vectorization = False
    passes = llvm.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    return module


def _read(path: Path) -> bytes | None:
    """Cached object code, unless it is missing or damaged: LLVM aborts the process on a bad object."""
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    return stored[32:] if hashlib.sha256(stored[32:]).digest() == stored[:32] else None


def _write(path: Path, code: bytes) -> None:
    # A read-only or full cache folder costs only a compilation at the next start.
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{uuid.uuid4().hex}")
        draft.write_bytes(hashlib.sha256(code).digest() + code)
        draft.replace(path)
