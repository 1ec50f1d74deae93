"""The values of some signals at one time, as a waveform viewer would show them."""

from collections.abc import Sequence

import numpy as np

from wavescope.cycles.waveforms.sampling import blocks_before
from wavescope.cycles.waveforms.signals import HASH_BIT, UNKNOWN, Variable, Waveform

_SMALL = 10  # a number below it reads the same in any base


def values_before(waveform: Waveform, variables: Sequence[Variable], time: int) -> list[str]:
    """What a flip-flop sees at an edge at that time."""
    codes = waveform.codes
    codes.label_all = True
    held: dict[int, int] = {}
    for block in blocks_before(waveform, sorted({variable.net for variable in variables}), time):
        nets, from_end = np.unique(block.net[::-1], return_index=True)
        held |= zip(nets.tolist(), block.value[::-1][from_end].tolist(), strict=True)
        codes.labels = {code: codes.labels[code] for code in held.values() if code in codes.labels}
    return [_shown(variable, held.get(variable.net, UNKNOWN), codes.labels) for variable in variables]


def _shown(variable: Variable, code: int, labels: dict[int, str]) -> str:
    if code == UNKNOWN:
        return "x"
    if variable.kind == "event":
        return f"last at {code:,}"
    if code >> HASH_BIT and code in labels:
        return labels[code]
    return dict(variable.enum).get(code) or (str(code) if code < _SMALL else f"{code:#x} ({code})")
