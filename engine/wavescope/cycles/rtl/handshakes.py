"""Handshakes in any design: found by name, then read cycle by cycle."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from wavescope.cycles.records import Frame, Handshake
from wavescope.cycles.spans import Ints, Mask, Spans, bits_of
from wavescope.cycles.waveforms.sampling import Series
from wavescope.cycles.waveforms.signals import Variable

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
class Channel:
    request: Variable
    response: Variable
    protocol: str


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
