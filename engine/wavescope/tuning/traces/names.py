"""What a kernel's name tells: its kind, and a library GEMM's tile and layout."""

import re
from functools import lru_cache

_COMMUNICATION = re.compile(
    r"[nr]ccl|nvshmem|mscclpp|deep_ep|cross_device_reduce|all_?reduce|all_?gather|reduce_?scatter",
    re.IGNORECASE,
)
_MATRIX = re.compile(
    r"gemm|nvjet|Cijk_|xmma|cudnn.*_\d+x\d+|convolve|[wd]grad|winograd.*\dx\d|flash|fmha|attn|attention|"
    r"matmul|triton_tem|fused_moe|marlin",
    re.IGNORECASE,
)
_STREAMING = re.compile(
    r"elementwise|reduce|copy|norm|softmax|embedding|index|gather|scatter|permute|transpose|pool|dropout|"
    r"multi_tensor|quant|gemv|sort|scan|fill|n[ch]{2}wTo|nhwcTo|act_and_mul|rotary|cache|triton_(poi|red|per)",
    re.IGNORECASE,
)
_TENSOR_CORES = re.compile(r"tensorop|tf32|[sh]1?6?8(8|16|84)gemm|nvjet|wmma")
_TILE = re.compile(r"(?:_|tilesize|MT)(\d{2,3})x(\d{1,3})(?=[x_]|$)")
_LAYOUT = re.compile(r"_([nt]{2})(?=_|$)|^nvjet.*_([NT]{2})[NT]$")
_NOISE = re.compile(r"^void |\(anonymous namespace\)::|at::(native|cuda|detail)::|c10::|std::")
_WRAPPED = re.compile(r"cutlass::Kernel2?<(\w+)>")
_MAX_CHARS = 140


def is_communication(name: str) -> bool:
    return bool(_COMMUNICATION.search(function(name)))


def multiplies_matrices(name: str) -> bool:
    return bool(_MATRIX.search(function(name)))


def streams_memory(name: str) -> bool:
    """Whether it is of a family that does a few operations on each value that it reads."""
    return bool(_STREAMING.search(function(name)))


def uses_tensor_cores(name: str) -> bool:
    return bool(_TENSOR_CORES.search(function(name)))


def tile_of(name: str) -> tuple[int, int] | None:
    """Along m and n. The libraries are column-major, so their names give n first."""
    found = _TILE.search(function(name))
    return (int(found[2]), int(found[1])) if found and int(found[1]) and int(found[2]) else None


def layout_of(name: str) -> str:
    """In our row-major terms, which swap the library's two operands."""
    found = _LAYOUT.search(function(name))
    return (found[1] or found[2]).lower()[::-1] if found else ""


@lru_cache(maxsize=4096)
def function(name: str) -> str:
    """Without template arguments, where any word may turn up."""
    return short_name(name).partition("<")[0]


@lru_cache(maxsize=4096)
def short_name(name: str) -> str:
    """Without the parameter list and PyTorch's namespaces."""
    text = _NOISE.sub("", name)
    if wrapped := _WRAPPED.match(text):
        return wrapped[1]
    if text.endswith(")") and not text.startswith("Mem"):
        depth = 0
        for bracket in reversed(list(re.finditer(r"[()]", text))):
            depth += 1 if bracket[0] == ")" else -1
            if not depth:
                text = text[: bracket.start()] or text
                break
    return text if len(text) <= _MAX_CHARS else f"{text[:_MAX_CHARS]}…"
