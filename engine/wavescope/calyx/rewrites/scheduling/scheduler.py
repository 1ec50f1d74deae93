"""Make as much of a component's control static as pays, with independent steps in the same cycle."""

from collections.abc import Collection
from dataclasses import replace

from wavescope.calyx.analysis.editor import Editor
from wavescope.calyx.analysis.effects import Footprint, footprint, latency, races, touched, union
from wavescope.calyx.language import syntax as s
from wavescope.calyx.rewrites.scheduling import asap
from wavescope.calyx.rewrites.scheduling.asap import Step
from wavescope.calyx.rewrites.scheduling.code_motion import Dynamic, Item, arrange, islands, only_steps

SCHEDULING_RULES = frozenset({"pipeline", "sink", "parallel", "balance"})  # all that `schedule` looks for
MAX_STATIC_CYCLES = 1 << 20  # the compiler's sharing analysis walks every cycle of a static loop
_PAR_OVERHEAD_CYCLES = 3  # static arms that are no longer do not repay a dynamic `par`


def schedule(editor: Editor, rules: Collection[str], slack: int) -> None:
    """An `if` becomes static when its branches differ by at most `slack` cycles."""
    scheduler = _Scheduler(editor, SCHEDULING_RULES.intersection(rules), slack)
    editor.control = scheduler.write(scheduler.read(editor.control))


class _Scheduler:
    def __init__(self, editor: Editor, rules: Collection[str], slack: int) -> None:
        self._editor = editor
        self._rules = rules
        self._slack = slack

    def read(self, node: s.Control) -> list[Item]:
        editor = self._editor
        cycles = latency(editor, node)
        racing = races(editor, node)
        if cycles is not None and (isinstance(node, s.Enable) or racing or not self._can_open(node)):
            return [Step(node, cycles, footprint(editor, node, cycles))] if cycles else []
        if racing or s.group_of(node) or isinstance(node, s.Invoke) or (s.is_static(node) and cycles is None):
            return self._kept(node)
        parts = [self.read(child) for child in s.children(node)]
        match node:
            case s.If():
                return self._branch(node, parts)
            case s.While() | s.Repeat():
                return self._loop(node, parts[0])
            case s.Block(kind="par"):
                return self._fork(node, parts)
        return [item for part in parts for item in part]

    def _kept(self, node: s.Control) -> list[Item]:
        if isinstance(node, s.If | s.While):  # it has a `with`, but what lies inside can still be scheduled
            return [Dynamic(node, self._own(node), tuple(map(self.read, s.children(node))))]
        return [Dynamic(node, footprint(self._editor, node))]

    def _can_open(self, node: s.Control) -> bool:
        """Whether static control may be taken apart: no step in it leaves a cell running for a later one."""
        editor = self._editor
        return all(
            editor.is_comb(cell) or editor.latency(cell) == 1 for cell in footprint(editor, node).writes
        )

    def _note(self, node: s.Control, description: str) -> None:
        self._editor.note("schedule", node.line, description)

    def _own(self, node: s.Control) -> Footprint:
        return Footprint(*(dict.fromkeys(cells, (0, 0)) for cells in touched(self._editor, node)))

    def _branch(self, node: s.If, parts: list[list[Item]]) -> list[Item]:
        then, otherwise = only_steps(parts[0]), only_steps(parts[1])
        if not any(parts):
            return []
        if then is not None and otherwise is not None:
            taken = asap.pack(self._editor, then or [Step(self._editor.wait(1), 1, Footprint())])
            other = asap.pack(self._editor, otherwise)
            if node.static or abs(taken.cycles - other.cycles) <= self._slack:
                if not node.static:
                    self._note(node, "Made this `if` static.")
                branch = s.If(node.port, None, taken.node, other.node, static=True, line=node.line)
                both = union([self._own(node), taken.footprint, other.footprint])
                return [Step(branch, max(taken.cycles, other.cycles), both)]
        return [Dynamic(replace(node, static=False, latency=None), self._own(node), tuple(parts))]

    def _loop(self, node: s.While | s.Repeat, body: list[Item]) -> list[Item]:
        count = node.count if isinstance(node, s.Repeat) else s.attribute(node.attributes, "bound")
        if count is not None and (count < 2 or not body):
            return body * count
        steps = only_steps(body) or []
        cycles = sum(step.cycles for step in steps)
        if count and steps and (s.is_static(node) or count * cycles <= MAX_STATIC_CYCLES):
            if not s.is_static(node):
                self._note(node, "Made this loop a `static repeat`.")
            return [asap.repeat(self._editor, steps, count, node.line, overlap="pipeline" in self._rules)]
        if isinstance(node, s.Repeat):
            return self._counted(node, body)
        unbounded = replace(node, attributes=s.without(node.attributes, "bound"))
        return [Dynamic(unbounded, self._own(node), (body,))]

    def _counted(self, node: s.Repeat, body: list[Item]) -> list[Item]:
        """The compiler's counter for a dynamic `repeat` costs two cycles a round; ours hides in the body."""
        editor = self._editor
        width = node.count.bit_length()
        if "std_lt" not in editor.design.library:
            return [Dynamic(node, Footprint(), (body,))]
        kinds = {"round": "std_reg", "next_round": "std_add", "rounds_left": "std_lt"}
        index, adder, test = (editor.add_cell(s.Cell(name, kind, (width,))) for name, kind in kinds.items())
        for cell, limit in ((adder, 1), (test, node.count)):
            operands: dict[str, s.Atom] = {"left": s.Port(index, "out"), "right": s.Constant(width, limit)}
            editor.connect(s.Assignment(s.Port(cell, port), value) for port, value in operands.items())

        def store(name: str, value: s.Atom) -> list[Item]:
            wires = (s.Assignment(s.Port(index, "in"), value), s.Assignment(s.Port(index, "write_en"), s.ONE))
            return self.read(s.Enable(editor.add_group(s.Group(name, wires, latency=1))))

        self._note(node, "Counted this `repeat` alongside its body.")
        loop = s.While(s.Port(test, "out"), None, s.Empty(), line=node.line)
        counted = Dynamic(loop, self._own(loop), ([*body, *store("count_round", s.Port(adder, "out"))],))
        return [*store("first_round", s.Constant(width, 0)), counted]

    def _fork(self, node: s.Block, arms: list[list[Item]]) -> list[Item]:
        """The arms are independent, so the static ones may as well stand in a row: packing overlaps them."""
        static = [step for arm in arms for step in only_steps(arm) or ()]
        dynamic = [arm for arm in arms if only_steps(arm) is None]
        if not dynamic or (len(dynamic) == 1 and sum(step.cycles for step in static) <= _PAR_OVERHEAD_CYCLES):
            return [*static, *(item for arm in dynamic for item in arm)]
        return [Dynamic(node, Footprint(), (*dynamic, [*static]) if static else tuple(dynamic))]

    def write(self, items: list[Item]) -> s.Control:
        statements = []
        for run in islands(arrange(self._editor, items, self._rules)):
            if isinstance(run, Dynamic):
                statements.append(self._statement(run))
                continue
            packed = asap.pack(self._editor, run)
            if packed.cycles < (serial := sum(step.cycles for step in run)):
                gain = f"{packed.cycles:,} cycles, not {serial:,}"
                self._note(run[0].node, f"Overlapped {len(run)} steps from here on: {gain}.")
            statements.append(packed.node)
        return s.block("seq", statements)

    def _statement(self, item: Dynamic) -> s.Control:
        parts = map(self.write, item.parts)
        if item.kind == "par":
            return s.block("par", list(parts), line=item.node.line)
        return s.map_children(item.node, lambda _: next(parts)) if item.parts else item.node
