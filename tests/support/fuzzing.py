"""Seeded damage. For a longer hunt, set WAVESCOPE_FUZZ_SEEDS to a range such as 0:20000."""

import math
import os
import random

PIECES = [*',;"\n\r\t|{}[]():-.0 x', "", "1e999", "null", "true", "NaN", "[]", "{}", '""', "9" * 30]
PIECES += ["é", "٣", "²", "\0", "'", "=", "\\"]
VALUES = [
    None,
    True,
    -1,
    0,
    0.5,
    1e308,
    2**70,
    math.nan,
    math.inf,
    "",
    "8",
    "\ud800",
    [],
    [[]],
    {},
    {"a": {}},
]


def rounds(count):
    """A generator for each seed. A failure's captured output ends with its seed."""
    for seed in range(*map(int, os.environ.get("WAVESCOPE_FUZZ_SEEDS", f"0:{count}").split(":"))):
        print("seed", seed)
        yield random.Random(seed)


def mangled(text, rng, pieces=PIECES):
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(text) + 1)
        text = text[:at] + rng.choice(pieces) + text[at + rng.choice([0, 1, 2, 3, 12]) :]
    return text


def damaged_bytes(whole, rng):
    data = bytearray(whole)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(data))
        data[at] = rng.choice([0, 255, data[at] ^ 1 << rng.randrange(8)])
    return bytes(data[: rng.randrange(len(data))] if rng.random() < 0.1 else data)


def damaged_json(value, rng, likely=(), whole=True):
    """With one part replaced, renamed or left out. `likely` are values that mean something in this format."""
    if not value or not isinstance(value, dict | list) or (whole and rng.random() < 0.1):
        return rng.choice([*VALUES, *likely])
    copy = value.copy()
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if whole and rng.random() < 0.15:
        part = copy.pop(key)
        if isinstance(value, dict) and rng.random() < 0.7:
            copy[rng.choice([each for each in (*VALUES, *likely) if isinstance(each, str)])] = part
    else:
        copy[key] = damaged_json(value[key], rng, likely)
    return copy
