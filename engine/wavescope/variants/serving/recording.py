"""Run a workload, and keep the outermost calls that it makes of an object's modules."""

import random
import threading
import time
from collections import OrderedDict, UserDict
from collections.abc import Callable, Hashable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from torch import nn

from wavescope.variants.capture.calls import Call
from wavescope.variants.capture.structure import flatten, was_changed
from wavescope.variants.errors import SearchError
from wavescope.variants.patch import Patch
from wavescope.variants.runtime.fallback import Unserved
from wavescope.variants.serving.families import family_of
from wavescope.variants.serving.family import Family
from wavescope.variants.serving.original import Original

MAX_KINDS = 8  # of one module; past that, some argument is new at every call
_MAX_REFUSED = 8  # calls kept of a key that cannot be captured; each may hold a whole cache


@dataclass
class Recorded:
    """Calls of one module, with one key."""

    path: str
    original: Original
    family: Family
    calls: list[Call] = field(default_factory=list)
    count: int = 0
    seconds: float = 0.0
    refusal: str | None = None
    """Why these calls cannot be captured, if that is plain already."""
    wanted: bool = True

    @property
    def name(self) -> str:
        return name_of(self.path, self.original.module)


def name_of(path: str, module: nn.Module) -> str:
    return f"{type(module).__name__} at {path}" if path else type(module).__name__


def modules_of(target: Any) -> dict[str, nn.Module]:
    """Every module in a module, or in the attributes of another object such as a pipeline, by its path."""
    if isinstance(target, nn.Module):
        return dict(target.named_modules())
    seen: set[nn.Module] = set()
    roots = {name: x for name, x in getattr(target, "__dict__", {}).items() if isinstance(x, nn.Module)}
    if not roots:
        raise SearchError(
            "accelerate takes a torch.nn.Module, or an object that has one as an attribute, such as a "
            f"pipeline. A {type(target).__name__} is neither."
        )
    return {path: x for name, root in roots.items() for path, x in root.named_modules(seen, name)}


def record(modules: Mapping[str, nn.Module], workload: Callable[[], Any]) -> list[Recorded]:
    """Modules without weights have nothing to gain, and are passed over."""
    recorder = _Recorder()
    with ExitStack() as patches:
        for path, module in modules.items():
            if next(module.parameters(), None) is not None or next(module.buffers(), None) is not None:
                patch = _Listener(module, path, recorder)
                patch.install()
                patches.callback(patch.remove)
        workload()
    return [group for groups in recorder.groups.values() for group in groups.values() if group.wanted]


class _Thread(threading.local):
    def __init__(self) -> None:
        self.inside = False  # a call that is being recorded
        self.begun: list[Recorded] = []


class _Recorder:
    def __init__(self) -> None:
        self.groups: dict[str, dict[Hashable, Recorded]] = {}
        self.thread = _Thread()
        self._lock = threading.Lock()
        self._rng = random.Random(0)

    def note(self, path: str, original: Original, call: Call) -> Recorded:
        family, refusal = family_of(original, call), None
        groups = self.groups.setdefault(path, {})
        try:
            key = (family.name, family.key(original, call))
        except Unserved as why:
            key, refusal = (family.name, why.reason), f"{str(why)[0].upper()}{str(why)[1:]}."
        if key not in groups and len(groups) >= MAX_KINDS:
            key, refusal = (family.name, None), f"It is called in more than {MAX_KINDS} ways."
        with self._lock:
            if key not in groups or not groups[key].wanted:
                groups[key] = Recorded(path, original, family, refusal=refusal)
                self.thread.begun.append(groups[key])
            group = groups[key]
            group.count += 1
            most = min(family.most_calls, _MAX_REFUSED) if refusal else family.most_calls
            if (place := self._rng.randrange(group.count)) < most:
                if len(group.calls) == most:
                    del group.calls[place]
                group.calls.append(family.keep(call))
        return group


class _Listener(Patch):
    def __init__(self, module: nn.Module, path: str, recorder: _Recorder) -> None:
        super().__init__(module)
        self._path = path
        self._original = Original(module)
        self._recorder = recorder
        self._passes_on: bool | None = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        thread = self._recorder.thread
        if thread.inside or self._passes_on:
            return self.unpatched()(*args, **kwargs)
        group = self._recorder.note(self._path, self._original, (args, kwargs))
        start = time.perf_counter()
        try:
            if self._passes_on is None and any(map(_is_container, (*args, *kwargs.values()))):
                return self._listen_inside(group, (args, kwargs))
            thread.inside = True
            return self.unpatched()(*args, **kwargs)
        finally:
            group.seconds += time.perf_counter() - start
            thread.inside = False

    def _listen_inside(self, own: Recorded, call: Call) -> Any:
        """A module that fills a dict for its caller, as a SentenceTransformer does, cannot be a graph.

        It only passes things between its parts, whose calls are then the ones to keep.
        """
        begun = self._recorder.thread.begun
        count, before = len(begun), flatten(call)
        result = self.unpatched()(*call[0], **call[1])
        parts = [group for group in begun[count:] if group.wanted]
        self._passes_on = bool(parts) and was_changed(call, before)
        for group in [own] if self._passes_on else parts:
            group.wanted = False
        return result


def _is_container(argument: Any) -> bool:
    return type(argument) in (dict, list, OrderedDict) or isinstance(argument, UserDict)
