"""State registers in any design: found by name or type, then read cycle by cycle."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from wavescope.cycles.records import Frame
from wavescope.cycles.spans import Spans
from wavescope.cycles.waveforms.sampling import Series
from wavescope.cycles.waveforms.signals import HASH_BIT, UNKNOWN, Scope, Variable

MAX_STATES = 256  # a register with more values is a counter or holds data
_MAX_ONE_BIT_REGISTERS = 8  # netlists name every flip-flop `state`
_STATE = re.compile(r"state|fsm|(^|_)(ps|cs|st)(_|$)")
_NOT_HELD = re.compile(r"next|nxt|statem|(^|_)ns(_|$)|_(d|n|in|en|done|reset|clk)$|~")
_BIT_OF = re.compile(r"(.+)\[(\d{1,2})\]")


@dataclass(frozen=True, slots=True)
class StateRegister:
    """`parts` are nets with their bit positions: some simulators dump a vector bit by bit."""

    variable: Variable
    path: str
    parts: tuple[tuple[int, int], ...]


def find_state_registers(variables: Sequence[Variable]) -> list[StateRegister]:
    whole: list[StateRegister] = []
    split: dict[tuple[Scope, str], list[tuple[Variable, int]]] = defaultdict(list)
    for variable in sorted(variables, key=lambda variable: len(variable.scope)):
        bit = _BIT_OF.fullmatch(variable.name) if variable.is_bit else None
        name = re.split("[|/]", (bit[1] if bit else variable.name).lower())[-1]  # flattened paths
        if _NOT_HELD.search(name) or not (_STATE.search(name) or variable.enum) or variable.kind == "event":
            continue
        if bit and int(bit[2]) < HASH_BIT:
            split[variable.scope, bit[1]].append((variable, int(bit[2])))
        else:
            whole.append(StateRegister(variable, variable.path, ((variable.net, 0),)))
    for (scope, name), bits in split.items():
        parts = tuple((variable.net, position) for variable, position in bits)
        whole.append(StateRegister(bits[0][0], ".".join((*scope, name)), parts))
    distinct = list({register.parts: register for register in reversed(whole)}.values())[::-1]
    wide = [register for register in distinct if len(register.parts) > 1 or not register.variable.is_bit]
    return distinct if len(distinct) - len(wide) <= _MAX_ONE_BIT_REGISTERS else wide


def state_frames(
    register: StateRegister, series: Mapping[int, Series], labels: Mapping[int, str], cycles: int
) -> list[Frame]:
    """A frame for each state; none if the register takes too many values to be a state machine's."""
    starts = np.unique(np.concatenate([[0], *(series[net].at for net, _ in register.parts)]))
    starts = starts[starts < cycles]
    values = np.zeros(len(starts), np.int64)
    unknown = np.zeros(len(starts), np.bool_)
    for net, position in register.parts:
        part = series[net].value_at(starts).astype(np.int64)
        values |= part << position
        unknown |= part == UNKNOWN
    values[unknown] = UNKNOWN
    names = {UNKNOWN: "unknown", **labels, **dict(register.variable.enum)}
    states = np.unique(values).tolist()
    if len(states) > MAX_STATES or unknown.all() or any(s >> HASH_BIT > 0 and s not in names for s in states):
        return []
    ends = np.append(starts[1:], cycles)
    module = ".".join(register.variable.scope)
    frames = []
    for state in states:
        frame = Frame("states", "state", names.get(state, str(state)), None, register.path, module)
        frame.active = Spans.of(starts[values == state], ends[values == state])
        frames.append(frame)
    return frames
