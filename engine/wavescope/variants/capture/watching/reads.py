"""Which code one call of a model runs, and which names that code can read."""

import builtins
import dis
import functools
import sys
import sysconfig
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any, Literal

from wavescope.variants.garbage import no_collection
from wavescope.variants.locks import Lock

Owner = Literal["python", "torch", "wavescope", "library", "user"]

_SPYING = Lock()
_INSTALLED = (sysconfig.get_path("purelib"), sysconfig.get_path("platlib"))
_WHOLESALE = {"__dict__", "vars", "attrgetter", "asdict", "astuple"}  # ways to read with no name


@dataclass
class Reads:
    names: set[str] = field(default_factory=set)
    codes: dict[CodeType, dict[str, Any]] = field(default_factory=dict)  # with the globals of each
    everything: bool = False
    asked: set[str] = field(default_factory=set)
    """The names that an object's own `__getattribute__` was asked for."""

    def may_read(self, name: Any) -> bool:
        if not isinstance(name, str) or (name.startswith("__") and name != "__call__"):
            return False
        return self.everything or name in self.names


@functools.lru_cache(maxsize=4096)
def owner(module: str | None) -> Owner:
    """Whose code a module is."""
    top = (module or "").partition(".")[0]
    if top in ("torch", "wavescope"):
        return "torch" if top == "torch" else "wavescope"
    path = getattr(sys.modules.get(top), "__file__", None) or ""
    if path.startswith(_INSTALLED) or "-packages" in path or top == "transformers":
        return "library"
    return "python" if top in sys.stdlib_module_names else "user"


@functools.lru_cache(maxsize=4096)
def global_names(code: CodeType) -> frozenset[str]:
    return frozenset(step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL")


def digest(code: CodeType) -> int:
    """Equal in any process for the same source, wherever in its file it stands."""
    constants = [
        digest(x) if isinstance(x, CodeType) else sorted(map(repr, x)) if isinstance(x, frozenset) else x
        for x in code.co_consts
    ]
    return zlib.crc32(repr((code.co_code, code.co_names, constants)).encode())


def spy(run: Callable[[], Any]) -> tuple[Any, Reads]:
    reads = Reads()

    def called(frame: FrameType, *_: Any) -> Any:
        reads.codes[frame.f_code] = frame.f_globals
        if frame.f_code.co_name not in ("__getattribute__", "__getattr__"):
            return None
        frame.f_trace_lines = False
        return returned

    def returned(frame: FrameType, *_: Any) -> None:
        # A config may map the name that it was asked for to another.
        reads.asked.update(x for x in frame.f_locals.values() if type(x) is str)

    with _SPYING, _computed_names(reads.names), no_collection():  # finalisers are not the model's code
        tracer = sys.gettrace()
        sys.settrace(called)
        try:
            result = run()
        finally:
            sys.settrace(tracer)
    reads.names |= reads.asked
    for code, namespace in reads.codes.items():
        whose = owner(namespace.get("__name__"))
        if whose != "python":
            reads.names.update(code.co_names, (x for x in code.co_consts if type(x) is str))
        reads.everything |= whose == "user" and not _WHOLESALE.isdisjoint(code.co_names)
    return result, reads


@contextmanager
def _computed_names(names: set[str]) -> Iterator[None]:
    """Notes what `getattr(self, f"scale_{i}")` asks for, which the code does not spell out."""
    plain: dict[str, Callable[..., Any]] = {"getattr": getattr, "hasattr": hasattr}

    def noting(function: Callable[..., Any], target: Any, name: str, /, *default: Any) -> Any:
        names.add(name)
        return function(target, name, *default)

    vars(builtins).update({key: functools.partial(noting, function) for key, function in plain.items()})
    try:
        yield
    finally:
        vars(builtins).update(plain)
