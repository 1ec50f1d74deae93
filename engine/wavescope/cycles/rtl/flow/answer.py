"""What holds a design back, in a few sentences."""

from collections.abc import Sequence

from wavescope.cycles.rtl.flow.bottleneck import Verdict, find_bottleneck
from wavescope.cycles.rtl.flow.hangs import Hang, find_hang
from wavescope.cycles.rtl.flow.links import OUTSIDE, Graph, Link
from wavescope.cycles.rtl.results import Findings, Phase

_NAMED = 5  # phases or waits in one sentence
_OUTSIDE = "what is outside the trace"


def conclude(links: Sequence[Link], cycles: int, findings: Findings) -> None:
    """Fill in the answer, the bottleneck, and the stages, phases and waits behind them."""
    graph = Graph(links)
    hang = find_hang(graph)
    verdict = find_bottleneck(
        graph, min(w.cycle for w in hang.waits if w.waits_for != "data") if hang else cycles
    )
    findings.stages = list(
        {stage.instance: stage for stage in sorted(verdict.stages, key=lambda s: s.inputs_wait)}.values()
    )
    findings.phases = list(verdict.phases)
    culprit = hang.culprit if hang else verdict.bottleneck
    findings.bottleneck = None if culprit == OUTSIDE else culprit
    if hang:
        findings.waits = list(hang.waits)
        findings.answer = _hang(hang)
    elif verdict.stages:
        findings.answer = " ".join(filter(None, [_verdict(verdict, graph), _moves(verdict.phases)]))
    elif not findings.buses:
        findings.answer = "No bus was found, so no bottleneck can be named. Declare one with --bus."
    elif any(bus.transfers + bus.stall_cycles for bus in findings.buses):
        findings.answer = "No bottleneck can be named: no bus that carries data has two known ends."
    else:
        findings.answer = "There is no bottleneck: no bus has any traffic."


def _name(instance: str | None) -> str:
    return _OUTSIDE if instance == OUTSIDE else instance or "none"


def _verdict(verdict: Verdict, graph: Graph) -> str:
    if stage := verdict.during:
        nodes = [
            node
            for node in graph.nodes
            if node.instance == stage.instance and (graph.inputs[node] or not node.side)
        ]
        fed = any(link.stalled for node in nodes for link in graph.inputs[node])
        feeds = any(not link.response for node in nodes for link in graph.outputs[node])
        who = "its inputs wait" if fed and stage.instance != OUTSIDE else "others wait on it"
        held = f"held up for only {stage.blocked:.0%}" if stage.blocked >= 0.005 else "not held up"
        rest = f", while its outputs are {held}" * feeds
        when = "the time" if len(verdict.phases) == 1 else "the time that it lasts"
        lead = "The bottleneck is" if len(verdict.phases) == 1 else "The main bottleneck is"
        return f"{lead} {_name(stage.instance)}: {who} for {stage.inputs_wait:.0%} of {when}{rest}."
    if verdict.limit:
        pace = f"The design waits for input, so {_name(verdict.limit.instance)} sets the pace."
        return f"There is no bottleneck. {pace}"
    return "There is no bottleneck: no stage keeps its inputs waiting for long while its outputs starve."


def _moves(phases: Sequence[Phase]) -> str:
    if len(phases) < 2:
        return ""
    steps = [f"{_name(phase.bottleneck)} from cycle {phase.start_cycle:,}" for phase in phases[:_NAMED]]
    more = f", and {len(phases) - _NAMED} more" * (len(phases) > _NAMED)
    return f"It moves during the run: {', then '.join(steps)}{more}."


def _hang(hang: Hang) -> str:
    chain = hang.waits[: hang.chain_length]
    steps = [
        f"{_name(wait.waiter)} waits on {_name(wait.waits_on)} for {wait.waits_for} "
        f"since cycle {wait.cycle:,}"
        for wait in chain[-_NAMED:]
    ]
    end = "They wait on each other in a circle." if hang.circular else f"Look first at {_name(hang.culprit)}."
    return f"The design hangs. To the end of the trace, {'; '.join(steps)}. {end}"
