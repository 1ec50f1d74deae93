"""Keep rewritten control clear of shapes that Calyx 0.7.1 compiles wrongly. Its `with` usually hides them."""

from dataclasses import replace

from wavescope.calyx.analysis.editor import Editor
from wavescope.calyx.analysis.effects import transform
from wavescope.calyx.language import syntax as s


def avoid_compiler_faults(editor: Editor) -> None:
    def mend(node: s.Control) -> s.Control:
        if isinstance(node, s.While) and not node.comb_group:
            return replace(node, body=_ending_in_a_group(editor, node.body))
        if isinstance(node, s.If) and not node.static and not s.steps(node.then):
            return replace(node, then=editor.wait(1))  # an empty first branch crashes the compiler
        return node

    editor.control = transform(editor, editor.control, mend)
    steps = s.steps(editor.control)
    # A static loop that is the whole control is `done` whenever its test fails, even before `go`.
    if not steps or (len(steps) == 1 and isinstance(steps[0], s.While) and not steps[0].comb_group):
        editor.control = s.block("seq", [editor.wait(1), *steps])


def _ending_in_a_group(editor: Editor, body: s.Control) -> s.Control:
    """A loop's state machine gets a way back to the top only from the last groups of the body."""
    *before, last = s.steps(body) or [editor.wait(1)]
    if isinstance(last, s.If) and not last.static:
        last = s.map_children(last, lambda branch: _ending_in_a_group(editor, branch))
    elif isinstance(last, s.While | s.Repeat) and not s.is_static(last):
        last = s.block("seq", [last, editor.wait(1)])
    return s.block("seq", [*before, last], line=body.line)
