"""A choice of compiler passes, as a departure from the default pipeline."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

# The passes that are there for speed or area alone: a build without them is the reference for results.
OPTIMISATIONS = (
    "cell-share",
    "static-promotion",
    "static-inference",
    "group2seq",
    "group2invoke",
    "infer-data-path",
    "infer-share",
    "inline",
    "comb-prop",
    "constant-port-prop",
    "dead-assign-removal",
    "dead-cell-removal",
)
# Some generators' output is sound and fails these all the same.
CHECKS = ("papercut", "well-formed")
OFF_BY_DEFAULT = ("unroll-bound", "par-to-seq", "register-unsharing")
_DIRECTIVE = "// compile with:"


@dataclass(frozen=True, slots=True)
class Passes:
    disable: tuple[str, ...] = ()
    enable: tuple[str, ...] = ()  # passes that are off by default; they run after validation
    options: tuple[str, ...] = ()  # as for `calyx -x`

    def __or__(self, other: Passes) -> Passes:
        return Passes(
            tuple(dict.fromkeys(self.disable + other.disable)),
            tuple(dict.fromkeys(self.enable + other.enable)),
            tuple(dict.fromkeys(self.options + other.options)),
        )

    def waived(self) -> Passes:
        """The checks that are switched off. No build of the program gets by with them on."""
        return Passes(tuple(name for name in self.disable if name in CHECKS))

    def flags(self) -> list[str]:
        """The `calyx` arguments that make this choice."""
        order = ["validate", *self.enable, "pre-opt", "compile", "post-opt", "lower"] if self.enable else []
        chosen = (("-p", order), ("-d", self.disable), ("-x", self.options))
        return [word for flag, names in chosen for name in names for word in (flag, name)]

    def __str__(self) -> str:
        return shlex.join(self.flags())

    def directive(self) -> str:
        """A first line for a program that is meant to be compiled this way; empty for the default."""
        return f"{_DIRECTIVE} {self}\n" if self.flags() else ""

    @staticmethod
    def from_params(params: Mapping[str, Any]) -> Passes:
        return Passes(*(tuple(map(str, params.get(key) or ())) for key in ("disable", "enable", "options")))

    @staticmethod
    def from_directive(source: str) -> Passes:
        line = source.partition("\n")[0] if source.startswith(_DIRECTIVE) else ""
        stages = {"validate", "pre-opt", "compile", "post-opt", "lower"}
        found = [re.findall(rf"\s-{flag} ([\w:=.-]+)", line) for flag in "dpx"]
        return Passes(tuple(found[0]), tuple(p for p in found[1] if p not in stages), tuple(found[2]))


# Departures from the default that have been seen to save cycles.
PASS_CHOICES = (
    Passes(disable=("cell-share",)),
    Passes(disable=("group2seq",)),
    Passes(disable=("static-promotion",)),
    Passes(options=("static-promotion:compaction=false",)),
    Passes(options=("static-promotion:if-diff-limit=8",)),
)


def strip_directive(source: str) -> str:
    """The source with its directive blanked, so that line numbers stay."""
    return "\n" + source.partition("\n")[2] if source.startswith(_DIRECTIVE) else source
