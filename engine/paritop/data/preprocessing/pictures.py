"""A picture as the input of a model."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
from PIL import Image

from paritop.core.tensors import Array, Tensors
from paritop.data.data_set import DataItem, UnreadableSampleError
from paritop.data.preprocessing import picture_words
from paritop.data.preprocessing.feeder import FedSample, Feeder, FeedRequest, InputSlot, Placement
from paritop.data.preprocessing.known_recipes import known_recipe, recipe_in_files
from paritop.data.preprocessing.measured_processor import EXAMPLE, example_placement, measured_placement, picture_in
from paritop.data.preprocessing.picture_recipes import Basis, Fit, FoundPreset, PictureRecipe, preset_recipe
from paritop.data.preprocessing.plain_processors import plain_recipe
from paritop.data.preprocessing.processor_outputs import as_input, misfit_of, refusing_samples, slots_by_name
from paritop.data.preprocessing.resizing import fitted
from paritop.data.processors.processor import Processor, ProcessorRefusedError
from paritop.errors import ModelError
from paritop.inputs import images

_RAW = {"scale": 1, "mean": (0.0,), "std": (1.0,), "bgr": False}
_Prepare = Callable[[Image.Image], tuple[Array, Placement, Tensors]]
"""Preprocesses a picture. Returns its values with channels last, its placement, and all of a processor's outputs."""


def picture_feeder(request: FeedRequest) -> Feeder:
    fitting = [(slot, axis) for slot in request.slots if (axis := _channel_axis(slot, request.channels_last))]
    processor, preset = request.card.picture_processor, request.options.preprocessing
    if not fitting:
        takes_floats = any(len(slot.dims) > 1 and slot.is_float for slot in request.slots)
        if processor and takes_floats and not (preset or plain_recipe(processor)):
            return _in_pieces(request, processor)
        raise request.misfit()
    slot, axis = fitting[0]
    rule, grey = slot.rule, slot.dims[axis] == 1
    is_own = rule is not None and rule.preprocesses
    by_files = None if preset or (rule and is_own and rule.resize) else recipe_in_files(request.card, grey)
    if processor and by_files and by_files.fit is Fit.PIECES:
        return _in_pieces(request, processor)
    known = known_recipe(by_files, preset, slot.specs[0])
    given = known or preset_recipe(request.preset or FoundPreset("imagenet", Basis.GUESS))
    height, width = slot.dims[-3:-1] if axis == -1 else slot.dims[-2:]
    fixed = (height, width) if isinstance(height, int) and isinstance(width, int) else None
    recipe = _sized(given, rule.resize if rule else None, fixed)
    if is_own:  # The rule is applied to each side's pixels later.
        recipe = replace(recipe, **_RAW)  # type: ignore[arg-type]
    masks = [each for each in request.slots if "pixel_mask" in each.words]
    others: dict[str, InputSlot] = {}
    if processor and by_files and recipe.fit is Fit.PROCESSOR:
        prepare = _by_processor(processor, by_files, recipe, grey)
        example = np.zeros(EXAMPLE if grey else (*EXAMPLE, 3), np.uint8)
        others = slots_by_name(processor.trial(example), [each for each in request.slots if each not in (slot, *masks)])
        steps = [picture_words.processor_text(recipe, *example_placement(processor, grey))]
    else:
        prepare, steps = partial(_by_recipe, recipe), [picture_words.fit_text(recipe)]

    def read(item: DataItem) -> FedSample:
        values, placement, outputs = prepare(_open(item, grey))
        tensors = {each.name: _mask(outputs.get("pixel_mask"), values.shape[:2], each, slot.batch) for each in masks}
        tensors |= {each.name: as_input(outputs[name], each) for name, each in others.items()}
        values = values if axis == -1 else values.transpose(2, 0, 1)
        values = np.repeat(values[None], slot.batch, axis=0) if len(slot.dims) == 4 else values
        return FedSample({slot.name: values} | tensors, placement)

    steps.append("normalised as paritop.toml says" if is_own else picture_words.values_text(recipe, grey))
    origin = f" ({recipe.origin})" if not is_own or recipe.fit is not Fit.STRETCH else ""
    guessed_size = recipe if recipe.preset and not (fixed or (rule and rule.resize)) else None
    return Feeder(
        inputs=[each.name for each in (slot, *masks, *others.values())],
        description=", ".join(steps) + origin,
        read=read,
        choice=picture_words.choice(None if is_own else recipe),
        chosen_shape=picture_words.chosen_shape(slot, axis, guessed_size),
        has_one_shape=bool(fixed or (recipe.size and recipe.fit is not Fit.KEEP_ASPECT and not recipe.stride)),
        pictures=None if is_own else recipe,
    )


def _sized(recipe: PictureRecipe, resize: tuple[int, int] | None, fixed: tuple[int, int] | None) -> PictureRecipe:
    """The recipe with the size from paritop.toml, or else the input's fixed one. Its `origin` then says so."""
    if resize:
        origin = f"{recipe.origin}; the size is from paritop.toml"
        filter = recipe.filter if recipe.fit is not Fit.PROCESSOR else "bilinear"
        return replace(recipe, origin=origin, fit=Fit.STRETCH, size=resize, long_side_first=False, filter=filter)
    if not fixed:
        return recipe
    differs = not recipe.preset and recipe.fit is not Fit.PROCESSOR
    differs &= recipe.size != fixed or recipe.fit is Fit.KEEP_ASPECT
    fit = Fit.STRETCH if recipe.fit is Fit.KEEP_ASPECT else recipe.fit
    return replace(recipe, origin=recipe.origin + "; the size is the input's" * differs, fit=fit, size=fixed, stride=0)


def _by_recipe(recipe: PictureRecipe, picture: Image.Image) -> tuple[Array, Placement, Tensors]:
    image, placement = fitted(picture, recipe)
    return recipe.normalised(np.atleast_3d(np.asarray(image, np.float32))), placement, {}


def _by_processor(processor: Processor, measured: PictureRecipe, wanted: PictureRecipe, grey: bool) -> _Prepare:
    placed = lru_cache(1024)(lambda size: measured_placement(processor, size, grey)[0])
    keeps_size = (placed(EXAMPLE).height, placed(EXAMPLE).width) == EXAMPLE
    keeps_values = all(getattr(measured, key) == getattr(wanted, key) for key in _RAW)

    def prepare(picture: Image.Image) -> tuple[Array, Placement, Tensors]:
        picture = fitted(picture, PictureRecipe(origin=""))[0] if keeps_size else picture
        with refusing_samples(processor):
            outputs = processor.run(np.asarray(picture))
            placement = placed((picture.height, picture.width))
            if (planes := picture_in(outputs)) is None:
                raise ProcessorRefusedError("it gives several tiles, and the input takes one")
        if wanted.size and planes.shape[1:] != wanted.size:
            planes, placement = (
                _stretched(planes, wanted.size, Image.Resampling.BILINEAR),
                placement.in_size(*wanted.size),
            )
        values = planes[: 1 if grey else 3].transpose(1, 2, 0).astype(np.float32)
        return values if keeps_values else wanted.normalised(measured.pixels_of(values)), placement, outputs

    return prepare


def _in_pieces(request: FeedRequest, processor: Processor) -> Feeder:
    """A feeder for inputs that take tiles or patches: each gets the processor's output of its name."""
    loaded, example = processor.load(), processor.trial(np.zeros((*EXAMPLE, 3), np.uint8))
    slots = slots_by_name(example, request.slots)
    if not any(each.is_float for each in slots.values()):
        raise request.misfit()
    if misfit := misfit_of(example, slots):
        raise processor.unusable(misfit, "Put the source's own file there")

    def read(item: DataItem) -> FedSample:
        with refusing_samples(processor):
            outputs = processor.run(np.asarray(_open(item, grey=False)))
        return FedSample({slot.name: as_input(outputs[name], slot) for name, slot in slots.items()})

    return Feeder(
        inputs=[slot.name for slot in slots.values()],
        description=f"{picture_words.pieces_text({name: example[name].shape for name in slots})} ({loaded.origin})",
        read=read,
        choice=picture_words.choice(PictureRecipe(origin=loaded.origin)),
    )


def _mask(given: Array | None, size: tuple[int, ...], slot: InputSlot, batch: int) -> Array:
    """Ones where the picture is, at the size that its input takes. Optimum fixes that of a DETR at 64x64."""
    shape = [dim if isinstance(dim, int) else own for dim, own in zip(slot.dims, (batch, *size), strict=False)]
    if given is None or given.ndim != 3 or len(shape) != 3:
        return np.ones(shape, np.int64)
    return np.repeat(_stretched(given[:1], (shape[1], shape[2]), Image.Resampling.NEAREST), shape[0], 0).astype(
        np.int64
    )


def _stretched(planes: Array, size: tuple[int, int], filter: Image.Resampling) -> Array:
    return np.stack(
        [np.asarray(Image.fromarray(each.astype(np.float32)).resize(size[::-1], filter)) for each in planes]
    )


def _channel_axis(slot: InputSlot, channels_last: bool) -> int:
    """An input's channel axis, -1 or -3. It is 0 if the input takes no picture."""
    if len(slot.dims) not in (3, 4) or "mask" in slot.words or slot.specs[0].id_limit:
        return 0
    axes = (-1, -3) if channels_last else (-3, -1)
    is_open = len(slot.dims) == 4 and not isinstance(slot.dims[axes[0]], int)
    known = (3,) if len(slot.dims) == 3 else (1, 3)
    return next((axis for axis in axes if slot.dims[axis] in known), axes[0] * is_open)


def _open(item: DataItem, grey: bool) -> Image.Image:
    path = item.content
    assert isinstance(path, Path)
    try:
        image = images.open_picture(path, grey)
    except ModelError:
        problem = "it cannot be read as a picture" if path.exists() else f"{path.name} does not exist"
        raise UnreadableSampleError(problem) from None
    return image.convert("L" if grey else "RGB") if image.mode == "F" else image
