"""Run the Calyx compiler on a design, and turn its complaints into the user's own lines."""

import difflib
import os
import subprocess
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from wavescope.calyx.errors import SourceError
from wavescope.calyx.language import syntax as s
from wavescope.calyx.language.design import Design
from wavescope.calyx.language.library import as_borrowed
from wavescope.calyx.language.parser import parse
from wavescope.calyx.language.printer import format_for_compiler
from wavescope.calyx.toolchain.diagnostics import compiler_error
from wavescope.calyx.toolchain.install import Compiler
from wavescope.calyx.toolchain.passes import OPTIMISATIONS, Passes
from wavescope.files.temporary import temporary_folder
from wavescope.processes import run_child

COMPILE_SECONDS = 900  # only to end a compiler that hangs
UNWRAPPED = Passes(disable=("wrap-main",))  # the entry keeps its name, and its cells their paths


def optimisations(compiler: Compiler) -> tuple[str, ...]:
    return tuple(name for name in OPTIMISATIONS if name in compiler.default_passes)


def unoptimised(compiler: Compiler, chosen: Passes) -> Passes:
    # `-p no-opt` would do, but that it cannot compile `repeat`.
    return Passes(disable=optimisations(compiler)) | chosen.waived()


def check_passes(compiler: Compiler, passes: Passes) -> None:
    for name in (*passes.disable, *passes.enable, *(option.partition(":")[0] for option in passes.options)):
        if name not in compiler.passes:
            close = difflib.get_close_matches(name, compiler.passes, n=1)
            hint = f"Did you mean {close[0]}?" if close else f"It has: {', '.join(sorted(compiler.passes))}."
            raise SourceError(f"The compiler has no pass {name!r}. {hint}")


def validate(compiler: Compiler, design: Design, passes: Passes) -> None:
    _run(compiler, design, ["-p", "validate", *passes.waived().flags()])


def to_verilog(compiler: Compiler, design: Design, passes: Passes) -> str:
    # The checks for conflicting drivers are left out: Icarus cannot read them.
    flags = _spelt_out(compiler, passes, None) if compiler.resumed else passes.flags()
    return _run(compiler, design, [*flags, "-b", "verilog", "--disable-verify"])


def to_synthesis_verilog(compiler: Compiler, design: Design, passes: Passes) -> str:
    """With nothing that only a simulator reads. Each `@external` cell has become ports of the entry."""
    flags = [*_spelt_out(compiler, passes | UNWRAPPED, None), "-p", "externalize", "--synthesis"]
    return _run(compiler, design, [*flags, "-b", "verilog", "--disable-verify"])


def resumed(compiler: Compiler, last_pass: str) -> Compiler:
    """For a program that was `lowered` to `last_pass`. Some passes would do more if they ran again."""
    order = compiler.default_passes
    rest = (*order[: order.index("canonicalize") + 1], *order[order.index(last_pass) + 1 :])
    return replace(compiler, default_passes=rest, resumed=True)


def lowered(compiler: Compiler, design: Design, passes: Passes, last_pass: str) -> s.Program:
    """The program as the compiler holds it just after `last_pass`."""
    text = _run(compiler, design, _spelt_out(compiler, passes, last_pass))
    return as_borrowed(parse(text, "the compiled program"), design.program)


def _spelt_out(compiler: Compiler, passes: Passes, last_pass: str | None) -> list[str]:
    order = list(compiler.default_passes)
    checked = order.index("canonicalize") + 1
    order[checked:checked] = passes.enable
    order = order[: order.index(last_pass) + 1] if last_pass else order
    return [*(word for name in order for word in ("-p", name)), *replace(passes, enable=()).flags()]


def _run(compiler: Compiler, design: Design, flags: Sequence[str]) -> str:
    program, externs = _with_local_externs(design)
    text, origins = format_for_compiler(program)
    result = _compiled(compiler, (("program.futil", text), *externs.items()), tuple(flags))
    if result.returncode:
        raise SourceError(compiler_error(result.stderr, design, origins, compiler.library))
    return result.stdout


@lru_cache(maxsize=8)  # one build is simulated on other data, or checked and then simulated
def _compiled(
    compiler: Compiler, files: tuple[tuple[str, str], ...], flags: tuple[str, ...]
) -> subprocess.CompletedProcess[str]:
    with temporary_folder() as folder:
        for name, text in files:
            (folder / name).write_text(text, encoding="utf-8")
        command = [str(compiler.executable), "program.futil", "-l", str(compiler.library), *flags]
        try:
            return run_child(command, cwd=folder, env=_environment(compiler), timeout_s=COMPILE_SECONDS)
        except subprocess.TimeoutExpired:
            raise SourceError(f"The compiler did not finish in {COMPILE_SECONDS} s.") from None


def _environment(compiler: Compiler) -> dict[str, str] | None:
    """A newer compiler looks for its floating-point units by this variable, whatever `-l` says."""
    if not (compiler.library / "primitives/float/HardFloat-1").is_dir():
        return None
    return os.environ | {"CALYX_PRIMITIVES_DIR": str(compiler.library)}


def _with_local_externs(design: Design) -> tuple[s.Program, dict[str, str]]:
    """The program, and the user's Verilog under plain names, wherever its own paths point."""
    definitions = list(design.program.definitions)
    names: dict[str, str] = {}
    for index, definition in enumerate(definitions):
        if isinstance(definition, s.Extern):
            definitions[index] = replace(
                definition, path=names.setdefault(definition.path, f"extern{index}.sv")
            )
    texts = {name: design.sources.texts[path] for path, name in names.items()}
    return replace(design.program, definitions=tuple(definitions)), texts
