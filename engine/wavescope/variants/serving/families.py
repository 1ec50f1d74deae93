"""The families of calls that can be served."""

from wavescope.variants.capture.calls import Call
from wavescope.variants.generation.family import CacheFamily
from wavescope.variants.serving.family import Family
from wavescope.variants.serving.original import Original
from wavescope.variants.serving.plain import PlainFamily

FAMILIES: list[Family] = [CacheFamily(), PlainFamily()]
"""The first that claims a call has it. The last claims every call."""


def family_of(original: Original, call: Call) -> Family:
    return next(family for family in FAMILIES if family.claims(original, call))
