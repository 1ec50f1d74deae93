"""GPU names as users and drivers spell them. Exported pickers carry this file."""

import re

OTHER_PARTS = {"laptop", "mobile", "mig", "ti", "super", "d", "nvl"}
"""Words that make another GPU of the name that they extend, as in "RTX 4090 D" and "RTX 3090 Ti"."""


def names_agree(one: str, other: str) -> bool:
    """Whether one name just describes the other more fully."""
    shorter, longer = sorted(map(name_words, (one, other)), key=len)
    return shorter <= longer and not (longer - shorter) & OTHER_PARTS


def name_words(name: str) -> set[str]:
    spaced = re.sub(r"rtx|(?<=\d)(?=ti\b|pcie|sxm|nvl)", " ", name.lower())
    return set(re.findall(r"[a-z0-9]+", spaced))
