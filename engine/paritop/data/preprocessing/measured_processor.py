"""What an image processor does to values and to positions, found by running it on plain pictures and on ramps.

Its settings would not tell: each class reads them in its own way.
"""

from dataclasses import replace

import numpy as np

from paritop.core.tensors import Array, Tensors
from paritop.data.preprocessing.feeder import Placement
from paritop.data.preprocessing.picture_recipes import FILTERS, Fit, PictureRecipe
from paritop.data.processors.processor import Processor

EXAMPLE = (480, 640)
"""The height and the width of a usual photo."""
_NEAR = 0.01
"""A measured edge within this share of the start of the padding, or of the end of the input, is snapped to it."""


def picture_in(outputs: Tensors) -> Array | None:
    """The picture among a processor's outputs, channels first. None if it gives tiles, patches or frames."""
    values = outputs.get("pixel_values", np.zeros(0))
    return values[0] if values.ndim == 4 and len(values) == 1 and values.shape[1] in (1, 3) else None


def measured_recipe(processor: Processor, grey: bool) -> PictureRecipe:
    """Measure a processor's recipe by running it. It blocks, and raises MismatchError if it cannot be run."""
    loaded = processor.load()
    resample = loaded.settings.get("resample", -1)
    recipe = PictureRecipe(
        origin=loaded.origin, fit=Fit.PROCESSOR, filter=dict(enumerate(FILTERS)).get(resample, "its own filter")
    )
    colours = (0, 0, 0), (255, 255, 255), (255, 0, 0)
    trials = [picture_in(processor.trial(_filled(np.array(each[: 1 if grey else 3]), EXAMPLE))) for each in colours]
    if any(each is None for each in trials):
        return replace(recipe, fit=Fit.PIECES)
    black, white, red = (np.asarray(each, float) for each in trials)
    inside = _inside(black, white)
    if not inside.any():
        return replace(recipe, fit=Fit.PIECES)
    black, white, red = (np.median(each[:, inside], axis=1) for each in (black, white, red))
    gain = white - black
    if np.allclose(black, 0) and np.allclose(gain, gain[0]):
        recipe = replace(recipe, scale=float(gain[0]) / 255)
    else:
        recipe = replace(recipe, mean=(-black / gain).tolist(), std=(1 / gain).tolist())
    return replace(recipe, bgr=not grey and ((red - black) / gain).argmax() == 2)


def example_placement(processor: Processor, grey: bool) -> tuple[Placement, float | None, bool]:
    """A usual photo's placement, its padding, and whether the placement depends on content, as when margins are cut."""
    rising, padding = measured_placement(processor, EXAMPLE, grey)
    falling, _ = measured_placement(processor, EXAMPLE, grey, falls=True)
    return rising, padding, not np.allclose(rising, falling, atol=2 + _NEAR * max(rising))


def measured_placement(
    processor: Processor, size: tuple[int, int], grey: bool, falls: bool = False
) -> tuple[Placement, float | None]:
    """Where a picture of this height and width comes to lie, and the pixel value of its padding if it has any."""
    height, width = size
    across, down = ((np.arange(side) + 0.5) / side * 255 for side in (width, height))
    channels = np.ones(1 if grey else 3)
    pictures = 0 * channels, 255 * channels, across[None, :, None] * channels, down[:, None, None] * channels
    runs = [picture_in(processor.run(_filled(255 - each if falls else each, size))) for each in pictures]
    shape = next((each.shape[1:] for each in runs if each is not None), size)
    whole = Placement(0, 0, shape[1], shape[0], shape[1], shape[0])
    if any(each is None or each.shape[1:] != shape for each in runs):
        return whole, None
    black, white, along_x, along_y = (np.asarray(each, float)[0] for each in runs)
    inside = _inside(black[None], white[None])
    columns, rows = np.flatnonzero(inside.any(axis=0)), np.flatnonzero(inside.any(axis=1))
    if not inside.any():
        return whole, None
    row, column = rows[len(rows) // 2], columns[len(columns) // 2]
    zero, gain = black[row, column], white[row, column] - black[row, column]
    left, wide = _extent((along_x[row] - zero) / gain, columns)
    top, high = _extent((along_y[:, column] - zero) / gain, rows)
    padding = None if inside.all() else float(np.median(white[~inside]) - zero) / gain * 255
    return whole._replace(left=left, top=top, width=wide, height=high), padding


def _filled(values: Array, size: tuple[int, int]) -> Array:
    pixels = np.broadcast_to(np.rint(values).astype(np.uint8), (*size, values.shape[-1]))
    return pixels[..., 0] if values.shape[-1] == 1 else pixels


def _inside(black: Array, white: Array) -> Array:
    """A mask of the pixels that are picture and not padding, which is the same around a black and a white one."""
    difference = np.abs(white[0] - black[0])
    return np.asarray(difference > difference.max() / 2)


def _extent(shares: Array, inside: Array) -> tuple[float, float]:
    """The start and the length of the picture, from how far along it each pixel of the input is."""
    start, end = float(inside[0]), float(inside[-1] + 1)
    middle = inside[len(inside) // 8 : len(inside) - len(inside) // 8]
    if len(middle) < 2 or np.ptp(shares[middle]) < _NEAR:  # It is turned, or too small to tell.
        return start, end - start
    slope, offset = np.polyfit(middle + 0.5, shares[middle], 1)
    first, last = -offset / slope, (1 - offset) / slope
    if max(abs(first - start), abs(last - end)) < max(_NEAR * (end - start), 0.75):
        return start, end - start
    return float(round(first)), float(round(last) - round(first))
