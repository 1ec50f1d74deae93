"""Resets: found by name, with a polarity that their waveform can overrule."""

import re
from dataclasses import dataclass

import numpy as np

from wavescope.cycles.errors import TraceError
from wavescope.cycles.rtl.history import Timed, Wire
from wavescope.cycles.rtl.names import snake
from wavescope.cycles.spans import Ints
from wavescope.cycles.waveforms.clocks import named_bit
from wavescope.cycles.waveforms.signals import UNKNOWN, Variable, Waveform

NO_RESET = "none"
RESET_NAME = re.compile(r"(?<![a-z])n?[a-z]?(?<!fi)(rst|reset)[nbl]?i?(?![a-z])|(sys|soc|por|glb)(rst|reset)")
_ACTIVE_LOW = re.compile(
    r"(rst|reset)\d*_?(n|b|l|x|ni|no|n_?in)(?![a-z])|(?<![a-z])(n|not)_?[a-z]?(rst|reset)"
)
_ABOUT_A_RESET = re.compile(
    r"(?<![a-z])(req|ack|done|busy|complete|en|enable|cnt|count|counter|val|value|sel|soft|sw|next|cmd|flag"
    r"|seen|state|status|ptr|timer|valid|ready|tcp)(?![a-z])"
)


@dataclass(frozen=True, slots=True)
class Reset:
    """`level` is the one at which it is active."""

    path: str
    wire: Wire
    level: int

    def __str__(self) -> str:
        return f"{self.path} (active {'high' if self.level else 'low'})"


def is_reset(variable: Variable) -> bool:
    name = snake(variable.name)
    named = RESET_NAME.search(name) and not _ABOUT_A_RESET.search(name)
    return variable.is_bit and variable.declared_as != "parameter" and bool(named)


def as_named(variable: Variable) -> Reset:
    return Reset(variable.path, Wire.of(variable), 0 if _ACTIVE_LOW.search(snake(variable.name)) else 1)


def as_seen(variable: Variable, changes: Timed, edges: Ints) -> Reset | None:
    """The name gives the polarity, unless the signal starts at the other level and leaves it for good.

    One that never changes, or would leave no cycle to count, resets nothing.
    """
    named = as_named(variable)
    changes = changes.settled()
    known = changes.values != UNKNOWN
    levels = changes.values[known]
    if not len(levels) or levels.min() == levels.max():
        return None
    lengths = np.diff(changes.times, append=edges[-1])[known]
    mostly_active = 2 * lengths[levels == named.level].sum() > lengths.sum()
    misnamed = mostly_active and levels[0] != named.level and levels[-1] == named.level
    reset = Reset(named.path, named.wire, 1 - named.level) if misnamed else named
    return reset if changes.equals(1 - reset.level, edges).any() else None


def named_reset(waveform: Waveform, text: str) -> tuple[Variable, int | None]:
    """From `PATH`, or `PATH=0` or `PATH=1` with the active level."""
    path, equals, level = text.partition("=")
    if equals and level.strip() not in ("0", "1"):
        raise TraceError(f"A reset is active at 0 or at 1, not at {level!r}. Write {path}=0 or {path}=1.")
    return named_bit(waveform, path, "reset", RESET_NAME), int(level) if equals else None
