"""State registers in any design: found by name or type, named after constants, and read cycle by cycle."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from wavescope.cycles.records import Frame
from wavescope.cycles.rtl.domains import Domain
from wavescope.cycles.rtl.history import History, Timed, Wire
from wavescope.cycles.rtl.names import INDEXED, words
from wavescope.cycles.rtl.results import Findings, State, Transition
from wavescope.cycles.spans import Spans
from wavescope.cycles.waveforms.signals import HASH_BIT, UNKNOWN, Scope, Variable

MAX_STATES = 256  # a register with more values is a counter or holds data
_MAX_ONE_BIT_REGISTERS = 8  # netlists name every flip-flop `state`
_STATE = re.compile(r"state|fsm|(^|_)(ps|cs|st)(_|$)")
_NOT_HELD = re.compile(r"next|nxt|statem|(^|_)ns(_|$)|_(d|n|in|en|done|reset|clk)$|~")
_SETTING = re.compile(
    r"width|depth|size|(?<![a-z])(w|aw|dw|n|num|len|bits|bytes|max|min|en|enable|use|has|seed|id|states"
    r"|latency|cycles|period)$|^(n|num|max|min|use|has)(?![a-z])"
)
_PLAIN_WORDS = {"state", "st", "s", "fsm", "reg", "q", "r", "cs", "ps", "cur", "current"}


@dataclass(frozen=True, slots=True)
class StateRegister:
    variable: Variable
    path: str
    wire: Wire


def find_state_registers(variables: Sequence[Variable]) -> list[StateRegister]:
    whole: list[StateRegister] = []
    split: dict[tuple[Scope, str], list[tuple[Variable, int]]] = defaultdict(list)
    for variable in sorted(variables, key=lambda variable: len(variable.scope)):
        bit = INDEXED.fullmatch(variable.name) if variable.is_bit else None
        name = re.split("[|/]", (bit[1] if bit else variable.name).lower())[-1]  # flattened paths
        if _NOT_HELD.search(name) or not (_STATE.search(name) or variable.enum):
            continue
        if variable.kind == "event" or variable.declared_as == "parameter":
            continue
        if bit and int(bit[2]) < HASH_BIT:
            split[variable.scope, bit[1]].append((variable, int(bit[2])))
        else:
            whole.append(StateRegister(variable, variable.path, Wire.of(variable)))
    for (scope, name), bits in split.items():
        parts = tuple((variable.net, position) for variable, position in bits)
        whole.append(StateRegister(bits[0][0], ".".join((*scope, name)), Wire(parts, len(parts))))
    distinct = list({register.wire: register for register in reversed(whole)}.values())[::-1]
    wide = [register for register in distinct if register.wire.width_bits != 1]
    return distinct if len(distinct) - len(wide) <= _MAX_ONE_BIT_REGISTERS else wide


def possible_constants(variables: Iterable[Variable], scopes: set[Scope]) -> dict[Scope, list[Variable]]:
    """Verilator's VCD declares a parameter as a wire, so capitals, or `state`, must do as a sign of one."""
    found = defaultdict(list)
    for variable in (each for each in variables if each.scope in scopes and each.kind == "bits"):
        name = variable.name
        named = variable.declared_as == "parameter" or name != name.lower() or _STATE.search(name)
        if named and not _SETTING.search("_".join(words(name))):
            found[variable.scope].append(variable)
    return found


def constant_values(variables: Iterable[Variable], history: History) -> dict[Variable, int]:
    values = {variable: history.read(Wire.of(variable)).settled().values for variable in variables}
    declared = any(variable.declared_as == "parameter" for variable in values)
    return {
        variable: int(held[1])
        for variable, held in values.items()
        if len(held) == 2
        and (variable.declared_as == "parameter" or (not declared and not variable.name.islower()))
    }


def is_constant(changes: Timed) -> bool:
    return len(changes.settled().values) <= 2  # the first is the unknown value before the trace


def state_names(
    register: StateRegister, states: set[int], constants: Mapping[Variable, int]
) -> dict[int, str]:
    """From a family of constants that has a value for each state. A value with two names gets neither."""
    families: dict[tuple[str, ...], list[Variable]] = defaultdict(list)
    for constant in constants:
        parts = words(constant.name)
        for length in range(len(parts)):
            families[tuple(parts[:length])].append(constant)
        if constant.width_bits == register.wire.width_bits:
            families[("",)].append(constant)
    own = set(words(register.path.rpartition(".")[2]))
    namings: dict[tuple[int, bool], list[dict[int, str]]] = defaultdict(list)
    for prefix, family in families.items():
        uses = Counter(constants[constant] for constant in family)
        if len(family) > 1 and states <= uses.keys():
            rank = len((own - _PLAIN_WORDS) & set(prefix)), all(uses[state] == 1 for state in states)
            namings[rank].append({constants[c]: c.name for c in family if uses[constants[c]] == 1})
    best = namings[max(namings)] if namings else [{}]
    agreed = {state: {naming.get(state) for naming in best} for state in states}
    return {state: name for state, names in agreed.items() if len(names) == 1 and (name := names.pop())}


def read_states(
    register: StateRegister,
    changes: Timed,
    domain: Domain,
    names: tuple[Mapping[int, str], Mapping[Variable, int]],
    findings: Findings,
) -> list[Frame]:
    """A frame for each state, if it has few enough. `names` are the trace's texts and the constants."""
    values = changes.before(domain.clock.edges)
    breaks = (values[1:] != values[:-1]) | (domain.counted[1:] != domain.counted[:-1])
    bounds = np.flatnonzero(np.concatenate([[True], breaks, [True]]))
    counted = domain.counted[bounds[:-1]]
    starts, ends = bounds[:-1][counted], bounds[1:][counted]
    states, visits = np.unique(values[starts], return_inverse=True)
    known = set(states.tolist()) - {UNKNOWN}
    texts, constants = names
    if not known or len(states) > MAX_STATES or any(s >> HASH_BIT and s not in texts for s in known):
        return []
    named = {UNKNOWN: "unknown", **(dict(register.variable.enum) or state_names(register, known, constants))}
    labels = [named.get(state) or texts.get(state, str(state)) for state in states.tolist()]
    steps = np.bincount((visits[:-1] * len(states) + visits[1:])[ends[:-1] == starts[1:]])
    for step in np.flatnonzero(steps).tolist():
        before, after = divmod(step, len(states))
        findings.transitions.append(
            Transition(register.path, labels[before], labels[after], int(steps[step]))
        )
    frames = []
    for place, label in enumerate(labels):
        first, end = starts[visits == place], ends[visits == place]
        lengths = end - first
        findings.states.append(
            State(register.path, label, int(lengths.sum()), len(first), int(lengths.max()))
        )
        first, end = domain.to_timeline(first), domain.to_timeline(end)
        frames.append(Frame("states", "state", label, None, register.path, ".".join(register.variable.scope)))
        frames[-1].active = Spans.of(first[first < end], end[first < end])
    return [frame for frame in frames if len(frame.active)]
