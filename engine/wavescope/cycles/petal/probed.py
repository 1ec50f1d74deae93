"""The call tree of a trace with Petal's probes."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from wavescope.cycles.petal.activity import Activity
from wavescope.cycles.petal.call_tree import Node, Tree
from wavescope.cycles.petal.hierarchy import Instance, group_name
from wavescope.cycles.petal.sidecars import Chain, ControlNode, Sidecars
from wavescope.cycles.records import Frame
from wavescope.cycles.spans import any_of


def control_frame(owner: Instance, group: str, node: ControlNode | None) -> Frame:
    label = f"{group} ~ L{node.line}:{node.keyword} (ctrl)" if node else f"{group} (ctrl)"
    return owner.frame("control", label, group, node.line if node else None)


def instance_frame(owner: Instance | None, cell: str, callee: Instance) -> Frame:
    label = cell if cell == callee.name else f"{cell} ({callee.name})"
    label += f" [{callee.component}]" if owner and callee.component else ""
    return callee.frame("instance", label, cell, cell=callee.path)


def primitive_frame(owner: Instance, cell: str, shared: str | None = None) -> Frame:
    label = f"{cell} (primitive)" + (f" -> {shared}" if shared else "")
    return owner.frame("primitive", label, cell, cell=f"{owner.path}.{shared or cell}")


def probed_frames(entry: Instance, activity: Activity, sidecars: Sidecars) -> list[Frame]:
    builder = _Builder(Tree(), activity, sidecars)
    builder.instance(None, instance_frame(None, entry.name, entry), entry, activity.always)
    _Orphans(builder, entry).place_all()
    return builder.tree.weighted(activity.cycles)


class _Controls:
    """The control frames of one instance frame. Which of them enclose a group can differ by cycle."""

    def __init__(self, builder: "_Builder", root: Node, instance: Instance) -> None:
        self._root = root
        self._placed: list[tuple[str, str, int]] = []
        self.nodes: dict[tuple[Node, str], Node] = {}
        placed = instance.placed_groups(builder.sidecars)
        # A state machine that wraps a par has the par's place in the tree, and goes above it.
        for group in sorted(placed, key=lambda name: (len(placed[name].descriptor), name.startswith("par"))):
            node = placed[group]
            bits = root.bits & builder.activity.high(instance.go_holes[group])
            for parent, part in self.parents(node.descriptor, bits):
                frame = control_frame(instance, group, node)
                self.nodes[parent, group] = builder.tree.open(parent, frame, part)
            self._placed.append((node.descriptor, group, bits))

    def parents(self, descriptor: str, bits: int) -> list[tuple[Node, int]]:
        """Split `bits` by the innermost control frame that is active above that place."""
        parts = [(self._root, bits)] if bits else []
        for prefix, group, active in self._placed:
            if descriptor.startswith(prefix):
                inside = [(self.nodes[node, group], both) for node, part in parts if (both := part & active)]
                parts = inside + [(node, rest) for node, part in parts if (rest := part ^ (part & active))]
        return parts


@dataclass(frozen=True, slots=True)
class _Builder:
    tree: Tree
    activity: Activity
    sidecars: Sidecars
    # By an instance's path and an enable, or "" for the instance itself.
    frames: dict[tuple[str, str], list[Frame]] = field(default_factory=lambda: defaultdict(list))

    def instance(self, parent: Node | None, frame: Frame, instance: Instance, bits: int) -> None:
        node = self.tree.open(parent, frame, bits)
        self.frames[instance.path, ""].append(frame)
        controls = _Controls(self, node, instance)
        starters = _probes_by_callee(instance, "se")
        for name, nets in instance.groups.items():
            active = bits & self.activity.any_high(nets) & ~self.activity.any_high(starters.get(name, ()))
            descriptor = self.sidecars.descriptors.get((instance.component, name), "")
            for above, part in controls.parents(descriptor, active):
                self._group(above, instance, (name,), part)
        for finished in (*controls.nodes.values(), node):
            self.tree.close(finished)

    def _group(self, parent: Node, instance: Instance, chain: tuple[str, ...], bits: int) -> None:
        """`chain` is the group, after the groups that started it."""
        name = chain[-1]
        line = self.sidecars.enable_lines.get((instance.component, name))
        node = self.tree.open(parent, instance.frame("group", group_name(name), name, line), bits)
        self.frames[instance.path, name].append(node.frame)
        for (kind, callee), nets in instance.calls.get(name, {}).items():
            if not (called := bits & self.activity.any_high(nets)):
                continue
            if kind == "primitive":
                shared = self.sidecars.shared.get((instance.component, callee))
                self.tree.close(self.tree.open(node, primitive_frame(instance, callee, shared), called))
            elif kind == "cell":
                self._call(node, instance, callee, called)
            elif callee not in chain:
                self._group(node, instance, (*chain, callee), called)
        self.tree.close(node)

    def _call(self, group: Node, owner: Instance, cell: str, bits: int) -> None:
        callee = owner.children.get(self.sidecars.shared.get((owner.component, cell), cell))
        if callee is None and "shared-cells.json" not in self.sidecars.present:
            callee = self._shared_instance(owner, cell)
        if callee is None or "go" not in callee.ports:
            return
        # An invoke's probe is exact. Its callee's ports are not: a static invoke may raise go for only
        # one cycle, and may start as the one before is reported done.
        if not group.frame.name.startswith("invoke_"):
            bits &= self.activity.busy(callee)
        if bits:
            self.instance(group, instance_frame(owner, cell, callee), callee, bits)

    def _shared_instance(self, owner: Instance, cell: str) -> Instance | None:
        """The one instance that starts whenever `cell` is called, and is not called by its own name then."""
        if cell in owner.primitives or (owner.component, cell) in self.sidecars.primitives:
            return None
        probes = _probes_by_callee(owner, "cell")
        called = self.activity.any_high(probes[cell])
        starts = called & ~(called << 1)
        fits = [
            child
            for name, child in owner.children.items()
            if not starts & ~self.activity.high(child.ports.get("go"))
            and not called & any_of(map(self.activity.high, probes.get(name, ())))
        ]
        return fits[0] if len(fits) == 1 else None


class _Orphans:
    """Places the cycles in which an instance runs and no probe calls it: wires start it, or it is a `ref`.

    They go under a group that can start it and is active then. Failing that they go under the instance
    that holds it, whose wires start it from a register or from its own `go`.
    """

    def __init__(self, builder: _Builder, entry: Instance) -> None:
        self._builder = builder
        self._entry = entry
        self._instances = {instance.path: instance for instance in entry.walk()}
        self._placed = {entry.path}
        self._chains: dict[str, list[tuple[str, Chain]]] = defaultdict(list)
        for path, chains in builder.sidecars.starters.items():
            for chain in chains:
                steps = tuple((self._hardware(inside), enable) for inside, enable in chain)
                self._chains[self._hardware(path)].append((path.rpartition(".")[2], steps))

    def _hardware(self, path: str) -> str:
        """The instance that does the work of the one at `path`, after sharing; "" if the trace has none."""
        instance = self._entry
        for cell in filter(None, path.split(".")):
            shared = self._builder.sidecars.shared.get((instance.component, cell), cell)
            if shared not in instance.children:
                return ""
            instance = instance.children[shared]
        return instance.path

    def place_all(self) -> None:
        for path in self._instances:
            self._place(path)

    def _place(self, path: str) -> None:
        if path in self._placed or path not in self._instances:
            return
        self._placed.add(path)
        owner = self._instances[path.rpartition(".")[0]]
        self._place(owner.path)
        builder, instance = self._builder, self._instances[path]
        if not self._unplaced(instance):
            return
        for _, chain in self._chains[path]:  # a starter may itself lie in such an instance
            self._place(chain[-1][0])
        rest = self._unplaced(instance)
        for cell, parent in self._parents(instance):
            if bits := rest & parent.active.bits():
                node = builder.tree.reopen(parent)
                builder.instance(node, instance_frame(owner, cell, instance), instance, bits)
                builder.tree.close(node)
                rest ^= bits

    def _unplaced(self, instance: Instance) -> int:
        activity = self._builder.activity
        # A static instance may have `go` for only its first cycle.
        working = any_of(map(activity.any_high, instance.groups.values())) if "go" in instance.ports else 0
        placed = any_of(frame.active.bits() for frame in self._builder.frames[instance.path, ""])
        return (activity.busy(instance) | working) & ~placed

    def _parents(self, instance: Instance) -> Iterator[tuple[str, Frame]]:
        """The likeliest first, each with the name by which it knows the instance."""
        frames = self._builder.frames
        for cell, chain in self._chains[instance.path]:
            for frame in list(frames[chain[-1]]):
                stack = frame.stack()
                lent = set(chain) <= {(above.instance, above.name) for above in stack}
                if lent and all(above.instance != instance.path for above in stack):
                    yield cell, frame
        path = instance.path
        while path != self._entry.path:
            path = path.rpartition(".")[0]
            yield from ((instance.name, frame) for frame in frames[path, ""])


def _probes_by_callee(instance: Instance, kind: str) -> dict[str, list[int]]:
    probes: dict[str, list[int]] = {}
    for calls in instance.calls.values():
        for (call_kind, callee), nets in calls.items():
            if call_kind == kind:
                probes.setdefault(callee, []).extend(nets)
    return probes
