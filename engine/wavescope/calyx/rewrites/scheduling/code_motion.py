"""Control as lists of static steps and dynamic statements, and the moves between them that save cycles.

Each island of static steps between two dynamic statements costs one cycle of handshake, and nothing
overlaps across it. So steps are moved to where they join another island.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import groupby

from wavescope.calyx.analysis.editor import Editor
from wavescope.calyx.analysis.effects import Footprint, Union, union
from wavescope.calyx.language import syntax as s
from wavescope.calyx.rewrites.scheduling.asap import Step, earliest

MAX_COPIES = 64  # of steps, made by one move into the branches of an `if`


@dataclass(frozen=True, slots=True)
class Dynamic:
    """`parts` are the branches, the body or the arms of `node`; none if it is kept as it was written."""

    node: s.Control
    own: Footprint
    parts: tuple[list[Item], ...] = ()

    @property
    def footprint(self) -> Footprint:
        return union([self.own, *(item.footprint for part in self.parts for item in part)])

    @property
    def kind(self) -> str:
        return s.keyword(self.node) if self.parts else ""

    def with_parts(self, parts: Iterator[list[Item]]) -> Dynamic:
        return Dynamic(self.node, self.own, tuple(parts))


Item = Step | Dynamic


def only_steps(items: list[Item]) -> list[Step] | None:
    steps = [item for item in items if isinstance(item, Step)]
    return steps if len(steps) == len(items) else None


def islands(items: list[Item]) -> list[list[Step] | Dynamic]:
    found: list[list[Step] | Dynamic] = []
    for static, run in groupby(items, key=lambda item: isinstance(item, Step)):
        members = list(run)
        found += [only_steps(members) or []] if static else [i for i in members if isinstance(i, Dynamic)]
    return found


def arrange(editor: Editor, items: list[Item], rules: Collection[str]) -> list[Item]:
    """Rearrange one level; the parts of its dynamic statements are left for later."""
    if "parallel" in rules:
        items = _fork(editor, items)
    if "balance" in rules:
        items = _balance(editor, items)
    return _sink(editor, items) if "sink" in rules else items


def _independent(first: list[Item], second: list[Item]) -> bool:
    return not union(i.footprint for i in first).conflicts(union(i.footprint for i in second))


def _is_long(item: Item) -> bool:
    """Long enough to repay the few cycles that a dynamic `par` costs."""
    if isinstance(item, Step):
        return False
    looped = isinstance(item.node, s.While | s.Repeat | s.Invoke)
    return looped or any(_is_long(inner) for part in item.parts for inner in part)


def _fork(editor: Editor, items: list[Item]) -> list[Item]:
    """Run a loop or a call beside the one before it, each with the steps that belong to it."""
    done: list[Item] = []
    at = -1  # the last dynamic statement
    for item in items:
        if at >= 0 and _is_long(item) and _is_long(done[at]):
            first: list[Item] = [done[at]]
            second: list[Item] = []
            for step in done[at + 1 :]:
                (second if _independent(first, [step]) else first).append(step)
            if _independent(first, [*second, item]):
                line = item.node.line
                editor.note(
                    "parallel", line, f"Runs beside {editor.where(done[at].node)}: they share no state."
                )
                done[at:] = [Dynamic(s.Block("par", (), line=line), Footprint(), (first, [*second, item]))]
                continue
        at = len(done) if isinstance(item, Dynamic) else at
        done.append(item)
    return done


def _balance(editor: Editor, items: list[Item]) -> list[Item]:
    """Move a step that waits for one arm of a `par` only into that arm, where a short arm has time for it."""
    done: list[Item] = []
    fork: int | None = None
    for item in items:
        if isinstance(item, Dynamic):
            fork = len(done) if item.kind == "par" else None
        elif fork is not None and isinstance(par := done[fork], Dynamic):
            tied = [arm for arm in par.parts if not _independent(arm, [item])]
            if len(tied) == 1 and _independent(done[fork + 1 :], [item]):
                done[fork] = par.with_parts([*arm, item] if arm is tied[0] else arm for arm in par.parts)
                editor.note(
                    "balance", par.node.line, "Moved a later step into the one arm that it waits for."
                )
                continue
        done.append(item)
    return done


def _leaves(item: Item) -> int:
    if isinstance(item, Step) or item.kind != "if":
        return 1
    return sum(max(map(_leaves, part), default=1) for part in item.parts)


def _sink(editor: Editor, items: list[Item]) -> list[Item]:
    """Copy into a dynamic `if` the steps after it, and those before it that its test does not need."""
    runs = islands(items)
    for at, item in enumerate(runs):
        if isinstance(item, list) or item.kind != "if" or s.group_of(item.node):
            continue
        room = MAX_COPIES // _leaves(item)
        head: list[Step] = []
        tail: list[Step] = []
        if at + 1 < len(runs) and isinstance(after := runs[at + 1], list) and len(after) <= room:
            tail = after
            runs[at + 1] = []
        if at and isinstance(before := runs[at - 1], list) and (tail or all(item.parts)):
            kept, movable = _split_before(before, item.own)
            if len(movable) + len(tail) <= room:
                runs[at - 1] = kept
                head = movable
        if head or tail:
            editor.note("sink", item.node.line, "Moved the steps around this `if` into its branches.")
            runs[at] = item.with_parts([*head, *part, *tail] for part in item.parts)
    return [item for run in runs for item in (run if isinstance(run, list) else [run])]


def _split_before(steps: list[Step], test: Footprint) -> tuple[list[Step], list[Step]]:
    slots = earliest(steps)
    ready = max((slot.end for slot in slots if slot.step.footprint.conflicts(test)), default=0)
    kept: list[Step] = []
    movable: list[Step] = []
    staying = Union()
    for slot in reversed(slots):
        if slot.end <= ready or slot.step.footprint.conflicts(staying.footprint):
            kept.append(slot.step)
            staying.add(slot.step.footprint)
        else:
            movable.append(slot.step)
    return kept[::-1], movable[::-1]
