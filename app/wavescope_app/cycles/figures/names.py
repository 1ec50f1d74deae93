"""The profiler's labels, which are spelt as Petal's, in plain words."""

import re

_SPELLINGS = (
    (re.compile(r"^\S+ ~ L(\d+):(\w+)( \(ctrl\))?$"), r"\2 on line \1"),
    (re.compile(r"^(tdcc\d*)( \(ctrl\))?$"), r"state machine \1"),
    (re.compile(r" \(ctrl\)"), " (control)"),
    (re.compile(r" \(primitive\) -> (\S+)$"), r" (shared with \1)"),
    (re.compile(r" \(primitive\)"), ""),
)


def spoken(label: str) -> str:
    """`tdcc ~ L23:seq (ctrl)` becomes "seq on line 23"."""
    for pattern, words in _SPELLINGS:
        label = pattern.sub(words, label)
    return label
