"""Asked before each call: does the captured graph still stand for the model?"""

import zlib
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from wavescope.kernels.cpu.comparing import Copy
from wavescope.variants.adapters import layouts
from wavescope.variants.adapters.modules import dict_version
from wavescope.variants.capture.watching.facts import Fact, Facts, Probe
from wavescope.variants.capture.watching.reads import Reads, digest, owner
from wavescope.variants.capture.watching.words import Words, content
from wavescope.variants.locks import Lock

_ABSENT = Fact("absent")
_MAX_TEXT = 60


class _Look:
    """The facts at one moment, and the cheapest test of whether any may have changed since."""

    def __init__(self, facts: Facts, constants: Sequence[Tensor]) -> None:
        self.facts = facts
        self._dicts = [probe for probe in facts.probes if probe.holder is not None]
        self._others = [probe for probe in facts.probes if probe.holder is None]
        self._classes = list(map(type, facts.objects))
        self._dtype = torch.get_default_dtype()
        self._words = Words([*facts.tensors.values(), *constants], list(facts.arrays.values()))
        self._copy: Copy | None = None
        self._versions: tuple[list[Any], list[int]] = [], []

    def holds(self) -> bool:
        """False may also mean that `holds_after_all` should be asked."""
        if self._copy is None or self._copy.differs() or torch.get_default_dtype() is not self._dtype:
            return False
        if any(map(Probe.changed, self._others)):
            return False
        return layouts.dicts_known() or self._dicts_hold()

    def _dicts_hold(self) -> bool:
        holders, versions = self._versions
        same_classes = list(map(type, self.facts.objects)) == self._classes
        return same_classes and list(map(dict_version, holders)) == versions

    def holds_after_all(self) -> bool:
        """The slow test. If it passes, the quick one is made ready again."""
        if not self._holds_slowly():
            return False
        if not layouts.tensors_known():
            return True
        runs = self._words.runs()
        if layouts.dicts_known():
            tags = [layouts.dict_run(probe.holder) for probe in self._dicts]
            tags += map(layouts.class_run, self.facts.objects)
            runs += sorted(tags)  # so that each page is met once
        copy = Copy(runs)
        if held := self._holds_slowly():  # another thread may have written meanwhile
            self._versions = [probe.holder for probe in self._dicts], [probe.version for probe in self._dicts]
            self._copy = copy
        return held

    def _holds_slowly(self) -> bool:
        # A dict whose other items get written, as a script's globals do, is read at each call from now on.
        written = {id(probe) for probe in self._dicts if probe.version != dict_version(probe.holder)}
        if written:
            self._others += [probe for probe in self._dicts if id(probe) in written]
            self._dicts = [probe for probe in self._dicts if id(probe) not in written]
        same = (
            list(map(type, self.facts.objects)) == self._classes and torch.get_default_dtype() is self._dtype
        )
        return same and not any(map(Probe.changed, self._others)) and not self._words.changed()


class Watch:
    """Weights that are overwritten or replaced are followed. Any other change is reported while it lasts."""

    def __init__(self, model: nn.Module, arguments: Mapping[str, Any], reads: Reads) -> None:
        self._roots = model, arguments, reads
        self._lock = Lock()
        self.facts = Facts(*self._roots)
        self.epoch = 0
        """Counts the changes of weights."""
        self.change: tuple[str, str] | None = None
        """What differs from the capture: a reason that holds no value, and the values."""
        self.own_state: list[str] = []
        """The paths that the model's own calls change. They are not watched."""

    def paths_of(self, weights: Sequence[Tensor]) -> list[str | None]:
        """None for a constant that the model's code makes."""
        by_identity = {id(tensor): path for path, tensor in self.facts.tensors.items()}
        by_memory = {_memory(tensor): path for path, tensor in reversed(self.facts.tensors.items())}
        return [by_identity.get(id(weight)) or by_memory.get(_memory(weight)) for weight in weights]

    def begin(
        self, paths: Sequence[str | None], weights: Sequence[Tensor], follow: Callable[[list[Tensor]], None]
    ) -> None:
        """`follow` is given the graph's weights whenever they have changed."""
        self.paths, self._follow = list(paths), follow
        self._constants = [weight for path, weight in zip(paths, weights, strict=True) if path is None]
        self._weights = Words(weights), list(weights)
        self._captured = self._with_values(self.facts)
        self._others = {
            path: x for path, x in self.facts.tensors.items() if path not in self.facts.registered
        }
        self._look = _Look(self.facts, self._constants)

    def accept(self) -> None:
        """Watch from here on, as if the model had been captured as it now is."""
        self.facts, supply = Facts(*self._roots), iter(self._constants)
        weights = [next(supply) if path is None else self.facts.tensors[path] for path in self.paths]
        self._follow(weights)
        self.begin(self.paths, weights, self._follow)

    @property
    def stamp(self) -> int:
        """Differs for weights that differ in their sampled words."""
        return self._weights[0].stamp

    def poll(self) -> None:
        """Bring `epoch` and `change` up to date."""
        look = self._look
        if not look.holds():
            with self._lock, torch.inference_mode(False):
                if self._look is look and not look.holds_after_all():
                    self._look_again()

    def _look_again(self) -> None:
        look = _Look(Facts(*self._roots), self._constants)
        now = self._with_values(look.facts)
        path = next(iter(self._differing(now)), None)
        if path is None:
            supply = iter(self._constants)
            weights = [next(supply) if path is None else look.facts.tensors[path] for path in self.paths]
            words, held = self._weights
            if any(a is not b for a, b in zip(weights, held, strict=True)) or words.changed():
                self._weights = Words(weights), weights
                self._follow(weights)
                self.epoch += 1
        self.change = None if path is None else _explain(path, now, self._captured)
        self.facts, self._look = look.facts, look

    def settle(self) -> None:
        """Only the model itself has run since the capture, so whatever has changed is state that it keeps."""
        self.poll()
        now, others, self._others = self.facts.tensors, self._others, {}
        # A hook that records its output stores a new tensor, which may well hold the same numbers.
        changed = {path for path, tensor in others.items() if now.get(path) is not tensor}
        changed.update(self._differing(self._with_values(self.facts)) if self.change else ())
        if changed.intersection(self.paths):  # a table that the model regrows: the graph keeps its own
            self.begin(
                [None if path in changed else path for path in self.paths], self._weights[1], self._follow
            )
        if changed:
            self.ignore(changed)

    def ignore(self, paths: Collection[str]) -> None:
        # A cache that has gained one item will gain others.
        self.own_state = sorted({*self.own_state, *(path.partition("[")[0] for path in paths)})
        with self._lock, torch.inference_mode(False):
            self._look_again()

    def _differing(self, now: dict[str, Fact]) -> list[str]:
        then, ignored = self._captured, set(self.own_state)
        return [
            path
            for path in then | now
            if not _same(now.get(path, _ABSENT), then.get(path, _ABSENT))
            and path.partition("[")[0] not in ignored
        ]

    def _with_values(self, facts: Facts) -> dict[str, Fact]:
        """The code may have read any array as plain numbers, and any tensor that the graph lacks."""
        followed = set(self.paths)
        numbers = {
            path: tensor
            for path, tensor in facts.tensors.items()
            if path not in facts.registered and (path not in followed or tensor.numel() == 1)
        }
        valued = {
            path: Fact(f"{facts.found[path].text}, {content(x)}")
            for path, x in (numbers | facts.arrays).items()
        }
        return {**facts.found, **valued, "the default dtype": Fact(str(torch.get_default_dtype()))}

    def fingerprint(self) -> dict[str, int]:
        """A digest of each captured fact and of each function that ran, to compare in another process."""
        ignored = set(self.own_state)
        found = {
            path: zlib.crc32(fact.text.encode(errors="replace"))
            for path, fact in self._captured.items()
            if path.partition("[")[0] not in ignored and not fact.text.startswith("the same as ")
        }
        for code, space in self._roots[2].codes.items():
            if owner(space.get("__name__")) in ("user", "library"):
                key = f"the code of {code.co_qualname}"
                found[key] = found.get(key, 0) ^ digest(code)
        return found


def _memory(tensor: Tensor) -> Any:
    dense = tensor.layout == torch.strided and not tensor.is_nested
    return (tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()) if dense else id(tensor)


def _same(now: Fact, then: Fact) -> bool:
    return now.text == then.text and now.anchor is then.anchor


def _explain(path: str, now: dict[str, Fact], then: dict[str, Fact]) -> tuple[str, str]:
    new, old = (facts.get(path, _ABSENT).text[:_MAX_TEXT] for facts in (now, then))
    detail = "it is another object" if new == old else f"it is {new}, and was {old}"
    return f"{path or 'the module'} has changed since the capture", detail
