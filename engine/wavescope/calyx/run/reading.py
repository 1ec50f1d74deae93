"""Read and check a run's program and data, before anything is built."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from wavescope.calyx.errors import SourceError
from wavescope.calyx.file_names import input_name
from wavescope.calyx.language.design import Design, gather, load, read_text
from wavescope.calyx.language.memories import MAX_DATA_BYTES, Memory, read_memories
from wavescope.calyx.toolchain.compiler import check_passes, validate
from wavescope.calyx.toolchain.install import Compiler, find_compiler
from wavescope.calyx.toolchain.passes import Passes


def read_program(
    params: Mapping[str, Any], inputs: Mapping[str, Path]
) -> tuple[Compiler, Design, dict[str, Memory]]:
    compiler, passes, data = find_compiler(), Passes.from_params(params), params["data"]
    for name in filter(None, (input_name(params["program"]), data)):
        if name not in inputs:
            raise SourceError(f"This run was not given the file {name!r}.")

    def read(name: str) -> str | None:
        return read_text(inputs[input_name(name)]) if input_name(name) in inputs else None

    design = load(gather(params["program"], read), compiler.library)
    check_passes(compiler, passes)
    validate(compiler, design, passes)
    text = read_text(inputs[data], MAX_DATA_BYTES) if data else None
    return compiler, design, read_memories(text, design, data or "")
