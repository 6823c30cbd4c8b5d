"""A picture as the input of a model."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from paritop.core.tensors import Array
from paritop.data.data_set import DataItem, UnreadableSampleError
from paritop.data.preprocessing.feeder import FedSample, Feeder, FeedRequest, InputSlot, Placement
from paritop.data.preprocessing.picture_recipes import Fit, PictureRecipe, picture_recipe
from paritop.errors import ModelError
from paritop.inputs import images

_LETTERBOX_GREY = 114
_MAX_PIXELS = 1 << 22
"""Of a picture that keeps its own size."""


def picture_feeder(request: FeedRequest) -> Feeder:
    fitting = [(slot, axis) for slot in request.slots if (axis := _channel_axis(slot, request.channels_last))]
    if not fitting:
        raise request.misfit()
    slot, axis = fitting[0]
    recipe, rule = picture_recipe(request.card, request.options.preprocessing, slot.specs[0], request.preset), slot.rule
    height, width = slot.dims[-3:-1] if axis == -1 else slot.dims[-2:]
    if rule and rule.resize:
        recipe = replace(recipe, fit=Fit.STRETCH, size=rule.resize)
    elif isinstance(height, int) and isinstance(width, int):
        recipe = replace(recipe, fit=Fit.STRETCH if recipe.fit is Fit.KEEP_ASPECT else recipe.fit, size=(height, width))
    is_own = rule is not None and rule.preprocesses
    if is_own:  # The rule is applied to each side's pixels later.
        recipe = replace(recipe, scale=1, mean=(0.0,), std=(1.0,), bgr=False)
    masks = [each for each in request.slots if "pixel_mask" in each.words]

    def read(item: DataItem) -> FedSample:
        assert isinstance(item.content, Path)
        fitted, placement = _fitted(_open(item.content, grey=slot.dims[axis] == 1), recipe)
        values = _normalised(np.atleast_3d(np.asarray(fitted, np.float32)), recipe)
        values = values if axis == -1 else values.transpose(2, 0, 1)
        tensors = {slot.name: np.repeat(values[None], slot.batch, axis=0) if len(slot.dims) == 4 else values}
        for mask in masks:
            sizes = zip(mask.dims, (slot.batch, fitted.height, fitted.width), strict=False)
            tensors[mask.name] = np.ones([dim if isinstance(dim, int) else size for dim, size in sizes], np.int64)
        return FedSample(tensors, placement)

    steps = [_fit_text(recipe), "normalised as paritop.toml says" if is_own else _values_text(recipe)]
    origin = f" ({recipe.origin})" if not is_own or recipe.fit is not Fit.STRETCH else ""
    return Feeder(
        inputs=[each.name for each in (slot, *masks)],
        description=", ".join(steps) + origin,
        read=read,
        pictures=None if is_own else recipe,
    )


def _channel_axis(slot: InputSlot, channels_last: bool) -> int:
    """-1 or -3, and 0 if the input takes no picture."""
    if len(slot.dims) not in (3, 4) or "mask" in slot.words or slot.specs[0].id_limit:
        return 0
    axes = (-1, -3) if channels_last else (-3, -1)
    is_open = len(slot.dims) == 4 and not isinstance(slot.dims[axes[0]], int)
    known = (3,) if len(slot.dims) == 3 else (1, 3)
    return next((axis for axis in axes if slot.dims[axis] in known), axes[0] * is_open)


def _open(path: Path, grey: bool) -> Image.Image:
    try:
        image = images.open_picture(path, grey)
    except ModelError:
        problem = "it cannot be read as a picture" if path.exists() else f"{path.name} does not exist"
        raise UnreadableSampleError(problem) from None
    return image.convert("L" if grey else "RGB") if image.mode == "F" else image


def _fitted(image: Image.Image, recipe: PictureRecipe) -> tuple[Image.Image, Placement]:
    (own_width, own_height), resampling = image.size, Image.Resampling[recipe.filter.upper()]
    if recipe.size is None and own_width * own_height > _MAX_PIXELS:
        raise UnreadableSampleError(f"it is past the limit of {_MAX_PIXELS:,} pixels. Set `resize` for its input")
    height, width = recipe.size or (own_height, own_width)
    if recipe.fit is Fit.LETTERBOX:
        ratio = min(height / own_height, width / own_width)
        size = max(round(own_width * ratio), 1), max(round(own_height * ratio), 1)
        left, top = round((width - size[0]) / 2 - 0.1), round((height - size[1]) / 2 - 0.1)
        # OpenCV, which Ultralytics resizes with, does not smooth a picture that it shrinks. Pillow's `resize` does.
        steps = own_width / size[0], 0, 0, 0, own_height / size[1], 0
        boxed = Image.new(image.mode, (width, height), (_LETTERBOX_GREY,) * len(image.mode))
        boxed.paste(image.transform(size, Image.Transform.AFFINE, steps, Image.Resampling.BILINEAR), (left, top))
        return boxed, Placement(left, top, *size, width, height)
    if recipe.fit is Fit.KEEP_ASPECT:
        ratio = min(height / min(image.size), width / max(image.size))
        width, height = (max(int(round(side * ratio, 6)), 1) for side in image.size)
    if recipe.fit is not Fit.CROP:
        return image.resize((width, height), resampling), Placement(0, 0, width, height, width, height)
    wide, high = (int(round(side / recipe.crop_share, 6)) for side in (width, height))
    if not recipe.squashes:
        ratio = max(wide / own_width, high / own_height)
        wide, high = (int(round(side * ratio, 6)) for side in image.size)
    if wide * high > 16 * _MAX_PIXELS:
        raise UnreadableSampleError(f"at {own_width}x{own_height} it is too narrow to resize")
    left, top = (margin // 2 if recipe.crops_low else round(margin / 2) for margin in (wide - width, high - height))
    cropped = image.resize((wide, high), resampling).crop((left, top, left + width, top + height))
    return cropped, Placement(-left, -top, wide, high, width, height)


def _normalised(pixels: Array, recipe: PictureRecipe) -> Array:
    mean, std = (np.asarray(each, np.float32).ravel() for each in (recipe.mean, recipe.std))
    if pixels.shape[-1] == 1:
        mean, std = mean.mean(), std.mean()
    return np.asarray((pixels[..., :: -1 if recipe.bgr else 1] * np.float32(recipe.scale) - mean) / std)


def _fit_text(recipe: PictureRecipe) -> str:
    if recipe.size is None:
        return "at their own size"
    height, width = recipe.size
    resized = int(round(height / recipe.crop_share, 6))
    return {
        Fit.STRETCH: f"resized to {height}x{width} ({recipe.filter})",
        Fit.CROP: f"resized to {resized} ({recipe.filter}), centre crop of {height}x{width}",
        Fit.LETTERBOX: f"letterboxed to {height}x{width}",
        Fit.KEEP_ASPECT: f"short side resized to {height}, long side at most {width}",
    }[recipe.fit]


def _values_text(recipe: PictureRecipe) -> str:
    mean, std = (" ".join(f"{value:.4g}" for value in np.ravel(each)) for each in (recipe.mean, recipe.std))
    steps = ["BGR" if recipe.bgr else "RGB", f"0 to {255 * recipe.scale:.4g}"]
    return ", ".join(steps + ([f"less {mean}"] if mean != "0" else []) + ([f"over {std}"] if std != "1" else []))
