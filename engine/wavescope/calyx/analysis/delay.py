"""How long a step's logic takes to settle, estimated from the source, so that rewrites can mind the clock."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from wavescope.calyx.analysis.costs import LUT_NS, REGISTER_NS, Part, part_of, select_ns
from wavescope.calyx.analysis.editor import Editor, cell_of
from wavescope.calyx.language import syntax as s

STATE_NS = REGISTER_NS + 2 * LUT_NS  # from the clock to a group's `go`, through its state machine
Chain = tuple[tuple[s.Port, float], ...]  # the ports that a signal passes, each with the time it gets there


def chain_ns(chain: Chain) -> float:
    return chain[-1][1] if chain else 0.0


class Delays:
    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._values: dict[s.Atom, set[s.Atom]] = defaultdict(set)  # more than one need a multiplexer
        for a in (
            *editor.all_continuous(),
            *(a for group in editor.used_groups() for a in group.assignments),
        ):
            self._values[a.target].add(a.value)

    def longest(self, active: Sequence[s.Assignment], go_ns: float = STATE_NS) -> Chain:
        """The slowest way into a register or a memory while `active` are, if they start at `go_ns`."""
        paths = _Paths(self, self._editor, active, go_ns)
        cells = dict.fromkeys(cell for a in active if (cell := cell_of(a.target)))
        ends = (
            (*chain, (port, chain_ns(chain) + self._input_ns(port)))
            for cell in cells
            if not self._editor.is_comb(cell)
            for port in paths.driven(cell)
            for chain in [paths.into(port)]
        )
        return max(ends, key=chain_ns, default=())

    def step_ns(self, active: Sequence[s.Assignment]) -> float:
        return chain_ns(self.longest(active))

    def arrival_ns(self, port: s.Port) -> float:
        """Through continuous assignments alone."""
        return chain_ns(_Paths(self, self._editor, (), 0.0).out_of(port))

    def test_ns(self, node: s.If | s.While) -> float:
        """A test steers the state machine or, if all below it is static, the steps of that very cycle."""
        decided = self.arrival_ns(node.port) + LUT_NS
        below = [inner for child in s.children(node) for inner in s.walk(child)]
        groups = [self._editor.groups[inner.group] for inner in below if isinstance(inner, s.Enable)]
        loops = any(isinstance(inner, s.Invoke | s.While) for inner in below)
        if loops or not all(group.latency for group in groups):
            return decided + 2 * LUT_NS
        slowed = (chain_ns(self.longest(g.assignments, decided)) for g in groups)
        own = (self.step_ns(group.assignments) for group in groups)
        return max((ns for ns, anyway in zip(slowed, own, strict=True) if ns > anyway), default=decided)

    def part(self, cell: str) -> Part | None:
        definition = self._editor.definition(cell)
        return part_of(self._editor.cells[cell], definition) if isinstance(definition, s.Primitive) else None

    def choices(self, port: s.Port) -> int:
        return len(self._values.get(port, ()))

    def _input_ns(self, port: s.Port) -> float:
        return part.input_ns(port.name) if (part := self.part(port.cell)) else 2 * LUT_NS


class _Paths:
    def __init__(self, delays: Delays, editor: Editor, active: Sequence[s.Assignment], go_ns: float) -> None:
        self._delays, self._editor, self._go_ns = delays, editor, go_ns
        self._active: dict[str, list[s.Assignment]] = defaultdict(list)
        for assignment in active:
            self._active[cell_of(assignment.target)].append(assignment)
        self._known: dict[s.Port, Chain] = {}

    def driven(self, cell: str) -> list[s.Port]:
        targets = (a.target for a in self._wires(cell))
        return list(dict.fromkeys(target for target in targets if isinstance(target, s.Port)))

    def into(self, port: s.Port) -> Chain:
        wires = [a for a in self._wires(port.cell) if a.target == port]
        chains = [self.out_of(atom) for atom in s.reads(wires) if isinstance(atom, s.Port)]
        choices = self._delays.choices(port)
        switched = choices > 1 or self._editor.is_go(port)
        if switched and any(a.target == port for a in self._active[port.cell]):
            chains.append(((port, self._go_ns),))
        chain = max(chains, key=chain_ns, default=())
        return (*chain, (port, chain_ns(chain) + select_ns(choices))) if chain else ()

    def out_of(self, port: s.Port) -> Chain:
        if port not in self._known:
            self._known[port] = ()  # a loop ends here
            self._known[port] = self._through(port)
        return self._known[port]

    def _through(self, port: s.Port) -> Chain:
        editor = self._editor
        if editor.constant(port):
            return ()
        if not port.cell:
            return ((port, REGISTER_NS),)
        if part := self._delays.part(port.cell):
            right = (a.value for a in self._wires(port.cell) if a.target == s.Port(port.cell, "right"))
            fixed = all(map(editor.constant, right)) and self._delays.choices(s.Port(port.cell, "right")) < 2
            inputs, own_ns = part.follows(port.name), part.output_ns(port.name, constant_right=fixed)
        else:
            component = editor.definition(port.cell)
            assert isinstance(component, s.Component)
            inner = Editor(editor.design, component)
            inputs = [p.name for p in component.inputs if component.comb]
            within = _Paths(Delays(inner), inner, (), 0.0).into(s.Port("", port.name))
            own_ns = max(chain_ns(within) - REGISTER_NS * component.comb, 0.0)
        chain = max((self.into(s.Port(port.cell, name)) for name in inputs), key=chain_ns, default=())
        return (*chain, (port, chain_ns(chain) + own_ns))

    def _wires(self, cell: str) -> Iterator[s.Assignment]:
        yield from self._active[cell]
        yield from self._editor.continuous.get(cell, ())
