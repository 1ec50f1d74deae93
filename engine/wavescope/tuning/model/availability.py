"""The sizes at which each config was on offer.

Autotuners clamp tiles to small shapes, so a config can be timed on every shape in a few boxes and on none
outside them. Its fit says little about the outside, and it should not be picked there. Where no few boxes
explain which shapes have the config, the gaps are accidents of sampling and it is on offer everywhere.
"""

import numpy as np

from wavescope.tuning.shapes.geometry import Flags, Floats

BOXES = 4  # more would fit accidents of sampling too
PURITY = 0.9  # the share of a box's shapes that have the config, and of those shapes that lie in a box


def octaves_of(sizes: Floats) -> Floats:
    """Clamps round a size up to a power of two."""
    return np.ceil(np.log2(sizes))


def find_boxes(sizes: Floats, ran: Flags, passed_over: Flags) -> Floats:
    """[config, box, low or high, dim], in octaves. `ran` and `passed_over` are [shape, config]."""
    cells, cell = np.unique(octaves_of(sizes), axis=0, return_inverse=True)
    cuts = [
        (side, dim, bound)
        for dim, values in enumerate(cells.T)
        for side, bounds in enumerate((np.unique(values)[:-1] + 1, np.unique(values)[:0:-1] - 1))
        for bound in bounds
    ]
    keeps = np.array([cells[:, d] <= b if side else cells[:, d] >= b for side, d, b in cuts], dtype=float)
    boxes = np.tile([[-np.inf], [np.inf]], (ran.shape[1], BOXES, 1, sizes.shape[1]))
    for config in range(ran.shape[1]):
        hits, misses = (np.bincount(cell, flags[:, config], len(cells)) for flags in (ran, passed_over))
        found = _cover(keeps.reshape(len(cuts), len(cells)), hits.astype(float), misses.astype(float))
        for box in range(BOXES if found else 0):
            for side, dim, bound in (cuts[index] for index in found[box % len(found)]):
                boxes[config, box, side, dim] = bound
    return boxes


def _cover(keeps: Floats, hits: Floats, misses: Floats) -> list[list[int]]:
    """Boxes, each a list of cuts, that hold nearly all hits and few misses; none if there are no such."""
    found: list[list[int]] = []
    left = hits.copy()
    while left.any() and len(found) < BOXES:
        inside = np.ones(len(hits))
        chosen = []
        while (purity := left @ inside / ((left + misses) @ inside)) < 1:
            kept, wrong = keeps @ (left * inside), keeps @ (misses * inside)
            # FOIL's gain: hits kept, times how much purer the box becomes.
            gain = kept * np.log(np.maximum(kept / np.maximum(kept + wrong, 1), 1e-9) / purity)
            if purity >= PURITY:
                gain[kept < left @ inside] = 0  # what is left may be noise, so no hit is given up for it
            if not len(gain) or gain.max() < 1e-9:
                break
            chosen.append(int(gain.argmax()))
            inside = inside * keeps[chosen[-1]]
        if purity < 0.5:
            break
        found.append(chosen)
        left = left * (1 - inside)
    return found if left.sum() <= (1 - PURITY) * hits.sum() else []


def sides_crossed(boxes: Floats, sizes: Floats) -> Floats:
    """[shape, config]: 0 where the config was on offer, else in how many dims its nearest box is left."""
    cells, cell = np.unique(octaves_of(sizes), axis=0, return_inverse=True)
    crossed = np.zeros((len(cells), *boxes.shape[:2]), dtype=np.int8)
    for dim, values in enumerate(cells.T[:, :, None, None]):
        crossed += (values < boxes[:, :, 0, dim]) | (values > boxes[:, :, 1, dim])
    nearest: Floats = crossed.min(axis=2)[cell]
    return nearest
