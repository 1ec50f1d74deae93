"""Digests of a kernel's source, which tell whether it is still the code that was timed."""

import ast
import re
from hashlib import sha256
from pathlib import Path

_KERNELS = Path(__file__).parents[2] / "kernels"


def function_digests(source: str | bytes) -> dict[str, str]:
    """A digest of each `@jit` function, or of every function where there is none. Pickers carry a copy.

    Decorators, comments and blank lines do not count: adding a hook to a kernel leaves it the same kernel.
    """
    lines = (source.encode() if isinstance(source, str) else source).splitlines()
    functions = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.FunctionDef)]
    kernels = [f for f in functions if any(re.search(r"\bjit\b", ast.unparse(d)) for d in f.decorator_list)]
    digests = {}
    for function in kernels or functions:
        body = lines[function.lineno - 1 : function.end_lineno]
        code = (line[function.col_offset :].partition(b"#")[0].rstrip() for line in body)
        digests[function.name] = sha256(b"\n".join(filter(None, code))).hexdigest()[:16]
    return digests


def built_in_sources(folder: str) -> dict[str, bytes]:
    """The files of our "cpu" or "gpu" kernels, read without importing them."""
    files = [*(_KERNELS / folder).glob("*.py"), *(_KERNELS / folder / "codegen").glob("[!_]*.py")]
    sources = {path.name: path.read_bytes() for path in sorted(files)}
    return {name: text for name, text in sources.items() if folder == "cpu" or b"\n@triton.jit" in text}


def hash_of(sources: dict[str, bytes]) -> str:
    return sha256(b"".join(sources.values())).hexdigest()[:16]


def code_of(sources: dict[str, bytes]) -> dict[str, dict[str, str]]:
    """File to function to digest. Where some files hold Triton kernels, the others are left out."""
    kernels = {name: text for name, text in sources.items() if re.search(rb"@[\w.]*\bjit\b", text)}
    return {name: function_digests(text) for name, text in (kernels or sources).items()}
