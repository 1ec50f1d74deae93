"""Rename cells and groups, wherever a component mentions them."""

from dataclasses import replace

from wavescope.calyx.language import syntax as s


def renamer(names: dict[str, str]) -> s.Substitution:
    def change(atom: s.Atom) -> s.Atom:
        if isinstance(atom, s.Port) and atom.cell in names:
            return s.Port(names[atom.cell], atom.name)
        if isinstance(atom, s.Hole) and atom.group in names:
            return s.Hole(names[atom.group], atom.name)
        return atom

    return change


def rename_assignment(assignment: s.Assignment, change: s.Substitution) -> s.Assignment:
    target = change(assignment.target)
    assert not isinstance(target, s.Constant)
    return replace(assignment.substitute(change), target=target)


def rename_parts(component: s.Component, names: dict[str, str]) -> s.Component:
    return replace(
        component,
        cells=tuple(replace(cell, name=names.get(cell.name, cell.name)) for cell in component.cells),
        groups=tuple(rename_group(group, names) for group in component.groups),
        continuous=tuple(rename_assignment(a, renamer(names)) for a in component.continuous),
        control=rename_control(component.control, names, renamer(names)),
    )


def rename_group(group: s.Group, names: dict[str, str], change: s.Substitution | None = None) -> s.Group:
    assignments = tuple(rename_assignment(a, change or renamer(names)) for a in group.assignments)
    return replace(group, name=names.get(group.name, group.name), assignments=assignments)


def rename_control(node: s.Control, names: dict[str, str], change: s.Substitution) -> s.Control:
    node = s.map_children(node, lambda child: rename_control(child, names, change))
    if isinstance(node, s.Enable):
        return replace(node, group=names.get(node.group, node.group))
    if isinstance(node, s.If | s.While | s.Invoke) and node.comb_group:
        node = replace(node, comb_group=names.get(node.comb_group, node.comb_group))
    if isinstance(node, s.If | s.While):
        port = change(node.port)
        assert isinstance(port, s.Port)
        return replace(node, port=port)
    if isinstance(node, s.Invoke):
        return replace(
            node,
            cell=names.get(node.cell, node.cell),
            references=tuple((formal, names.get(actual, actual)) for formal, actual in node.references),
            inputs=tuple((name, change(atom)) for name, atom in node.inputs),
            outputs=tuple((name, change(atom)) for name, atom in node.outputs),
        )
    return node
