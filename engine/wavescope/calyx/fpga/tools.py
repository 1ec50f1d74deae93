"""Find Yosys and nextpnr, and install their makers' WebAssembly builds in a folder of our own."""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from filelock import FileLock

from wavescope.calyx.errors import FpgaError, ToolchainError
from wavescope.calyx.toolchain.install import Tool, tools_folder
from wavescope.processes import run_child

YOSYS, NEXTPNR = "yosys", "nextpnr-ecp5"
# Other releases map and place differently, so published figures hold for these.
_RELEASES = {YOSYS: "0.71.0.0.post1285", NEXTPNR: "0.11.1.0.post826"}
_TITLES = {YOSYS: "Yosys", NEXTPNR: "nextpnr"}
_REMEDY = "Only measuring on an FPGA needs it. Run `wavescope setup`."
TOOL_SECONDS = 3600  # a router that cannot succeed never gives up


@dataclass(frozen=True, slots=True)
class Program:
    title: str
    executable: Path
    version: str

    def run(self, arguments: list[str], folder: Path) -> None:
        """Paths must be relative to `folder`: a WebAssembly build has a /tmp of its own."""
        try:
            result = _run(self.executable, arguments, folder)
        except subprocess.TimeoutExpired:
            raise FpgaError(f"{self.title} did not finish in {TOOL_SECONDS // 60} minutes.") from None
        if result.returncode:
            said = (result.stdout + result.stderr).strip()
            errors = re.findall(r"ERROR: (.*)", said) or [said[-500:] or f"exit status {result.returncode}"]
            raise FpgaError(f"{self.title} refused the design: {errors[0]}")


@dataclass(frozen=True, slots=True)
class Flow:
    yosys: Program
    nextpnr: Program


def fpga_folder() -> Path:
    return tools_folder().with_name("fpga")


def find_flow() -> Flow:
    programs = []
    for name, title in _TITLES.items():
        if (executable := _find(name)) is None:
            raise ToolchainError(f"{title} is not installed. {_REMEDY}")
        programs.append(Program(title, executable, _version(executable)))
    return Flow(*programs)


def survey() -> list[Tool]:
    """It starts neither, since that takes a WebAssembly build a second or more."""
    return [Tool(title, str(_find(name) or "") or None, _REMEDY) for name, title in _TITLES.items()]


def install() -> bool:
    """Fetch from PyPI whichever of the two is not here yet. False if both are."""
    folder = fpga_folder()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / "install.lock"):
            if not (missing := [name for name in _RELEASES if _find(name) is None]):
                return False
            _step("Making a Python environment", sys.executable, "-m", "venv", str(folder))
            packages = [f"yowasp-{name}=={_RELEASES[name]}" for name in missing]
            pip = (str(folder / "bin/python"), "-I", "-m", "pip", "--disable-pip-version-check")
            _step(f"Installing {' and '.join(packages)}", *pip, "install", "--quiet", *packages)
            for name in missing:
                print(f"Compiling {_TITLES[name]} for this machine, once.", file=sys.stderr)
                _version(folder / f"bin/yowasp-{name}")
                (folder / f"{name}.ready").touch()
    except OSError as error:
        raise ToolchainError(f"Cannot install in {folder}: {error.strerror}. Set WAVESCOPE_TOOLS.") from None
    return True


def _step(doing: str, *command: str) -> None:
    result = run_child(command)
    if result.returncode:
        output = (result.stdout + result.stderr).strip()[-1000:]
        raise ToolchainError(f"{doing} failed:\n{output}")


def _find(name: str) -> Path | None:
    """A native build on the PATH, which is faster; else ours; else a WebAssembly build on the PATH."""
    ours = fpga_folder() / f"bin/yowasp-{name}"
    ready = (fpga_folder() / f"{name}.ready").exists() and (fpga_folder() / "bin/python").exists()
    found = shutil.which(name) or (ours if ready else shutil.which(ours.name))
    return Path(found).absolute() if found else None


@cache
def _version(executable: Path) -> str:
    try:
        result = _run(executable, ["-V"], executable.parent)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ToolchainError(f"{executable} does not start: {error}") from None
    said = (result.stdout + result.stderr).strip()
    if result.returncode or not (number := re.search(r"(?:Yosys |Version (?:nextpnr-)?)([^\s)]+)", said)):
        raise ToolchainError(f"{executable} does not start: {said[-300:]}")
    return number[1]


def _run(executable: Path, arguments: list[str], folder: Path) -> subprocess.CompletedProcess[str]:
    ours = executable.is_relative_to(fpga_folder())
    env = os.environ | ({"YOWASP_CACHE_DIR": str(fpga_folder() / "compiled")} if ours else {})
    return run_child([executable, *arguments], cwd=folder, env=env, timeout_s=TOOL_SECONDS)
