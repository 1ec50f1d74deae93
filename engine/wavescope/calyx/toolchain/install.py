"""Find the Calyx compiler and the simulators, and install the compiler in a folder of our own."""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from filelock import FileLock
from platformdirs import user_data_path

from wavescope.calyx.errors import ToolchainError
from wavescope.files.temporary import temporary_folder
from wavescope.processes import run_child

RELEASE = "0.7.1"
SIMULATORS = {"icarus": "iverilog", "verilator": "verilator"}
_MARKER = Path("primitives/memories/seq.futil")  # absent from the library that `cargo install` leaves
_SETUP = "Run `wavescope setup` (it needs cargo, from https://rustup.rs)."
_LIBRARY_CRATE = f"""[package]
name = "fetch"
version = "0.0.0"
[lib]
path = "lib.rs"
[dependencies]
calyx-stdlib = "={RELEASE}"
[workspace]
"""


@dataclass(frozen=True, slots=True)
class Compiler:
    executable: Path
    library: Path  # the folder that holds `primitives/`
    passes: frozenset[str]
    default_passes: tuple[str, ...]
    resumed: bool = False  # then `default_passes` are not the executable's own, and must be spelt out

    @property
    def newer(self) -> bool:
        # Builds from source still call themselves 0.7.1.
        return "profiler-instrumentation" in self.passes

    @property
    def version(self) -> str:
        return f"newer than {RELEASE}" if self.newer else RELEASE


@dataclass(frozen=True, slots=True)
class Tool:
    name: str
    found: str | None
    remedy: str


def tools_folder() -> Path:
    root = os.environ.get("WAVESCOPE_TOOLS") or user_data_path("wavescope") / "tools"
    return Path(root).expanduser().absolute() / f"calyx-{RELEASE}"


def find_compiler() -> Compiler:
    """A newer Calyx on the PATH; else ours; else a release on the PATH that has the right library."""
    on_path, ours = _on_path(), _installed()
    compiler = on_path if on_path and (on_path.newer or not ours) else ours
    if compiler is None:
        raise ToolchainError(f"The Calyx compiler is not installed. {_SETUP}")
    return compiler


def simulators() -> list[str]:
    return [name for name, program in SIMULATORS.items() if shutil.which(program)]


def survey() -> list[Tool]:
    """What profiling from source needs, and what of it is here. One simulator is enough."""
    try:
        compiler = find_compiler()
        found = f"{compiler.version} at {compiler.executable}"
    except ToolchainError:
        found = None
    icarus = "Install iverilog with apt or icarus-verilog with brew."
    return [
        Tool("Calyx compiler", found, _SETUP),
        Tool("Icarus Verilog", shutil.which("iverilog"), icarus),
        Tool("Verilator", shutil.which("verilator"), "Install verilator (5 or later) with apt or brew."),
    ]


def install() -> bool:
    """Build the compiler and fetch its primitives. False if they were there already."""
    folder = tools_folder()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / "install.lock"):
            if _installed():
                return False
            with temporary_folder(folder) as scratch:
                _install_into(folder, scratch)
    except OSError as error:
        raise ToolchainError(f"Cannot install in {folder}: {error.strerror}. Set WAVESCOPE_TOOLS.") from None
    return True


def _install_into(folder: Path, scratch: Path) -> None:
    if not (folder / "bin/calyx").exists():
        _cargo(scratch, "install", "calyx", "--version", RELEASE, "--locked", "--root", str(folder))
    # The compiler's own build leaves the library of an older release; the matching one is a crate apart.
    (scratch / "Cargo.toml").write_text(_LIBRARY_CRATE)
    (scratch / "lib.rs").touch()
    packages = json.loads(_cargo(scratch, "metadata", "--format-version", "1"))["packages"]
    manifest = next(Path(p["manifest_path"]) for p in packages if p["name"] == "calyx-stdlib")
    shutil.copytree(manifest.parent / "primitives", scratch / "library")
    shutil.rmtree(folder / "primitives", ignore_errors=True)
    (scratch / "library").rename(folder / "primitives")


def _cargo(scratch: Path, *arguments: str) -> str:
    cargo = shutil.which("cargo") or shutil.which("cargo", path=Path.home() / ".cargo/bin")
    if cargo is None:
        raise ToolchainError("Building the Calyx compiler needs cargo. Install Rust from https://rustup.rs.")
    # Without this variable the build script moves the user's own ~/.calyx aside.
    env = os.environ | {"CALYX_PRIMITIVES_DIR": str(scratch / "unused")}
    result = run_child([cargo, *arguments], cwd=scratch, env=env, show_errors=True)
    if result.returncode:
        print(result.stdout, file=sys.stderr)
        raise ToolchainError(
            f"`cargo {arguments[0]}` failed; its output is above. Run `wavescope setup` again."
        )
    return result.stdout


def _installed() -> Compiler | None:
    folder = tools_folder()
    return _describe(folder / "bin/calyx", folder) if (folder / _MARKER).exists() else None


def _on_path() -> Compiler | None:
    found = shutil.which("calyx")
    if found is None:
        return None
    executable = Path(found).resolve()
    chosen = [Path(folder) for folder in [os.environ.get("CALYX_PRIMITIVES_DIR")] if folder]
    # A build from source lies in target/<profile>/ of the checkout that holds its library.
    candidates = [*chosen, *executable.parents[:3], Path.home() / ".calyx"]
    library = next((folder for folder in candidates if (folder / _MARKER).exists()), None)
    return _describe(executable, library.absolute()) if library else None


@cache
def _help(executable: Path) -> str:
    return run_child([executable, "pass-help"], timeout_s=30).stdout


def _describe(executable: Path, library: Path) -> Compiler | None:
    try:
        passes, _, aliases = _help(executable).partition("Aliases:")
    except (OSError, subprocess.TimeoutExpired):
        return None
    default = re.search(r"^- all: (.*)$", aliases, re.MULTILINE)
    if default is None:
        return None
    names = frozenset(re.findall(r"^- ([\w-]+):", passes, re.MULTILINE))
    return Compiler(executable, library, names, tuple(default[1].strip().split(", ")))
