"""The call tree of a Calyx trace with no probes.

Such a trace says when each surviving group runs, but not what started it. Nesting is inferred: a thing
hangs under the shortest-running thing that is active whenever it is.
"""

import re
from dataclasses import dataclass

from wavescope.cycles.petal.activity import Activity
from wavescope.cycles.petal.call_tree import Node, Tree
from wavescope.cycles.petal.hierarchy import Instance, group_name, is_control_group
from wavescope.cycles.petal.probed import control_frame, instance_frame, primitive_frame
from wavescope.cycles.petal.sidecars import Sidecars
from wavescope.cycles.records import Frame

_WRAPPER = re.compile(r"(?:wrapper|while_wrapper)_(early_reset_.+?)\d*")


def is_bookkeeping(group: str) -> bool:
    return is_control_group(group) or _WRAPPER.fullmatch(group) is not None


def group_bits(instance: Instance, group: str, activity: Activity) -> int:
    bits = activity.high(instance.go_holes[group])
    return bits if is_control_group(group) else bits & ~activity.high(instance.done_holes[group])


def unprobed_frames(entry: Instance, activity: Activity, sidecars: Sidecars) -> list[Frame]:
    builder = _Builder(Tree(), activity, sidecars)
    builder.instance(None, instance_frame(None, entry.name, entry), entry, activity.always)
    return builder.tree.weighted(activity.cycles)


def _starts(bits: int) -> int:
    return bits & ~(bits << 1)


@dataclass(frozen=True, slots=True)
class _Builder:
    tree: Tree
    activity: Activity
    sidecars: Sidecars

    def instance(self, parent: Node | None, frame: Frame, instance: Instance, bits: int) -> None:
        nodes = [self.tree.open(parent, frame, bits)]
        active = {name: bits & group_bits(instance, name, self.activity) for name in instance.go_holes}
        groups = {name: on for name, on in active.items() if on}
        for name in sorted(groups, key=lambda name: (-groups[name].bit_count(), _rank(name))):
            above = self._enclosing(nodes, name, groups[name])
            nodes.append(self.tree.open(above, self._frame(instance, name), groups[name]))
        for cell, callee in instance.children.items():
            for above, part in self._callers(nodes, bits & self.activity.busy(callee)):
                self.instance(above, instance_frame(instance, cell, callee), callee, part)
        for cell, net in instance.primitives.items():
            for above, part in self._callers(nodes, bits & self.activity.high(net)):
                self.tree.close(self.tree.open(above, primitive_frame(instance, cell), part))
        for node in nodes:
            self.tree.close(node)

    def _frame(self, instance: Instance, name: str) -> Frame:
        if is_bookkeeping(name):
            return control_frame(instance, name, self.sidecars.node_of(instance.component, name))
        return instance.frame("group", group_name(name.removeprefix("early_reset_")), name)

    @staticmethod
    def _enclosing(nodes: list[Node], name: str, bits: int) -> Node:
        candidates = []
        for node in reversed(nodes[1:]):
            wrapped = _WRAPPER.fullmatch(node.frame.name)
            holds = name.startswith(wrapped[1]) if wrapped else node.frame.kind == "control"
            if holds and not bits & ~node.bits:
                candidates.append(node)
        # Only a par runs two things at once.
        free = [node for node in candidates if node.frame.name.startswith("par") or not node.covered & bits]
        return next(iter(free or candidates), nodes[0])

    @staticmethod
    def _callers(nodes: list[Node], bits: int) -> list[tuple[Node, int]]:
        """Share out a cell's cycles: first to groups that start with it, then to any that is running."""
        parts: dict[Node, int] = {}
        groups = [node for node in nodes if node.frame.kind == "group"]
        in_step = [g for g in groups if not g.bits & ~bits and not _starts(g.bits) & ~_starts(bits)]
        static = [node for node in groups if node.frame.name.startswith("early_reset_")]
        for node in (*in_step, *reversed(static), *reversed(groups), nodes[0]):
            if part := bits & node.bits:
                parts[node] = parts.get(node, 0) | part
                bits ^= part
        return list(parts.items())


def _rank(name: str) -> int:
    """Of two groups with the same cycles, the lower rank is the outer."""
    return 0 if name.startswith("tdcc") else 1 if is_control_group(name) else 2 if is_bookkeeping(name) else 3
