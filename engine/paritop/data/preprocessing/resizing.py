"""Bringing a picture to the size of an input, as a recipe says."""

import math

import numpy as np
from PIL import Image

from paritop.core.tensors import Array
from paritop.data.data_set import UnreadableSampleError
from paritop.data.preprocessing.feeder import Placement
from paritop.data.preprocessing.picture_recipes import LETTERBOX_GREY, OPENCV_BILINEAR, Fit, PictureRecipe

MAX_PIXELS = 1 << 22
"""A picture that is to keep its own size is shrunk to this."""
_WEIGHT_BITS = 11
"""The bits of the interpolation weights. OpenCV resizes bytes in fixed point."""

Size = tuple[int, int]
"""Width and height, as Pillow has them."""


def fitted(image: Image.Image, recipe: PictureRecipe) -> tuple[Image.Image, Placement]:
    own_width, own_height = image.size
    share = min(math.sqrt(MAX_PIXELS / (own_width * own_height)), 1)
    height, width = recipe.size or (max(int(own_height * share), 1), max(int(own_width * share), 1))
    if recipe.long_side_first:
        longest = max(height, width)
        wide, high = (min(math.ceil(side * (longest / max(image.size))), longest) for side in image.size)
        image = _resized(image, (wide, high), recipe.filter)
    if recipe.fit is Fit.LETTERBOX:
        box = _least_box((own_width, own_height), max(height, width), recipe) if recipe.stride else (width, height)
        return _letterboxed(image, box, recipe.filter)
    if recipe.fit is Fit.CROP:
        return _cropped(image, (width, height), recipe)
    if recipe.fit is Fit.KEEP_ASPECT:
        width, height = _with_short_side(image.size, height, width)
    return _resized(image, (width, height), recipe.filter), Placement(0, 0, width, height, width, height)


def _with_short_side(own: Size, shortest: int, longest: int) -> Size:
    """The size with a short side of `shortest` and a long side of at most `longest`, rounded as in transformers."""
    short, long = sorted(own)
    exact = longest * short / long if long / short * shortest > longest else shortest
    if round(exact) == short:
        return own
    sides = max(round(exact), 1), int(exact * long / short)
    return sides if own[0] < own[1] else sides[::-1]


def _least_box(own: Size, longest: int, recipe: PictureRecipe) -> Size:
    aspect = own[1] / own[0]
    shares = (1, aspect) if aspect < 1 else (1 / aspect, 1)
    width, height = (math.ceil(share * longest / recipe.stride + recipe.margin) * recipe.stride for share in shares)
    return width, height


def _letterboxed(image: Image.Image, box: Size, filter: str) -> tuple[Image.Image, Placement]:
    ratio = min(box[0] / image.width, box[1] / image.height, 1)
    size = max(round(image.width * ratio), 1), max(round(image.height * ratio), 1)
    left, top = (box[0] - size[0]) // 2, (box[1] - size[1]) // 2
    boxed = Image.new(image.mode, box, (LETTERBOX_GREY,) * len(image.mode))
    boxed.paste(_resized(image, size, filter), (left, top))
    return boxed, Placement(left, top, *size, *box)


def _cropped(image: Image.Image, size: Size, recipe: PictureRecipe) -> tuple[Image.Image, Placement]:
    wide, high = (int(round(side / recipe.crop_share, 6)) for side in size)
    if not recipe.squashes:
        ratio = max(wide / image.width, high / image.height)
        rounded = (lambda side: int(round(side, 6))) if wide == high else round  # As torchvision and timm do.
        wide, high = (rounded(side * ratio) for side in image.size)
    if wide * high > 16 * MAX_PIXELS:
        raise UnreadableSampleError(f"at {image.width}x{image.height} it is too narrow to resize")
    left, top = (each // 2 if recipe.crops_low else round(each / 2) for each in (wide - size[0], high - size[1]))
    cropped = _resized(image, (wide, high), recipe.filter).crop((left, top, left + size[0], top + size[1]))
    return cropped, Placement(-left, -top, wide, high, *size)


def _resized(image: Image.Image, size: Size, filter: str) -> Image.Image:
    if size == image.size:
        return image
    if filter != OPENCV_BILINEAR:
        return image.resize(size, Image.Resampling[filter.upper()])
    # Pillow smooths a picture that it shrinks. OpenCV takes the four nearest pixels, and rounds like this.
    pixels = np.atleast_3d(np.asarray(image))
    (left, right, across), (upper, lower, down) = _taps(image.width, size[0]), _taps(image.height, size[1])
    whole, across, down = 1 << _WEIGHT_BITS, across[:, None], down[:, None, None]
    above, below = (
        (rows[:, left] * (whole - across) + rows[:, right] * across) >> 4 for rows in (pixels[upper], pixels[lower])
    )
    values = (((above * (whole - down) >> 16) + (below * down >> 16) + 2) >> 2).astype(np.uint8)
    return Image.fromarray(values[..., 0] if image.mode == "L" else values)


def _taps(own: int, wanted: int) -> tuple[Array, Array, Array]:
    """For each new pixel, the old ones on either side of its centre, and the weight of the second."""
    centres = ((np.arange(wanted) + 0.5) * (own / wanted) - 0.5).astype(np.float32)
    first = np.floor(centres)
    before, after = (np.clip(first + step, 0, own - 1).astype(np.intp) for step in (0, 1))
    return before, after, np.rint((centres - first) * (1 << _WEIGHT_BITS)).astype(np.int32)
