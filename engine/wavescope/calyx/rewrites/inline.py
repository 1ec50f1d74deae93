"""Put a component's control in the place of its `invoke`, to save the handshake and let steps overlap."""

from collections.abc import Collection
from dataclasses import replace

from wavescope.calyx.analysis.editor import Change, Editor, cell_of, control_atoms
from wavescope.calyx.analysis.effects import transform
from wavescope.calyx.language import syntax as s
from wavescope.calyx.language.design import Design
from wavescope.calyx.language.renaming import rename_assignment, rename_control, rename_group, renamer
from wavescope.calyx.rewrites.conditions import hoistable, wire_up
from wavescope.calyx.rewrites.group_to_invoke import groups_to_invokes
from wavescope.calyx.rewrites.timing_sensitive import has_fixed_interface, sensitive_components

MAX_GROUPS = 3000  # in a component after inlining
MAX_COPIES = 256  # of statements, for one instance's further calls; nested calls would multiply without it


def inline_calls(editor: Editor, sensitive: Collection[str]) -> None:
    callees = [cell for cell in _instances(editor) if editor.cells[cell].prototype not in sensitive]
    groups_to_invokes(editor, callees)
    for cell in callees:
        instance = _Instance(editor, cell)
        if instance.can_inline():
            instance.inline()


def inline_port_passing(design: Design, *, nesting: bool) -> tuple[Design, dict[str, list[Change]]]:
    """Inline the components that work a caller's memory or register through their ports.

    Such a component depends on timing, but only so as to stand in for a group of the caller's. So the
    result is kept where the caller does not then depend on timing.
    """
    made: dict[str, list[Change]] = {}
    for name in [component.name for component in reversed(design.bottom_up())]:
        tried: set[str] = set()
        while editor := next((Editor(design, c) for c in design.bottom_up() if c.name == name), None):
            if (cell := next((c for c in _instances(editor) if c not in tried), None)) is None:
                break
            tried.add(cell)
            instance = _Instance(editor, cell)
            if instance.passes_ports() and instance.can_inline():
                instance.inline()
                result = design.with_components(editor.finish())
                if name not in sensitive_components(result, nesting=nesting):
                    design = result
                    made[name] = [*made.get(name, ()), *editor.changes]
    return design, made


def _instances(editor: Editor) -> list[str]:
    own = {c.name for c in editor.design.program.components if not has_fixed_interface(c)}
    return [cell.name for cell in editor.cells.values() if cell.prototype in own and not cell.reference]


class _Instance:
    def __init__(self, editor: Editor, name: str) -> None:
        definition = editor.definition(name)
        assert isinstance(definition, s.Component)
        self._editor = editor
        self._name = name
        self._callee = Editor(editor.design, definition)
        self._calls = [n for n in s.walk(editor.control) if isinstance(n, s.Invoke) and n.cell == name]
        self._outputs = {a.target.name: a for a in self._callee.continuous.get("", ())}
        targets = (a.target for group in self._callee.groups.values() for a in group.assignments)
        self._driven = {port.name for port in targets if isinstance(port, s.Port) and not port.cell}
        # Logic that follows the callee's inputs or references belongs to one call; all else to the instance.
        self._per_call = {cell for cell in self._callee.continuous if cell and self._follows_caller(cell)}
        self._shared: dict[str, str] = {}
        self._bodies: dict[tuple[object, ...], s.Control] = {}

    def _follows_caller(self, cell: str) -> bool:
        return any(map(self._is_callers, self._callee.fan_in(s.reads(self._callee.continuous[cell]))))

    def _is_callers(self, atom: s.Atom) -> bool:
        return isinstance(atom, s.Port) and (not atom.cell or self._callee.cells[atom.cell].reference)

    def passes_ports(self) -> bool:
        """Whether the callee's groups drive outputs, and no call of it has to keep time with a neighbour."""
        free: list[s.Control] = []

        def collect(node: s.Control) -> s.Control:
            free.extend([node] if node in self._calls and not s.is_static(node) else [])
            return node

        transform(self._editor, self._editor.control, collect)
        return bool(self._driven) and len(free) == len(self._calls)

    def can_inline(self) -> bool:
        editor, callee = self._editor, self._callee
        wires = [*editor.all_continuous(), *(a for group in editor.used_groups() for a in group.assignments)]
        named = [atom for node in s.walk(editor.control) for atom in control_atoms(node)]
        read = {x.name for x in (*named, *s.reads(wires)) if isinstance(x, s.Port) and x.cell == self._name}
        tested = [node.port for node in s.walk(callee.control) if isinstance(node, s.If | s.While)]
        return (
            0 < len(self._calls) == named.count(s.Port(self._name, ""))
            and len(editor.groups) + len(self._calls) * len(callee.groups) <= MAX_GROUPS
            and (len(self._calls) - 1) * sum(1 for _ in s.walk(callee.control)) <= MAX_COPIES
            and not any(cell_of(a.target) == self._name for a in wires)
            and all(map(self._is_kept_output, read - {""}))
            and self._only_reads_arguments()
            and all(callee.is_comb(cell) for cell in self._per_call)
            and not any(callee.cells[cell].reference for cell in callee.continuous if cell)
            and all(self._is_plain_call(call, tested) for call in self._calls)
        )

    def _only_reads_arguments(self) -> bool:
        """Whether the callee's steps read neither its outputs nor its handshake, which inlining removes."""
        callee = self._callee
        roles = ("go", "clk", "reset")
        given = [p for p in callee.component.inputs if not any(s.attribute(p.attributes, r) for r in roles)]
        wires = [a for group in callee.groups.values() for a in group.assignments]
        wires += [a for cell in self._per_call for a in callee.continuous[cell]]
        atoms = [*s.reads(wires), *(atom for node in s.walk(callee.control) for atom in control_atoms(node))]
        own = {atom.name for atom in atoms if isinstance(atom, s.Port) and not atom.cell}
        return own <= {port.name for port in given}

    def _is_kept_output(self, name: str) -> bool:
        """Whether the output is a plain view of the instance's own state, and so valid between calls."""
        drivers = [a for a in self._callee.continuous.get("", ()) if a.target.name == name]
        if len(drivers) != 1 or drivers[0].guard or not isinstance(value := drivers[0].value, s.Port):
            return False
        return not self._is_callers(value) and value.cell not in self._per_call

    def _is_plain_call(self, call: s.Invoke, tested: list[s.Port]) -> bool:
        editor = self._editor
        bound = dict(call.inputs)
        passed = sorted(name for name, atom in call.outputs if cell_of(atom) and name not in self._outputs)
        # Without a write enable, an output bound to a register's input changes nothing.
        idle = all(
            cell_of(a) and editor.library_type(cell_of(a)) == "std_reg" and not editor.is_go(a)
            for _, a in call.outputs
        )
        group = call.comb_group
        return (
            all(isinstance(bound.get(port.name), s.Port) for port in tested if not port.cell)
            and (len(passed) == len(call.outputs) and self._driven <= set(passed) if self._driven else idle)
            and all(hoistable(editor, atom, group) is not None for atom in bound.values() if group)
        )

    def inline(self) -> None:
        editor, callee = self._editor, self._callee
        for cell in callee.cells.values():
            if not cell.reference and cell.name not in self._per_call:
                self._shared[cell.name] = editor.add_cell(replace(cell, name=f"{self._name}_{cell.name}"))
        change = renamer(self._shared)
        wires = (a for cell in self._shared for a in callee.continuous.get(cell, ()))
        editor.connect(rename_assignment(a, change) for a in wires)
        editor.control = self._expand(editor.control)

        def view(atom: s.Atom) -> s.Atom:
            if isinstance(atom, s.Port) and atom.cell == self._name:
                return change(self._outputs[atom.name].value)
            return atom

        editor.substitute(view)

    def _expand(self, node: s.Control) -> s.Control:
        if not (isinstance(node, s.Invoke) and node.cell == self._name):
            return s.map_children(node, self._expand)
        key = (node.references, node.inputs, node.outputs, node.comb_group)
        if key not in self._bodies:
            self._bodies[key] = self._body(node)
        self._editor.note("inline", node.line, f"Inlined `{self._name}` ({self._callee.component.name}).")
        return self._bodies[key]

    def _body(self, call: s.Invoke) -> s.Control:
        editor, callee = self._editor, self._callee
        names = self._shared | dict(call.references)
        for cell in (cell for cell in callee.cells.values() if cell.name in self._per_call):
            names[cell.name] = editor.add_cell(replace(cell, name=f"{self._name}_{cell.name}"))
        names |= {group: editor.fresh(f"{self._name}_{group}") for group in callee.groups}
        change = self._binder(call, renamer(names))
        for group in callee.groups.values():
            editor.groups[names[group.name]] = rename_group(group, names, change)
        wires = (a for a in callee.all_continuous() if cell_of(a.target) in self._per_call)
        editor.connect(rename_assignment(a, change) for a in wires)
        return rename_control(callee.control, names, change)

    def _binder(self, call: s.Invoke, rename: s.Substitution) -> s.Substitution:
        inputs = self._callee.component.inputs
        bound: dict[str, s.Atom] = {port.name: s.Constant(int(port.width), 0) for port in inputs}
        bound.update(call.outputs)
        for name, atom in call.inputs:
            logic = hoistable(self._editor, atom, call.comb_group) if call.comb_group else None
            bound[name] = wire_up(self._editor, atom, logic) if logic else atom
        return lambda atom: bound[atom.name] if isinstance(atom, s.Port) and not atom.cell else rename(atom)
