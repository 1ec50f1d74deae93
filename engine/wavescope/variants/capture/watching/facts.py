"""All that a model's code can read, as one fact for each path, such as "layers.0.strength"."""

import functools
import gc
import operator
from collections import UserDict, deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from types import BuiltinFunctionType, CellType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from wavescope.variants.adapters import modules
from wavescope.variants.capture.structure import VALUES, is_record
from wavescope.variants.capture.watching.reads import Reads, global_names, owner
from wavescope.variants.patch import WRAPPERS, Patch

_CALLABLES = (FunctionType, BuiltinFunctionType, type, functools.partial)
_SEQUENCES = (list, tuple, deque, set, frozenset)
# Transformers leaves these on a model once hidden states were asked for. They act only when asked again.
_IDLE_HOOKS = "transformers.utils.output_capturing"


class Fact(NamedTuple):
    text: str
    """The same in any process."""
    anchor: Any = None
    """What must also stay the very same object, within one process."""


@dataclass(frozen=True, slots=True)
class Probe:
    """The objects that some facts came from. While these are the same, those facts hold."""

    read: Callable[[], list[Any]]
    seen: list[Any]
    holder: Any  # the dict that holds them, or None
    version: int

    def changed(self) -> bool:
        now = self.read()
        return len(now) != len(self.seen) or any(map(operator.is_not, now, self.seen))


class Facts:
    def __init__(self, model: nn.Module, arguments: Mapping[str, Any], reads: Reads) -> None:
        self.found: dict[str, Fact] = {}
        self.tensors: dict[str, Tensor] = {}
        self.registered: set[str] = set()  # the paths of parameters and buffers
        self.arrays: dict[str, Any] = {}
        self.objects: list[Any] = []
        self.probes: list[Probe] = []
        self._reads = reads
        self._first: dict[int, str] = {}
        self._open: set[int] = set()
        self._waiting: deque[tuple[str, Any]] = deque()
        self._module("", model)
        self._waiting += [(f"the argument {name}", value) for name, value in arguments.items()]
        self._globals()
        while self._waiting:  # last, so that a weight goes by its usual name
            self._visit(*self._waiting.popleft())

    def _probe(self, read: Callable[[], list[Any]], holder: dict[Any, Any] | None = None) -> list[Any]:
        version = 0 if holder is None else modules.dict_version(holder)
        self.probes.append(Probe(read, read(), holder, version))
        return self.probes[-1].seen

    def _items(self, holder: dict[Any, Any], wanted: Callable[[Any], bool] | None = None) -> Iterable[Any]:
        def read() -> list[Any]:
            return [x for pair in list(holder.items()) if wanted is None or wanted(pair[0]) for x in pair]

        seen = self._probe(read, holder)
        return zip(seen[::2], seen[1::2], strict=True)

    def _again(self, path: str, value: Any) -> bool:
        """Whether the object was met before. That two paths lead to one object is a fact too."""
        first = self._first.setdefault(id(value), path)
        if first != path:
            self.found[path] = Fact(f"the same as {first or 'the model'}")
        return first != path

    def _module(self, path: str, module: nn.Module, hooked: bool = True) -> None:
        if type(module).__module__.startswith(WRAPPERS):
            for child in module.children():
                self._module(path, child, hooked=False)  # its forward is called directly
            return
        if self._again(path, module):
            return
        hooks = [hook for holder in modules.hooks(module) if hooked for hook in self._hooks(holder)]
        self._instance(path, module, f" with {len(hooks)} forward hooks" if hooks else "")
        self._waiting += [(_join(path, f"<hook {index}>"), hook) for index, hook in enumerate(hooks)]
        parameters, buffers, children = modules.registries(module)
        # Each dict costs every call a look, and PyTorch's layers read nothing that is added to them.
        closed = owner(type(module).__module__) == "torch" and not hasattr(module, "__len__")
        for holder in (parameters, buffers, children):
            for name, value in self._items(holder) if holder or not closed else ():
                self.registered.add(_join(path, name))
                self._visit(_join(path, name), value)
        if children and hasattr(module, "__len__"):
            self.found[_join(path, "<order>")] = Fact(" ".join(children))

    def _hooks(self, holder: dict[Any, Any]) -> list[Any]:
        return [hook for _, hook in self._items(holder) if getattr(hook, "__module__", "") != _IDLE_HOOKS]

    def _instance(self, path: str, value: Any, remark: str = "") -> None:
        kind = type(value)
        self.found[path] = Fact(f"a {kind.__name__}{remark}", kind)
        self.objects.append(value)
        held = getattr(value, "__dict__", None)
        if isinstance(held, dict):
            registries = modules.BOOKKEEPING if isinstance(value, nn.Module) else frozenset()
            read: Callable[[Any], bool] = self._reads.may_read
            # Such a class, as of Transformers' configs, has shown exactly what was read of it.
            if isinstance(kind.__getattribute__, FunctionType) and not self._reads.everything:
                read = self._reads.asked.__contains__
            for name, item in self._items(held, lambda name: name in registries or read(name)):
                if name not in registries and not (isinstance(item, Patch) and item.covered is None):
                    self._later(_join(path, name), item.covered if isinstance(item, Patch) else item)
        for name in _slots(kind):
            if self._reads.may_read(name):
                [item] = self._probe(lambda name=name: [getattr(value, name, None)])  # type: ignore[misc]
                self._later(_join(path, name), item)
        self._class(kind)

    def _later(self, path: str, value: Any) -> None:
        if isinstance(value, VALUES):
            self._visit(path, value)
        else:
            self._waiting.append((path, value))

    def _class(self, kind: type) -> None:
        for base in kind.__mro__:
            path = f"{base.__module__}.{base.__qualname__}"
            if id(base) not in self._first and owner(base.__module__) != "python":
                self._first[id(base)] = path
                [holder] = gc.get_referents(vars(base))  # the dict behind the read-only view
                items = self._items(holder, self._reads.may_read)
                self._waiting += [(f"{path}.{name}", x) for name, x in items if not self._is_idle(x)]

    def _is_idle(self, value: Any) -> bool:
        """A library's function that the call did not run. Importing another library may wrap any of those."""
        ran = not isinstance(value, FunctionType) or value.__code__ in self._reads.codes
        return not ran and owner(value.__module__) != "user"

    def _globals(self) -> None:
        for name, holder in modules.GLOBAL_HOOKS.items():
            self._waiting += [(f"<{name} {i}>", hook) for i, hook in enumerate(self._hooks(holder))]
        for library in (torch, nn.functional):
            self._namespace(vars(library), self._reads.names.__contains__)
        spaces: dict[int, tuple[dict[str, Any], set[str]]] = {}
        for code, space in self._reads.codes.items():
            if (whose := owner(space.get("__name__"))) in ("user", "library"):
                names = spaces.setdefault(id(space), (space, set()))[1]
                names.update(global_names(code) if whose == "user" else code.co_names)
        for space, names in spaces.values():
            self._namespace(space, names.__contains__)

    def _namespace(self, space: dict[str, Any], wanted: Callable[[str], bool]) -> None:
        """A library's own variables are its caches and flags; only its functions being swapped matters."""
        everything = owner(space.get("__name__")) == "user"
        names = [
            name for name in list(space) if wanted(name) and (everything or not self._is_idle(space[name]))
        ]
        names = [name for name in names if everything or isinstance(space[name], (*_CALLABLES, ModuleType))]
        values = self._probe(lambda: list(map(space.get, names)), space)
        self._waiting += [
            (f"{space.get('__name__')}.{name}", x) for name, x in zip(names, values, strict=True)
        ]

    def _visit(self, path: str, value: Any) -> None:
        if isinstance(value, VALUES):
            self.found[path] = Fact(repr(value))
        elif isinstance(value, nn.Module):
            self._module(path, value)
        elif isinstance(value, Tensor):
            if not self._again(path, value):
                self.tensors[path] = value
                kind = str(value.dtype).removeprefix("torch.")
                self.found[path] = Fact(f"{kind}{list(value.shape)} on {value.device}")
        elif isinstance(value, np.ndarray):
            self.arrays[path] = value
            self.found[path] = Fact(f"an array of {value.dtype}{list(value.shape)}")
        elif isinstance(value, (dict, *_SEQUENCES)):
            self._container(path, value)
        elif not self._code(path, value) and not self._again(path, value):
            if isinstance(value, UserDict):
                self._container(f"{path}.data", value.data)
            if is_record(type(value)) or owner(type(value).__module__) in ("user", "library"):
                self._instance(path, value)
            else:
                self.found[path] = Fact(f"a {type(value).__name__}", value)

    def _container(self, path: str, value: Any) -> None:
        if id(value) in self._open:
            return
        self._open.add(id(value))
        if isinstance(value, dict):
            items = [(_key(key, index), item) for index, (key, item) in enumerate(self._items(value))]
        else:
            held = value if isinstance(value, tuple | frozenset) else self._probe(lambda: list(value))
            ordered = sorted(held, key=repr) if isinstance(value, set | frozenset) else held
            items = [(str(index), item) for index, item in enumerate(ordered)]
        self.found[path] = Fact(f"a {type(value).__name__} of {len(items)}")
        for key, item in items:
            self._visit(f"{path}[{key}]", item)
        self._open.remove(id(value))

    def _code(self, path: str, value: Any) -> bool:
        """Whether the value is a function, a class or the like. If so, it has been visited."""
        if isinstance(value, FunctionType):
            self.found[path] = Fact(f"the function {value.__qualname__}", value.__code__)
            if value.__code__ in self._reads.codes and self._first.setdefault(id(value), path) == path:
                self._function(path, value)
        elif isinstance(value, type):
            self.found[path] = Fact(f"the class {value.__qualname__}", value)
            if owner(value.__module__) == "user":
                self._class(value)
        elif isinstance(value, ModuleType):
            self.found[path] = Fact(f"the module {value.__name__}", value)
            if owner(value.__name__) == "user" and self._first.setdefault(id(value), path) == path:
                self._namespace(vars(value), self._reads.names.__contains__)
        elif parts := next((names for kind, names in _PARTS.items() if isinstance(value, kind)), None):
            self.found[path] = Fact(f"a {type(value).__name__}")
            self._waiting += [(f"{path}.{name}", getattr(value, name)) for name in parts]
        elif isinstance(value, BuiltinFunctionType):
            self.found[path] = Fact(f"the function {value.__qualname__}")
        else:
            return False
        return True

    def _function(self, path: str, function: FunctionType) -> None:
        whose = owner(function.__globals__.get("__name__"))
        if whose not in ("user", "library"):
            return
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        if whose == "library":
            self._waiting += [(f"{path}.<{name}>", x) for name, x in _filled(cells) if callable(x)]
            return
        held = self._probe(lambda: [x for pair in _filled(cells) for x in pair]) if cells else []
        self._waiting += [(f"{path}.<{name}>", x) for name, x in zip(held[::2], held[1::2], strict=True)]
        if function.__defaults__ or function.__kwdefaults__:
            defaults = self._probe(lambda: [function.__defaults__, function.__kwdefaults__])
            self._waiting.append((f"{path}.<defaults>", tuple(defaults)))


_PARTS: dict[type, tuple[str, ...]] = {
    MethodType: ("__func__", "__self__"),
    functools.partial: ("func", "args", "keywords"),
    property: ("fget",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
}


def _filled(cells: dict[str, CellType]) -> list[tuple[str, Any]]:
    found = []
    for name, cell in cells.items():
        with suppress(ValueError):  # the variable has been deleted
            found.append((name, cell.cell_contents))
    return found


def _slots(kind: type) -> list[str]:
    declared = [base for base in kind.__mro__ if "__slots__" in vars(base)]
    return [
        name for base in declared for name, x in vars(base).items() if isinstance(x, MemberDescriptorType)
    ]


def _key(key: Any, index: int) -> str:
    plain = all(isinstance(part, VALUES) for part in (key if isinstance(key, tuple) else [key]))
    return repr(key) if plain else f"<key {index}>"


def _join(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name
