"""State registers and handshakes in any design: found by name, then read cycle by cycle."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from wavescope.cycles.records import Frame, Handshake
from wavescope.cycles.spans import Ints, Mask, Spans, bits_of
from wavescope.cycles.waveforms.sampling import Series
from wavescope.cycles.waveforms.signals import HASH_BIT, UNKNOWN, Scope, Variable

MAX_STATES = 256  # a register with more values is a counter or holds data
_MAX_ONE_BIT_REGISTERS = 8  # netlists name every flip-flop `state`
_STATE = re.compile(r"state|fsm|(^|_)(ps|cs|st)(_|$)")
_NOT_HELD = re.compile(r"next|nxt|statem|(^|_)ns(_|$)|_(d|n|in|en|done|reset|clk)$|~")
_BIT_OF = re.compile(r"(.+)\[(\d{1,2})\]")
_PROTOCOLS = (
    ("valid", "ready"),
    ("vld", "rdy"),
    ("req", "ack"),
    ("req", "gnt"),
    ("stb", "ack"),
    ("penable", "pready"),
    ("go", "done"),
    ("start", "done"),
)
_DIRECTION = re.compile(r"(?<![a-z0-9])(i|o|in|out)(?![a-z0-9])")
_OPPOSITE = {"i": "o", "o": "i", "in": "out", "out": "in"}


@dataclass(frozen=True, slots=True)
class StateRegister:
    """`parts` are nets with their bit positions: some simulators dump a vector bit by bit."""

    variable: Variable
    path: str
    parts: tuple[tuple[int, int], ...]


@dataclass(frozen=True, slots=True)
class Channel:
    request: Variable
    response: Variable
    protocol: str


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


def find_channels(variables: Sequence[Variable]) -> list[Channel]:
    bits = {(variable.scope, variable.name.lower()): variable for variable in variables if variable.is_bit}
    channels: dict[tuple[int, int], Channel] = {}
    for (scope, name), request in sorted(bits.items(), key=lambda item: len(item[0][0])):
        for asks, answers in _PROTOCOLS:
            if asks not in name:
                continue
            same = answers.join(name.rsplit(asks, 1))
            flipped = _DIRECTION.sub(lambda word: _OPPOSITE[word[0]], same)
            # `valid_i` is answered by `ready_o`, but `in_valid` by `in_ready`.
            partners = (flipped, same) if name.endswith(("_i", "_o")) else (same, flipped)
            if response := next((bits[scope, other] for other in partners if (scope, other) in bits), None):
                channels.setdefault(
                    (request.net, response.net), Channel(request, response, f"{asks}/{answers}")
                )
    return list(channels.values())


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


def read_channel(
    channel: Channel, series: Mapping[int, Series], cycles: int
) -> tuple[Handshake, list[Frame]]:
    request, response = series[channel.request.net].high(cycles), series[channel.response.net].high(cycles)
    if channel.protocol.endswith("/done"):
        # Go may be a pulse, and done may stay high until the next go.
        stalled = _latest(request) > _latest(response)
        moved = response & (_delayed(stalled) | request & ~_delayed(response))
        starved = None
    else:
        moved, stalled = request & response, request & ~response
        starved = int((response & ~request).sum())
    name = f"{channel.request.path} / {channel.response.name}"
    module = ".".join(channel.request.scope)
    labels = ("done", "busy") if starved is None else ("transfer", "stall")
    frames = [
        Frame("handshakes", kind, label, None, name, module, active=Spans.from_bits(bits_of(mask)))
        for kind, label, mask in zip(("transfer", "stall"), labels, (moved, stalled), strict=True)
    ]
    longest = int(frames[1].active.lengths.max(initial=0))
    handshake = Handshake(name, channel.protocol, int(moved.sum()), int(stalled.sum()), starved, longest)
    return handshake, [frame for frame in frames if len(frame.active)]


def _latest(mask: Mask) -> Ints:
    """For each cycle, the last one up to it in which the mask held, or -1."""
    return np.maximum.accumulate(np.where(mask, np.arange(len(mask), dtype=np.int32), -1))


def _delayed(mask: Mask) -> Mask:
    return np.append(False, mask[:-1])
