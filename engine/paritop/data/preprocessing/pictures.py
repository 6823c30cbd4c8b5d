"""A picture as the input of a model."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from paritop.core.tensors import Array
from paritop.data.data_set import DataItem, UnreadableSampleError
from paritop.data.preprocessing.feeder import FedSample, Feeder, FeedRequest, InputSlot
from paritop.data.preprocessing.picture_recipes import LETTERBOX_GREY, Fit, PictureRecipe, picture_recipe
from paritop.data.preprocessing.resizing import fitted
from paritop.errors import ModelError
from paritop.inputs import images


def picture_feeder(request: FeedRequest) -> Feeder:
    fitting = [(slot, axis) for slot in request.slots if (axis := _channel_axis(slot, request.channels_last))]
    if not fitting:
        raise request.misfit()
    slot, axis = fitting[0]
    recipe, rule = picture_recipe(request.card, request.options.preprocessing, slot.specs[0], request.preset), slot.rule
    height, width = slot.dims[-3:-1] if axis == -1 else slot.dims[-2:]
    if rule and rule.resize:
        recipe = replace(recipe, fit=Fit.STRETCH, size=rule.resize, long_side_first=False)
    elif isinstance(height, int) and isinstance(width, int):
        fit = Fit.STRETCH if recipe.fit is Fit.KEEP_ASPECT else recipe.fit
        recipe = replace(recipe, fit=fit, size=(height, width), stride=0)
    is_own = rule is not None and rule.preprocesses
    if is_own:  # The rule is applied to each side's pixels later.
        recipe = replace(recipe, scale=1, mean=(0.0,), std=(1.0,), bgr=False)
    masks = [each for each in request.slots if "pixel_mask" in each.words]

    def read(item: DataItem) -> FedSample:
        assert isinstance(item.content, Path)
        image, placement = fitted(_open(item.content, grey=slot.dims[axis] == 1), recipe)
        values = _normalised(np.atleast_3d(np.asarray(image, np.float32)), recipe)
        values = values if axis == -1 else values.transpose(2, 0, 1)
        tensors = {slot.name: np.repeat(values[None], slot.batch, axis=0) if len(slot.dims) == 4 else values}
        for mask in masks:
            sizes = zip(mask.dims, (slot.batch, image.height, image.width), strict=False)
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
    box = f"{max(height, width)} and a multiple of {recipe.stride}" if recipe.stride else f"{height}x{width}"
    return {
        Fit.STRETCH: f"resized to {height}x{width} ({recipe.filter})",
        Fit.CROP: f"resized to {resized} ({recipe.filter}), centre crop of {height}x{width}",
        Fit.LETTERBOX: f"letterboxed to {box} ({recipe.filter}, centred on grey {LETTERBOX_GREY})",
        Fit.KEEP_ASPECT: f"short side resized to {height}, long side at most {width}",
    }[recipe.fit]


def _values_text(recipe: PictureRecipe) -> str:
    mean, std = (" ".join(f"{value:.4g}" for value in np.ravel(each)) for each in (recipe.mean, recipe.std))
    steps = ["BGR" if recipe.bgr else "RGB", f"0 to {255 * recipe.scale:.4g}"]
    return ", ".join(steps + ([f"less {mean}"] if mean != "0" else []) + ([f"over {std}"] if std != "1" else []))
