"""Turn a `par` of `if`s, of which at most one can run, into one chain of `if` and `else`.

Both forms test every condition before any body has run, so a body may even change the conditions.
"""

from dataclasses import replace
from functools import cache

from wavescope.calyx.analysis import logic
from wavescope.calyx.analysis.arguments import Values, values_by_call
from wavescope.calyx.analysis.editor import Editor
from wavescope.calyx.analysis.effects import races
from wavescope.calyx.language import syntax as s

MAX_CASES = 32  # in one chain, which keeps the nesting shallow


def cases(node: s.Control) -> list[s.If]:
    """The arms of a dynamic `par` that are each one `if` without `else`."""
    if not isinstance(node, s.Block) or node.kind != "par" or node.static:
        return []
    arms = [steps[0] for steps in map(s.steps, node.body) if len(steps) == 1]
    return [arm for arm in arms if isinstance(arm, s.If) and not arm.static and not s.steps(arm.otherwise)]


def proven_cases(editor: Editor, node: s.Control) -> list[s.If]:
    chosen: list[tuple[s.If, logic.Expression]] = []
    calls = cache(lambda: values_by_call(editor, node))

    def exclusive(*both: logic.Expression) -> bool:
        if logic.exclusive(*both):
            return True
        return bool(calls()) and all(any(_is_false(each, values) for each in both) for values in calls())

    for case in cases(node):
        condition = logic.expression(editor, case.port, editor.assignments(case.comb_group))
        if condition is not None and all(exclusive(condition, other) for _, other in chosen):
            chosen.append((case, condition))
    return [case for case, _ in chosen]


def _is_false(condition: logic.Expression, values: Values) -> bool:
    return logic.variables(condition) <= values.keys() and not logic.evaluate(condition, values)


def nested(editor: Editor, node: s.Control, *, trust_data: bool = False) -> s.Control:
    """`node` with its exclusive arms chained; `node` itself if it has none."""
    chain = cases(node) if trust_data and races(editor, node) else proven_cases(editor, node)
    if not 2 <= len(chain) <= MAX_CASES:
        return node
    merged: s.Control = s.Empty()
    for case in reversed(chain):
        merged = replace(case, otherwise=merged)
    others = [a for a in s.children(node) if not any(step is case for step in s.steps(a) for case in chain)]
    result = s.block("par", [merged, *others], line=node.line)
    return node if races(editor, result) else result


def nest_exclusive_ifs(editor: Editor, *, trust_data: bool = False) -> None:
    def visit(node: s.Control) -> s.Control:
        if (result := nested(editor, node, trust_data=trust_data)) is not node:
            reason = "in this program, their conditions exclude each other"
            if nested(editor, node) is node:
                reason = "on this data no two ever ran together"
            editor.note("exclusive", node.line, f"Chained the `if`s of this `par` with `else`: {reason}.")
        return result if s.is_static(result) or races(editor, result) else s.map_children(result, visit)

    editor.control = visit(editor.control)
