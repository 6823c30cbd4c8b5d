"""How pictures are resized and normalised: as the model's own files say, or by a preset."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any

from paritop.data.model_card import ModelCard
from paritop.data.preprocessing.feeder import InputSlot

_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_FILTERS = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")
"""In the order of Pillow's numbers, which Hugging Face stores."""


class Fit(Enum):
    STRETCH = auto()
    CROP = auto()
    """The short side is resized, and the centre cut out."""
    LETTERBOX = auto()
    KEEP_ASPECT = auto()
    """For an input of any size."""


@dataclass(frozen=True, kw_only=True)
class PictureRecipe:
    origin: str
    fit: Fit = Fit.STRETCH
    size: tuple[int, int] | None = None
    """Height and width, where the input leaves them open. None keeps each picture's own."""
    crop_share: float = 1.0
    """Of the resized picture, how much the crop keeps."""
    squashes: bool = False
    """Before a crop both sides are resized, and not only the short one."""
    crops_low: bool = False
    """An odd margin leaves the crop nearer the start, where torchvision rounds."""
    filter: str = "bilinear"
    scale: float = 1 / 255
    mean: Sequence[float] = (0.0,)
    std: Sequence[float] = (1.0,)
    bgr: bool = False


PRESETS = {
    "imagenet": PictureRecipe(
        origin="", fit=Fit.CROP, size=(224, 224), crop_share=0.875, mean=_IMAGENET_MEAN, std=_IMAGENET_STD
    ),
    "inception": PictureRecipe(origin="", fit=Fit.CROP, size=(224, 224), crop_share=0.875, mean=(0.5,), std=(0.5,)),
    "caffe": PictureRecipe(
        origin="", fit=Fit.CROP, size=(224, 224), crop_share=0.875, scale=1, mean=(103.939, 116.779, 123.68), bgr=True
    ),
    "letterbox": PictureRecipe(origin="", fit=Fit.LETTERBOX, size=(640, 640)),
    "unit": PictureRecipe(origin=""),
    "pixels": PictureRecipe(origin="", scale=1),
}
_SPANS = {"imagenet": (-2.12, 2.64), "inception": (-1, 1), "caffe": (-124, 151), "unit": (0, 1), "pixels": (0, 255)}


def picture_recipe(card: ModelCard, preset: str | None, slot: InputSlot) -> PictureRecipe:
    if preset:
        return replace(PRESETS[preset], origin=f"the preset {preset}")
    if card.ultralytics:
        return _ultralytics(card.ultralytics)
    if {"image_mean", "do_resize", "size"} & card.preprocessor.keys():
        return _hugging_face(card.preprocessor)
    if card.timm:
        return _timm(card.timm)
    preset, why = _likeliest_preset(slot)
    return replace(PRESETS[preset], origin=f"the preset {preset}, {why}; choose another with --preprocessing")


def _likeliest_preset(slot: InputSlot) -> tuple[str, str]:
    if any(spec.pixels for spec in slot.specs) or not slot.is_float:
        return "pixels", "since the graph takes those"
    if grid := next((spec.grid for spec in slot.specs if spec.grid), None):
        distances = {name: math.dist(span, grid.span) / (span[1] - span[0]) for name, span in _SPANS.items()}
        return min(distances, key=lambda name: distances[name]), "which is nearest to the calibrated range"
    return "imagenet", "a guess, since nothing lies with the model"


def _ultralytics(metadata: Mapping[str, Any]) -> PictureRecipe:
    fit = Fit.CROP if metadata["task"] == "classify" else Fit.LETTERBOX
    return PictureRecipe(origin="Ultralytics' metadata", fit=fit, size=_pair(metadata["imgsz"]))


def _timm(config: Mapping[str, Any]) -> PictureRecipe:
    return PictureRecipe(
        origin="timm's config.json",
        fit=Fit.CROP,
        size=_pair(config.get("input_size", [224])[-2:]),
        crop_share=config["crop_pct"],
        squashes=config.get("crop_mode") == "squash",
        filter=config.get("interpolation", "bilinear"),
        mean=config["mean"],
        std=config["std"],
    )


def _hugging_face(config: Mapping[str, Any]) -> PictureRecipe:
    normalises = config.get("do_normalize", True) and "image_mean" in config
    recipe = PictureRecipe(
        origin="preprocessor_config.json",
        crops_low=True,
        filter=_FILTERS[config.get("resample", 2)],
        scale=config.get("rescale_factor", 1 / 255) if config.get("do_rescale", True) else 1,
        mean=config["image_mean"] if normalises else (0.0,),
        std=config["image_std"] if normalises else (1.0,),
        bgr=bool(config.get("do_flip_channel_order")),
    )
    size = config.get("size")
    if size is None or not config.get("do_resize", True):
        return recipe
    short = size.get("shortest_edge") if isinstance(size, dict) else size if isinstance(size, int) else None
    if longest := config.get("max_size") or (size.get("longest_edge") if isinstance(size, dict) else None):
        return replace(recipe, fit=Fit.KEEP_ASPECT, size=(short or longest, longest))
    if config.get("do_center_crop") and "crop_size" in config:
        crop = _pair(config["crop_size"])
        return replace(
            recipe, fit=Fit.CROP, size=crop, crop_share=crop[0] / (short or _pair(size)[0]), squashes=not short
        )
    if short and config.get("crop_pct") and short < 384:  # ConvNeXt's processor, which ResNets use too.
        return replace(recipe, fit=Fit.CROP, size=(short, short), crop_share=config["crop_pct"])
    return replace(recipe, size=_pair(short or size))


def _pair(size: Any) -> tuple[int, int]:
    sides = [size["height"], size["width"]] if isinstance(size, dict) else size if isinstance(size, list) else [size]
    return int(sides[0]), int(sides[-1])
