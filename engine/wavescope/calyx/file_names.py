"""The names under which runs keep their files."""

import os
import re
from pathlib import Path, PureWindowsPath

IMPROVED, DIFF, DATA_ONLY = "improved.futil", "improved.diff", "data-only.futil"
TRACE_ZIP = "simulated-trace.zip"
_OWN_FILE = re.compile(r'^(\s*(?:import(?!\s*"primitives/)|extern)\s*")([^"\n]*)', re.MULTILINE)


def design_files(number: int) -> tuple[str, str]:
    """The program and the diff of a design that was measured on an FPGA."""
    return f"design-{number}.futil", f"design-{number}.diff"


def input_name(path: str) -> str:
    """The name under which a run keeps a file; a program may import from outside its own folder."""
    windows = PureWindowsPath(path)
    parts = ["_root", *windows.parts[1:]] if windows.anchor else windows.parts
    return "/".join("_parent" if part == ".." else part for part in parts)


def with_imports_from(source: str, home: Path, folder: Path) -> str:
    """`source`, whose paths lead from `home`, as it must read in `folder`."""

    def lead(match: re.Match[str]) -> str:
        file = home / match[2]
        return match[1] + (os.path.relpath(file.resolve(), folder.resolve()) if file.exists() else match[2])

    return _OWN_FILE.sub(lead, source)
