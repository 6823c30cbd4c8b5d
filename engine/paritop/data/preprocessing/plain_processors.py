"""Hugging Face's image processors that only resize, crop and normalise, which is not worth starting transformers for.

Each is tested against the real one. A setting that is not known here leaves the processor to transformers.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from paritop.data.preprocessing.picture_recipes import FILTERS, Fit, PictureRecipe
from paritop.data.processors.processor import Processor

_BILINEAR, _BICUBIC = 2, 3
_CONVNEXT_STRETCHES_FROM = 384


class _Defaults(NamedTuple):
    """What a class does where its file is silent."""

    resample: int
    square: bool = True
    """A bare number as `size` is both sides, and not the short one."""
    do_center_crop: bool = False
    can_crop: bool = True
    """Some classes pass over `do_center_crop`."""
    do_normalize: bool = True
    own_keys: tuple[str, ...] = ()


_DETR = _Defaults(_BILINEAR, square=False, can_crop=False, own_keys=("max_size", "do_pad"))
"""DETR's defaults. With no `pad_size` it pads only to the size of the others in a batch."""
PLAIN = {
    "": _Defaults(_BILINEAR),
    "ViT": _Defaults(_BILINEAR),
    "Segformer": _Defaults(_BILINEAR, can_crop=False),
    "Beit": _Defaults(_BICUBIC),
    "Blip": _Defaults(_BICUBIC),
    "Siglip": _Defaults(_BICUBIC, square=False),
    "DeiT": _Defaults(_BICUBIC, do_center_crop=True),
    "ConvNext": _Defaults(_BICUBIC, square=False, own_keys=("crop_pct",)),
    "RTDetr": _Defaults(_BILINEAR, square=False, can_crop=False, do_normalize=False),
    **dict.fromkeys(("CLIP", "Bit"), _Defaults(_BICUBIC, square=False, do_center_crop=True)),
    **dict.fromkeys(("MobileNetV1", "MobileNetV2"), _Defaults(_BILINEAR, square=False, do_center_crop=True)),
    **dict.fromkeys(("Detr", "ConditionalDetr", "DeformableDetr"), _DETR),
}
"""The defaults by class. The empty name is for a file that names no class, beside a model of no type."""
BY_MODEL_TYPE = {"": "", "vit": "ViT", "swin": "ViT", "resnet": "ConvNext", "convnext": "ConvNext", "clip": "CLIP"}
_READ = {"do_resize", "size", "resample", "do_center_crop", "crop_size", "do_rescale", "rescale_factor", "do_normalize"}
_READ |= {"image_mean", "image_std", "image_processor_type", "feature_extractor_type"}
_IRRELEVANT = {"processor_class", "_processor_class", "_valid_processor_keys", "do_convert_rgb", "data_format"}
_IRRELEVANT |= {"format", "do_convert_annotations", "do_reduce_labels", "reduce_labels"}


def _values(settings: Mapping[str, Any], file: str) -> PictureRecipe:
    normalises = settings.get("do_normalize", "image_mean" in settings)
    mean, std = (settings["image_mean"], settings["image_std"]) if normalises else (0, 1)
    mean, std = (
        np.broadcast_to(np.asarray(each, float), 3 if np.size(each) > 1 else 1).tolist() for each in (mean, std)
    )
    scale = float(settings.get("rescale_factor", 1 / 255)) if settings.get("do_rescale", True) else 1
    return PictureRecipe(origin=file, scale=scale, mean=mean, std=std, crops_low=True)


def plain_recipe(processor: Processor) -> PictureRecipe | None:
    """A processor's recipe, worked out from its settings. None unless it is known to equal the real processor."""
    named = re.sub("(ImageProcessor|FeatureExtractor)(Fast|Pil)?$", "", processor.name)
    name = named or BY_MODEL_TYPE.get(processor.model_type)
    if name not in PLAIN or processor.has_own_code:
        return None
    defaults = PLAIN[name]
    known = _READ | _IRRELEVANT | {*defaults.own_keys}
    others = {key: value for key, value in processor.settings.items() if key not in known and value is not None}
    if others.pop("default_to_square", defaults.square) != defaults.square or any(others.values()):
        return None
    fallbacks = {"resample": defaults.resample, "do_center_crop": defaults.do_center_crop, "do_resize": True}
    settings = fallbacks | ({"do_normalize": defaults.do_normalize} if name else {}) | dict(processor.settings)
    try:
        recipe = _values(settings, processor.file)
        return _with_size(replace(recipe, filter=FILTERS[settings["resample"]]), settings, name, defaults)
    except (KeyError, TypeError, ValueError, IndexError, ZeroDivisionError):  # Only its class knows what is missing.
        return None


def _with_size(
    recipe: PictureRecipe, settings: Mapping[str, Any], name: str, defaults: _Defaults
) -> PictureRecipe | None:
    crops = settings["do_center_crop"]
    if not settings["do_resize"] or not (name or "size" in settings):
        return None if crops else recipe
    size = _sides(settings["size"], defaults.square and bool(name or not crops))
    if defaults is _DETR and isinstance(settings["size"], int):
        size["longest_edge"] = int(settings.get("max_size", 1333))
    match name, sorted(size), bool(crops):
        case "ConvNext", ["shortest_edge"], False:
            side = size["shortest_edge"]
            if side >= _CONVNEXT_STRETCHES_FROM:
                return replace(recipe, size=(side, side))
            return _cropping(recipe, int(side / settings.get("crop_pct", 0.875)), side)
        case "ConvNext", _, _:
            return None
        case _, ["height", "width"], False:
            return replace(recipe, size=(size["height"], size["width"]))
        case _, ["longest_edge", "shortest_edge"], False:
            return replace(recipe, fit=Fit.KEEP_ASPECT, size=(size["shortest_edge"], size["longest_edge"]))
        case _, ["height", "width"] | ["shortest_edge"], True if defaults.can_crop:
            (side,), (crop,) = {*size.values()}, {*_sides(settings["crop_size"], square=True).values()}
            return _cropping(replace(recipe, squashes="height" in size), side, crop)
    return None


def _sides(size: Any, square: bool) -> dict[str, int]:
    if isinstance(size, int):
        size = {"height": size, "width": size} if square else {"shortest_edge": size}
    sides = {key: int(value) for key, value in dict(size).items() if value is not None}
    if min(sides.values()) < 1:
        raise ValueError(size)
    return sides


def _cropping(recipe: PictureRecipe, resized: int, crop: int) -> PictureRecipe | None:
    return replace(recipe, fit=Fit.CROP, size=(crop, crop), crop_share=crop / resized) if crop <= resized else None
