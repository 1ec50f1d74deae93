"""Modules patched in place, and the handle by which the user saves, inspects and undoes that."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from wavescope.variants import plan
from wavescope.variants.adapters.logits import QuickBans
from wavescope.variants.capture.calls import Call
from wavescope.variants.errors import SearchError
from wavescope.variants.patch import Patch
from wavescope.variants.runtime import freeing, rounded
from wavescope.variants.runtime.dispatcher import Dispatcher
from wavescope.variants.runtime.fallback import Ledger, OtherKind, Report, Unserved, warn
from wavescope.variants.serving.families import family_of
from wavescope.variants.serving.family import Family, Kind
from wavescope.variants.serving.original import Original, bypassed
from wavescope.variants.serving.recording import name_of


@dataclass(frozen=True)
class Served:
    """One kind of call of the module at `path`, ready to be served."""

    path: str
    original: Original
    family: Family
    kind: Kind
    dispatcher: Dispatcher


class Host(Patch):
    """The forward of an accelerated module."""

    def __init__(self, kinds: Sequence[Served], handle: "Handle") -> None:
        self._original = kinds[0].original
        super().__init__(self._original.module)
        self.handle = handle
        self._name = name_of(kinds[0].path, self.module)
        self._servers = [(served.family, served.kind.server(served.dispatcher)) for served in kinds]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling() or bypassed() or not self._servers:
            return self.unpatched()(*args, **kwargs)
        call = (args, kwargs)
        family = family_of(self._original, call)
        try:
            result = self._serve(family, call)
        except Unserved as why:
            self.handle._ledger.unserved(self._name, why)
        else:
            self.handle._ledger.served()
            return result
        family.release(call)
        return self.unpatched()(*args, **kwargs)

    def _serve(self, family: Family, call: Call) -> Any:
        first = None
        for owner, serve in self._servers:
            if owner is family:
                try:
                    return serve(call)
                except OtherKind as why:
                    first = first or why.args
        raise Unserved(*first or (f"the workload made no {family.name} call of it",))

    def remove(self) -> None:
        super().remove()
        self._servers = []

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        warn(f"A copy or pickle of {self._name} is not accelerated. Call accelerate(copy, plan=...) on it.")
        return super().__reduce__()


class Handle:
    """What `accelerate` returns. Dropping it leaves the object accelerated."""

    def __init__(self, kinds: Sequence[Served], strict: bool = False) -> None:
        self._kinds = list(kinds)
        self._ledger = Ledger(strict)
        paths = dict.fromkeys(served.path for served in kinds)
        self._hosts = [Host([served for served in kinds if served.path == path], self) for path in paths]
        bans = [QuickBans(host.module) for host in self._hosts if QuickBans.suits(host.module)]
        self._patches = [*self._hosts, *bans]
        for patch in self._patches:
            patch.install()

    def report(self) -> Report:
        """How many calls were served, and how many ran the original, by reason."""
        return self._ledger.report({_label(served): served.dispatcher.accuracy for served in self._kinds})

    def precisions(self) -> dict[str, list[rounded.Layer]]:
        """For each module, its projections and convolutions, with their precisions at each searched shape."""
        return {_label(s): rounded.layers(s.dispatcher.captured, s.dispatcher.plan) for s in self._kinds}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the plan, for `accelerate(obj, plan=path)`. It holds no weights and no code."""
        if not self._kinds:
            raise SearchError("This acceleration has been undone. Save the plan before undo().")
        plan.write(Path(path), self._saved())

    def _saved(self) -> dict[str, Any]:
        calls = [
            {
                "module": served.path,
                "family": served.family.name,
                "kind": served.kind.saved(),
                "plan": served.dispatcher.saved().to_json(),
            }
            for served in self._kinds
        ]
        return {"format": plan.FORMAT, "calls": calls}

    def _free_weights(self) -> None:
        for served in self._kinds:
            served.kind.rehearse(served.dispatcher)
        freeing.free([served.dispatcher for served in self._kinds], self._ledger)

    def undo(self) -> None:
        """Give every module its own forward back, and free the packed weights."""
        if any(served.dispatcher.frozen for served in self._kinds):
            raise SearchError(f"{freeing.FREED}, so this cannot be undone. Load the model again.")
        for patch in self._patches:
            patch.remove()
        self._kinds = []

    def __repr__(self) -> str:
        names = ", ".join(host._name for host in self._hosts)
        return f"<wavescope.Handle {'serving' if self._kinds else 'undone for'} {names}>"


def _label(served: Served) -> str:
    return f"{name_of(served.path, served.original.module)} {served.kind.label}".strip()


def undo_earlier(modules: Iterable[nn.Module]) -> None:
    for module in modules:
        if isinstance(host := vars(module).get("forward"), Host):
            host.handle.undo()
