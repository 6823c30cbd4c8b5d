"""A sample's picture with one side's boxes, masks and keypoints on it, for the terminal and the HTML report alike.

Lines are drawn after scaling, so that they show at any size. Words are left to the caller, whose text stays sharp.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageFilter

from paritop import ParitopError, frontend
from paritop.results import ChangedSample, PictureObject
from paritop_tui.figures.places import Place, bounds, mask_cells

DIFFERING, AGREEING = "#ffe14d", "#4db2ff"
"""Yellow and blue, which differ in lightness too."""
_KEYPOINT = "#ffffff"
_REGIONS = ("#f5f0c8", "#3d9be0", "#ff9d3d", "#2fbf8f", "#e08ad0", "#a9dcff", "#c9705c", "#9a8cff")
"""For the classes of a semantic mask. Each differs from the next in lightness, and black is legible on all."""
_BRIGHTNESS = 0.5
"""The brightness to which the picture under the lines is dimmed."""
_BLANK = "#505050"
_PIXELS_PER_LINE = 160
"""A line is one pixel wider for each so many of the picture."""
_LARGEST = 1600
_LEAST_CLOSE_UP = 0.1


class Photo(NamedTuple):
    image: Image.Image
    problem: str = ""
    """Why it is blank, if it is."""


class Window(NamedTuple):
    """A part of a picture, in shares of its width and height."""

    left: float = 0.0
    top: float = 0.0
    size: float = 1.0


class Tag(NamedTuple):
    """Where the words for an object belong, in shares of the drawing."""

    across: float
    down: float
    place: Place
    found: PictureObject


class Overlay(NamedTuple):
    image: Image.Image
    tags: list[Tag]


def has_photo(change: ChangedSample) -> bool:
    return change.objects is not None or Path(change.file).suffix.lower() in Image.registered_extensions()


def open_photo(change: ChangedSample) -> Photo:
    """Open a sample's picture upright, as the models got it, and without the file's metadata."""
    path = Path(change.file)
    try:
        image = frontend.open_picture(path, grey=False).convert("RGB")
    except ParitopError:
        problem = "can no longer be read" if path.exists() else "is no longer there"
        return Photo(Image.new("RGB", (256, 256), _BLANK), f"The picture {problem}")
    image.thumbnail((_LARGEST, _LARGEST))
    image.info.clear()
    return Photo(image)


def fitted(photo: Photo, width: int, height: int) -> tuple[int, int]:
    """The largest size within these that keeps the picture's shape."""
    ratio = min(width / photo.image.width, height / photo.image.height)
    return max(round(photo.image.width * ratio), 1), max(round(photo.image.height * ratio), 1)


def close_up(place: Place) -> Window:
    """The window around the objects that all sides have at this place."""
    boxes = np.array([bounds(each) for each in place.objects if each])
    low, high = boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0)
    size = float(np.clip(1.5 * (high - low).max(), _LEAST_CLOSE_UP, 1))
    left, top = ((low + high - size) / 2).clip(0, 1 - size).tolist()
    return Window(left, top, size)


def colour_of(place: Place) -> str:
    """The colour of a place's lines and of its tag."""
    if any(each.corners for each in place.objects if each):
        return DIFFERING if place.differs else AGREEING
    return _REGIONS[(place.number - 1) % len(_REGIONS)]


def draw(photo: Photo, places: Sequence[Place], side: int, size: tuple[int, int], window: Window) -> Overlay:
    """Draw one side's objects on a picture.

    `side` is a position in `Place.objects`. What differs is drawn last, brighter and, given room, thicker.
    """
    image = _cut(photo.image, size, window, Image.Resampling.BICUBIC)
    if places:
        image = image.point(lambda value: round(value * _BRIGHTNESS))
    tags = []
    for place in reversed(places):
        if found := place.objects[side]:
            across, down = _draw_object(image, found, window, colour_of(place))
            tags += [Tag(across, down, place, found)] * (0 <= across < 1 and 0 <= down < 1)
    return Overlay(image, tags[::-1])


def _cut(image: Image.Image, size: tuple[int, int], window: Window, resampling: Image.Resampling) -> Image.Image:
    (width, height), (left, top, share) = image.size, window
    box = left * width, top * height, min(left + share, 1) * width, min(top + share, 1) * height
    return image.resize(size, resampling, box)


def _draw_object(image: Image.Image, found: PictureObject, window: Window, colour: str) -> tuple[float, float]:
    """Draw one object, and return the place for its tag, which is outside the drawing if the object is."""
    unit = max(image.size) // _PIXELS_PER_LINE
    line = max(2 * unit + 1 if colour == DIFFERING else unit, 1)
    corners, keypoints = (
        ((np.nan_to_num(np.reshape(points, (-1, 2))).clip(-1, 2) - window[:2]) / window.size)
        for points in (found.corners, found.keypoints)
    )
    anchor = _draw_mask(image, found, window, colour) if found.mask else (-1.0, -1.0)
    pen, last = ImageDraw.Draw(image), np.subtract(image.size, 1)
    if len(corners):
        pixels = [(x, y) for x, y in np.round(corners * last).tolist()]
        pen.line([*pixels, *pixels[:2]], colour, line, joint="curve")
        if (corners.max(axis=0) > 0).all() and (corners.min(axis=0) < 1).all():
            anchor = tuple(corners[corners.sum(axis=1).argmin()].clip(0, 0.999).tolist())
    for x, y in np.round(keypoints * last).tolist():
        if unit:
            pen.ellipse((x - unit - 2, y - unit - 2, x + unit + 2, y + unit + 2), _KEYPOINT, "black")
        else:
            pen.point((x, y), _KEYPOINT)
    return anchor


def _draw_mask(image: Image.Image, found: PictureObject, window: Window, colour: str) -> tuple[float, float]:
    """Draw an object's mask, and return the place for its tag.

    A semantic mask has no box to show it, and so gets a stronger tint. The outline is drawn only if there is room.
    """
    assert found.mask
    cells = Image.fromarray(mask_cells(found.mask).astype(np.uint8) * 255)
    region = _cut(cells, image.size, window, Image.Resampling.BILINEAR).point(lambda value: 255 * (value > 127))
    image.paste(colour, mask=region.point(lambda value: value * (2 if found.corners else 3) // 5))
    if max(image.size) >= _PIXELS_PER_LINE:
        image.paste(colour, mask=ImageChops.subtract(region, region.filter(ImageFilter.MinFilter(3))))
    if not len(inside := np.argwhere(np.asarray(region))):
        return -1.0, -1.0
    down, across = inside[np.square(inside - inside.mean(axis=0)).sum(axis=1).argmin()].tolist()
    return across / image.width, down / image.height
