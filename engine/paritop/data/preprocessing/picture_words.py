"""What was done to the pictures, and who chose that, in words."""

from collections.abc import Mapping

import numpy as np

from paritop.core.layouts import show_shape
from paritop.data.preprocessing.feeder import Choice, InputSlot, Placement
from paritop.data.preprocessing.measured_processor import EXAMPLE
from paritop.data.preprocessing.picture_recipes import LETTERBOX_GREY, Basis, Fit, PictureRecipe
from paritop.data.preprocessing.resizing import MAX_PIXELS

_FOR_EXAMPLE = f"a picture of {show_shape(EXAMPLE)}"


def fit_text(recipe: PictureRecipe) -> str:
    if recipe.size is None:
        return f"at their own size, up to {MAX_PIXELS >> 20} megapixels"
    (height, width), filter = recipe.size, recipe.filter
    high, wide = (int(round(side / recipe.crop_share, 6)) for side in recipe.size)
    covered = f"short side resized to {high}" if high == wide else f"resized to cover {high}x{wide}"
    box = f"{max(height, width)} on the long side and a multiple of {recipe.stride}" if recipe.stride else ""
    return {
        Fit.STRETCH: f"stretched to {height}x{width} ({filter})",
        Fit.CROP: f"{f'stretched to {high}x{wide}' if recipe.squashes else covered} ({filter}), "
        f"centre crop of {height}x{width}",
        Fit.LETTERBOX: f"letterboxed to {box or f'{height}x{width}'} ({filter}, centred on grey {LETTERBOX_GREY})",
        Fit.KEEP_ASPECT: f"short side resized to {height}, long side at most {width} ({filter})",
    }[recipe.fit]


def processor_text(recipe: PictureRecipe, example: Placement, padding: float | None, goes_by_content: bool) -> str:
    resized, final = (round(example.height), round(example.width)), (example.input_height, example.input_width)
    is_cropped = resized[0] > final[0] or resized[1] > final[1]
    steps = [f"{_FOR_EXAMPLE} is resized to {'about ' * is_cropped}{show_shape(resized)} ({recipe.filter})"]
    if goes_by_content:
        steps = [f"{_FOR_EXAMPLE} is cut to what it shows, and brought to {show_shape(final)} ({recipe.filter})"]
    elif is_cropped:
        steps.append(f"cropped to {show_shape(final)}")
    elif resized != final:
        sides = "all round" if example.left or example.top else "below and on the right"
        steps.append(f"padded {sides} to {show_shape(final)}" + ("" if padding is None else f" with {round(padding)}"))
    if recipe.size and recipe.size != final:
        steps.append(f"stretched to the input's {show_shape(recipe.size)}")
    return ", ".join(steps)


def pieces_text(shapes: Mapping[str, tuple[int, ...]]) -> str:
    return f"{_FOR_EXAMPLE} gives " + ", ".join(f"{name} of {show_shape(shape)}" for name, shape in shapes.items())


def values_text(recipe: PictureRecipe, grey: bool) -> str:
    mean, std = (_numbers(np.mean(each) if grey else each) for each in (recipe.mean, recipe.std))
    steps = ["grey" if grey else "BGR" if recipe.bgr else "RGB", f"0 to {255 * recipe.scale:.4g}"]
    return ", ".join(steps + [f"minus the mean {mean}"] * (mean != "0") + [f"divided by the std {std}"] * (std != "1"))


def _numbers(values: object) -> str:
    """Per-channel values as text, or just one if all are equal."""
    texts = [f"{value + 0:.4g}" for value in np.round(np.asarray(values, float).ravel(), 6)]
    return " ".join(texts[: 1 if len(set(texts)) == 1 else None])


def choice(recipe: PictureRecipe | None) -> Choice:
    """Who chose the preprocessing, in words. With no recipe, paritop.toml says how pictures are normalised."""
    if recipe is None:
        return Choice("The pictures were normalised as paritop.toml says. Check its keys under `inputs`")
    if not recipe.preset:
        step = "If that is not how the source was trained, choose a preset with --preprocessing"
        return Choice(f"The pictures were preprocessed by {recipe.origin}. {step}")
    if recipe.basis is Basis.USER:
        return Choice(f"You chose the preset {recipe.preset}. Check that the source was trained with it")
    why = "as a guess" if recipe.basis is Basis.GUESS else f"going by {recipe.basis.value}"
    words = f"paritop chose the preset {recipe.preset}, {why}. Say what the source takes with --preprocessing"
    return Choice(words, is_paritops=True, is_blind=recipe.basis is Basis.GUESS)


def chosen_shape(slot: InputSlot, axis: int, size_by: PictureRecipe | None) -> str:
    """A sentence on what paritop chose of an input's dynamic shape, or "".

    `size_by` is the recipe that gives the size, if neither the input nor the user nor a file does.
    """
    size = show_shape(size_by.size) if size_by and size_by.size else "each picture's own size"
    layout = f"3 channels, {'last' if axis == -1 else 'first'}"
    chosen = [size] * bool(size_by) + [layout] * (not isinstance(slot.dims[axis], int))
    if not chosen:
        return ""
    key = "resize" if isinstance(slot.dims[axis], int) else "shape"
    step = f"Set its `{key}` under `inputs` in paritop.toml"
    return f"paritop chose {' and '.join(chosen)}, since {slot.name} leaves that open. {step}"
