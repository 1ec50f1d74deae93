"""Build Verilog with Icarus or Verilator, and run it on the contents of its memories."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from wavescope.calyx.errors import SimulationError, ToolchainError
from wavescope.calyx.toolchain.diagnostics import OUT_OF_BOUNDS, simulator_fault
from wavescope.calyx.toolchain.install import SIMULATORS, simulators
from wavescope.files.paths import replacing
from wavescope.files.temporary import process_folder, temporary_folder
from wavescope.processes import child

BUILD_SECONDS = 1800  # only to end a build that hangs
STALL_SECONDS = 10.0  # for the 16 cycles between two heartbeats of the test bench
SLOWEST_CYCLES_PER_S = 100  # far below either simulator, so that only a stuck design times out
_START_SECONDS = 20
_ICARUS_CHARS_PER_S = 1e5  # it loads the design before the first heartbeat
TRACE_NAME = "instrumented.vcd"
_TESTBENCH = Path(__file__).with_name("testbench.sv")
# Verilator 5.006 drops this call as unused, and the design would then read and write its memories in `/`.
_DATA_ARGUMENT = re.compile(r'CODE = \$value\$plusargs\("DATA=%s", DATA\);')
_COMPONENT = re.compile(
    r"^module \S+\((?P<ports>[^;]*)\);\n// COMPONENT START(?P<body>.*?)^(?=// COMPONENT END)", re.M | re.S
)
# The library checks addresses under Verilator only, on every glitch, and not those of writes.
_BOUNDS_CHECK = re.compile(rf"`ifdef VERILATOR\s+always_comb (begin[^`]*{OUT_OF_BOUNDS}[^`]*)`endif")
_VVP = ("vvp", "-n", "design.vvp")
_VERILATOR = (
    *("--cc", "--exe", "--main", "--timing", "--top-module", "toplevel", "--Mdir", "build"),
    *("-Wno-fatal", "-Wno-lint", "-Wno-style", "--x-assign", "0", "--x-initial", "0"),
)
# Data words say nothing about cycles, and would be most of a long trace.
_VERILATOR_TRACE = ("--trace", "--trace-max-width", "16", "--trace-max-array", "1", "--no-trace-params")

Image = Mapping[str, Sequence[int]]


@dataclass(frozen=True, slots=True)
class Result:
    cycles: int
    finished: bool
    words: Mapping[str, tuple[int | None, ...]]
    out_of_bounds: bool = False

    @property
    def unknown_words(self) -> int:
        return sum(words.count(None) for words in self.words.values())

    def differing(self, reference: Result) -> list[str]:
        """The memories that differ from `reference`. A word that is unknown there may hold anything."""
        return [
            name
            for name, expected in reference.words.items()
            if any(e is not None and e != word for e, word in zip(expected, self.words[name], strict=True))
        ]

    def agrees_with(self, reference: Result) -> bool:
        return self.finished and reference.finished and not self.differing(reference)


@dataclass(frozen=True, slots=True)
class Simulation:
    """A built design."""

    folder: Path
    command: tuple[str, ...]
    stall_seconds: float = 0  # if it gives signs of life, how long it may go without one

    def run(self, image: Image, max_cycles: int) -> Result:
        for name, words in image.items():
            (self.folder / f"{name}.dat").write_text("".join(f"{word:x}\n" for word in words))
        # A design caught in a combinational loop never reaches its cycle limit.
        seconds = self.stall_seconds or _START_SECONDS + max_cycles / SLOWEST_CYCLES_PER_S
        log = _call([*self.command, f"+CYCLE_LIMIT={max_cycles}"], self.folder, seconds)
        ending = re.search(r"^wavescope: (finished|stopped) (\d+)$", log, re.MULTILINE)
        if ending is None:
            raise SimulationError(f"The simulation ended before the design did:\n{log[-1500:]}")
        final = {name: self._read(name, len(words)) for name, words in image.items()}
        return Result(int(ending[2]), ending[1] == "finished", final, OUT_OF_BOUNDS in log)

    def _read(self, name: str, size: int) -> tuple[int | None, ...]:
        file = self.folder / f"{name}.out"
        words = re.sub(r"//.*", "", file.read_text()).split() if file.exists() else []
        if len(words) != size:
            raise SimulationError(f"The simulator wrote back {len(words)} of the {size} words of {name}.")
        return tuple(None if re.search("[xzXZ]", word) else int(word, 16) for word in words)


def require(simulator: str) -> list[str]:
    """The installed simulators that the choice `auto`, `icarus` or `verilator` allows."""
    allowed = [name for name in simulators() if simulator in ("auto", name)]
    if not allowed:
        wanted = SIMULATORS.get(simulator) or " or ".join(SIMULATORS.values())
        raise ToolchainError(f"No simulator is installed for this run. Install {wanted} with apt or brew.")
    return allowed


@contextmanager
def build(verilog: str, simulator: str, entry: str, *, trace: bool = False) -> Iterator[Simulation]:
    """With `trace`, each run leaves `TRACE_NAME` in the simulation's folder."""
    with temporary_folder() as folder:
        verilog = _DATA_ARGUMENT.sub('DATA = ".";', verilog)
        (folder / "design.sv").write_text(tied_off(_bounds_checked(verilog)), encoding="utf-8")
        shutil.copy(_TESTBENCH, folder)
        sources = [f"-DENTRY={entry}", *(["-DTRACE"] if trace else []), _TESTBENCH.name, "design.sv"]
        if simulator == "icarus":
            _call(["iverilog", "-g2012", "-s", "toplevel", "-o", "design.vvp", *sources], folder)
            yield Simulation(folder, _VVP, STALL_SECONDS + len(verilog) / _ICARUS_CHARS_PER_S)
        else:
            # Verilator leaves names that begin with `_` out of a trace; most are the compiler's guards.
            underscored = ["--trace-underscore"] if re.search(r"^logic _\w*_probe", verilog, re.M) else []
            _verilate([*sources, *([*_VERILATOR_TRACE, *underscored] if trace else [])], folder, trace)
            yield Simulation(folder, (str(folder / "build/Vtoplevel"), "+verilator+error+limit+1000"))


def _bounds_checked(verilog: str) -> str:
    """Have each memory say, once and in either simulator, that it was addressed beyond its end."""
    once = f'begin if (!reported) $display("{OUT_OF_BOUNDS}"); reported <= 1; end'

    def clocked(check: re.Match[str]) -> str:
        body = re.sub(r"\$error\([^;]*;", once, check[1].replace(" && !write_en", ""))
        return f"logic reported = 0;\nalways @(posedge clk) if (!reset) {body}"

    return _BOUNDS_CHECK.sub(clocked, verilog)


def tied_off(verilog: str) -> str:
    """Tie to 0 the component outputs that nothing drives, as Verilator and synthesis do.

    The compiler leaves them floating, the write enable of a `ref` memory that is only read among them.
    Icarus then quietly skips the reads.
    """

    def tie_off(module: re.Match[str]) -> str:
        driven = set(re.findall(r"^assign (\S+) =", module["body"], re.MULTILINE))
        outputs = re.findall(r"output logic (?:\[\d+:0\] )?([^\s,]+)", module["ports"])
        return module[0] + "".join(f"assign {name} = '0;\n" for name in outputs if name not in driven)

    return _COMPONENT.sub(tie_off, verilog)


def _verilate(arguments: list[str], folder: Path, trace: bool) -> None:
    _call(["verilator", *_VERILATOR, *arguments], folder)
    # Verilator's own runtime is most of a small build, and the same each time.
    runtime = process_folder().path / ("verilated-traced" if trace else "verilated")
    runtime.mkdir(exist_ok=True)
    for compiled in runtime.glob("*.o"):
        shutil.copy(compiled, folder / "build")
    jobs = f"-j{os.cpu_count() or 1}"
    _call(["make", jobs, "-f", "Vtoplevel.mk", "OPT_FAST=-O1", "OPT_GLOBAL=-O1"], folder / "build")
    for compiled in (folder / "build").glob("verilated*.o"):
        with replacing(runtime / compiled.name) as draft:  # another thread may be reading it
            shutil.copy(compiled, draft)


def _call(command: list[str], folder: Path, seconds: float = BUILD_SECONDS) -> str:
    program = Path(command[0]).name
    try:
        result = _run_while_alive(command, folder, seconds)
    except subprocess.TimeoutExpired:
        raise SimulationError(
            f"{program} got no further for {seconds:.0f} s. The design may have a combinational loop, as "
            "when a group's `done` depends on the group's own assignments within one cycle."
        ) from None
    except FileNotFoundError:
        raise ToolchainError(f"{program} is not installed, and the simulation needs it.") from None
    if result.returncode:
        output = (result.stdout[-500:] + result.stderr[:1500]).strip()
        raise SimulationError(f"{program} failed{simulator_fault(output, folder)}:\n{output}")
    return result.stdout + result.stderr


def _run_while_alive(command: list[str], folder: Path, seconds: float) -> subprocess.CompletedProcess[str]:
    """The time limit starts anew whenever the test bench's `heartbeat` file has grown."""
    heartbeat = folder / "heartbeat"
    seen = 0
    with child(command, cwd=folder) as process:
        while True:
            try:
                output = process.communicate(timeout=seconds)
                return subprocess.CompletedProcess(command, process.returncode, *output)
            except subprocess.TimeoutExpired:
                before, seen = seen, heartbeat.stat().st_size if heartbeat.exists() else 0
                if seen <= max(before, 1):  # the first sign comes during reset
                    raise
