"""The shapes in a mask, which has a class at each pixel or voxel."""

from collections.abc import Iterator

import numpy as np

from paritop.core.tensors import Array
from paritop.data.preprocessing.feeder import Placement
from paritop.results import Mask

_Part = tuple[slice, ...]
_DRAWN_CELLS = 128
"""The number of cells of a drawn mask along the longer side of a picture."""


def region_sizes(mask: Array) -> Array:
    """For each pixel, the size of the connected region of one class that it lies in."""
    starts = np.ones(mask.shape, bool)
    starts[..., 1:] = mask[..., 1:] != mask[..., :-1]
    runs = np.cumsum(starts).reshape(mask.shape) - 1
    links = [np.zeros((2, 0), np.int64)]
    for before, after in _neighbours(mask.ndim - 1):
        touch = (mask[before] == mask[after]) & (starts[before] | starts[after])
        links.append(np.stack([runs[before][touch], runs[after][touch]]))
    ends, region = np.concatenate(links, axis=1), np.arange(np.count_nonzero(starts))
    while (region[ends[0]] != region[ends[1]]).any():
        np.minimum.at(region, region[ends].max(axis=0), region[ends].min(axis=0))
        while (region != region[region]).any():
            region = region[region]
    return np.asarray(np.bincount(region, np.bincount(runs.ravel()))[region][runs])


def outlines(mask: Array) -> Array:
    """True at each pixel that lies next to another class."""
    found = np.zeros(mask.shape, bool)
    for before, after in _neighbours(mask.ndim):
        differs = mask[before] != mask[after]
        found[before] |= differs
        found[after] |= differs
    return found


def on_picture(mask: Array, place: Placement, outside: int = 0) -> Array:
    """Resample a mask that covers the model's input to a coarse grid that covers the picture."""
    step, cells = max(max(place.width, place.height) / _DRAWN_CELLS, 1), []
    axes = (place.top, place.height, place.input_height), (place.left, place.width, place.input_width)
    for (start, extent, whole), count in zip(axes, mask.shape, strict=True):
        steps = max(round(extent / step), 1)
        centres = start + (np.arange(steps) + 0.5) * extent / steps
        cells.append(np.floor(centres * count / whole).astype(int).clip(-1, count) + 1)
    return np.asarray(np.pad(mask, 1, constant_values=outside)[np.ix_(*cells)])


def coarse_mask(inside: Array) -> Mask:
    edges = np.flatnonzero(np.diff(inside.ravel(), prepend=False))
    runs = np.diff(edges, prepend=0, append=inside.size)
    return Mask(width=inside.shape[1], height=inside.shape[0], runs=tuple(runs.tolist()))


def _neighbours(axes: int) -> Iterator[tuple[_Part, _Part]]:
    for axis in range(axes):
        whole = (slice(None),) * axis
        yield (*whole, slice(None, -1)), (*whole, slice(1, None))
