"""The only code that reads the wording of the compiler and the simulators. They give no other signal."""

import re
from pathlib import Path

from wavescope.calyx.language import syntax as s
from wavescope.calyx.language.design import Design, import_hint

OUT_OF_BOUNDS = "Out of bounds"  # as the library's memories print it
_MAX_MESSAGE_CHARS = 1000  # the compiler may quote a whole component


def compiler_error(stderr: str, design: Design, origins: list[int], library: Path) -> str:
    """The complaint at the user's own line. `origins` gives that for each line that the compiler read."""
    stderr = re.sub(r"\x1b\[[0-9;]*m", "", stderr)
    if crash := re.search(r"panicked at [^\n]*\n([^\n]*)", stderr):
        return design.sources.point_at(0, f"the compiler crashed: {crash[1]}")
    report = stderr[max(stderr.find("Error:"), 0) :].removeprefix("Error:")
    printed = [int(number) for number in re.findall(r"^\s*(\d+) ?\|", report, re.MULTILINE)]
    lines = [origins[number - 1] for number in printed if 0 < number <= len(origins)]
    prose = re.sub(r"^\s*\d+ ?\|.*$|^\s*\|[ ^-]*|\S*program\.futil\S*", "", report, flags=re.MULTILINE)
    message = " ".join(prose.split())[:_MAX_MESSAGE_CHARS] or "the compiler failed without a message"
    hint = "If this is meant, switch the check off with `-d papercut`." * ("[Papercut]" in message)
    if re.search(r"combinational group `\S+` never used", message):
        hint = "The compiler loses the `with` group of an `invoke` that it inlines. Switch `inline` off."
    if unknown := re.search(r"Undefined primitive or component name: (\S+)", message):
        hint = import_hint(unknown[1], library)
    located = design.sources.point_at(lines[0] if lines else _named_line(message, design), message)
    return f"{located}\n{hint}".rstrip()


def _named_line(message: str, design: Design) -> int:
    """For a complaint with no position: the line that first writes or declares what it quotes."""
    for quoted in re.findall(r"[`']([\w.]+)[`']", message):
        cell, _, port = quoted.partition(".")
        for component in design.program.components:
            written = (a for g in component.groups for a in g.assignments if a.target == s.Port(cell, port))
            declared: list[s.Cell | s.Group] = [*component.cells, *component.groups]
            if found := next(written, None) or next((n for n in declared if n.name == cell), None):
                return found.line
    return 0


def simulator_fault(output: str, folder: Path) -> str:
    """The Verilog line at fault, since the user never sees that file."""
    found = re.search(r"^(?:%Error\S* )?design\.sv:(\d+):", output, re.MULTILINE)
    lines = (folder / "design.sv").read_text(encoding="utf-8").split("\n") if found else []
    if found is None or not 0 < int(found[1]) <= len(lines):
        return ""
    hint = " (is a name there a SystemVerilog keyword?)" * ("syntax error" in output)
    return f" at `{lines[int(found[1]) - 1].strip()[:120]}`{hint}"
