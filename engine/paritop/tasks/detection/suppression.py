"""Non-maximum suppression, as Ultralytics validates with."""

import numpy as np

from paritop.tasks.detection.objects import Objects
from paritop.tasks.detection.similarity import box_similarity

MAX_OBJECTS = 300
_NMS_IOU = 0.7
_BLOCK = 128
"""How many candidates are compared at once. Most pictures have their objects after a few blocks."""


def suppressed(candidates: Objects) -> Objects:
    """The candidates that survive NMS. They must be sorted by confidence.

    An oriented box is suppressed even by one that is itself suppressed.
    """
    kept, is_upright = np.zeros(0, np.int64), candidates.angles is None
    for start in range(0, len(candidates), _BLOCK):
        block = np.arange(start, min(start + _BLOCK, len(candidates)))
        earlier = kept if is_upright else np.arange(start)
        own, rivals = candidates[block], candidates[np.concatenate([earlier, block])]
        clashes = (box_similarity(rivals, own) > _NMS_IOU) & (rivals.classes[:, None] == own.classes)
        within, survives = np.triu(clashes[len(earlier) :], 1), ~clashes[: len(earlier)].any(axis=0)
        for row in np.flatnonzero(within.any(axis=1)):
            if survives[row] or not is_upright:
                survives &= ~within[row]
        if len(kept := np.concatenate([kept, block[survives]])) >= MAX_OBJECTS:
            break
    return candidates[kept[:MAX_OBJECTS]]
