"""How pictures are resized and normalised: as the model's own files say, or by a preset."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from paritop.core.tensors import TensorSpec
from paritop.data.model_card import ModelCard

Span = tuple[float, float]
_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_FILTERS = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")
"""In the order of Pillow's numbers, which Hugging Face stores."""
OPENCV_BILINEAR = "OpenCV's bilinear"
LETTERBOX_GREY = 114


class Fit(Enum):
    STRETCH = auto()
    CROP = auto()
    """The short side is resized, and the centre cut out."""
    LETTERBOX = auto()
    KEEP_ASPECT = auto()
    """For an input of any size."""


class Basis(Enum):
    """What says that a recipe is the source's. The values follow "going by"."""

    USER = "the preset that you chose"
    FILES = "the files that lie with it"
    GRAPH = "its graph"
    LABELS = "its score on your labels"
    NORM = "the statistics of its first batch norm"
    GUESS = "nothing"

    @property
    def is_certain(self) -> bool:
        """Files may belong to another model, and a norm's statistics only estimate."""
        return self in (Basis.USER, Basis.GRAPH, Basis.LABELS)


class FoundPreset(NamedTuple):
    """What running the source has shown."""

    name: str
    basis: Basis
    rivals: tuple[Span, ...] = ()
    """Other ranges that suit it nearly as well."""
    score: float = 0.0
    """The source's, where there are labels."""
    span: Span | None = None
    """Black and white, in place of the preset's own values."""


@dataclass(frozen=True, kw_only=True)
class PictureRecipe:
    origin: str
    basis: Basis = Basis.FILES
    rivals: tuple[Span, ...] = ()
    fit: Fit = Fit.STRETCH
    size: tuple[int, int] | None = None
    """Height and width, where the input leaves them open. None keeps each picture's own."""
    crop_share: float = 1.0
    """Of the resized picture, how much the crop keeps."""
    squashes: bool = False
    """Before a crop both sides are resized, and not only the short one."""
    crops_low: bool = False
    """An odd margin leaves the crop nearer the start, where torchvision rounds."""
    long_side_first: bool = False
    """The long side is resized to the longer side of `size` before anything else, as Ultralytics loads pictures."""
    stride: int = 0
    """Where the input leaves its size open, a letterbox is padded only to a multiple of this."""
    margin: float = 0.0
    """It then adds at least so many strides."""
    filter: str = "bilinear"
    scale: float = 1 / 255
    mean: Sequence[float] = (0.0,)
    std: Sequence[float] = (1.0,)
    bgr: bool = False

    @property
    def span(self) -> Span:
        """From black to white, over all channels."""
        ends = (np.array([[0], [255 * self.scale]]) - np.ravel(self.mean)) / np.ravel(self.std)
        return float(ends.min()), float(ends.max())


PRESETS = {
    "imagenet": PictureRecipe(
        origin="", fit=Fit.CROP, size=(224, 224), crop_share=0.875, mean=_IMAGENET_MEAN, std=_IMAGENET_STD
    ),
    "inception": PictureRecipe(origin="", fit=Fit.CROP, size=(224, 224), crop_share=0.875, mean=(0.5,), std=(0.5,)),
    "caffe": PictureRecipe(
        origin="", fit=Fit.CROP, size=(224, 224), crop_share=0.875, scale=1, mean=(103.939, 116.779, 123.68), bgr=True
    ),
    "letterbox": PictureRecipe(
        origin="", fit=Fit.LETTERBOX, size=(640, 640), long_side_first=True, filter=OPENCV_BILINEAR
    ),
    "unit": PictureRecipe(origin=""),
    "pixels": PictureRecipe(origin="", scale=1),
}


def picture_recipe(card: ModelCard, preset: str | None, source: TensorSpec, found: FoundPreset | None) -> PictureRecipe:
    """The conversion has no say, or one that was calibrated wrongly would be tested on the same wrong inputs."""
    return known_recipe(card, preset, source) or _preset(found or FoundPreset("imagenet", Basis.GUESS))


def known_recipe(card: ModelCard, preset: str | None, source: TensorSpec) -> PictureRecipe | None:
    """The one that the user, the source's files or its graph name."""
    if preset:
        return _preset(FoundPreset(preset, Basis.USER))
    by_graph = _by_graph(source)
    if card.ultralytics:
        by_files = _ultralytics(card)
    elif {"image_mean", "do_resize", "size"} & card.preprocessor.keys():
        by_files = _hugging_face(card.preprocessor)
    elif card.timm:
        by_files = _timm(card.timm)
    else:
        return by_graph
    if not by_graph or source.grid or np.allclose(by_graph.span, by_files.span):
        return by_files
    # The normalisation that the files describe has been built into the model.
    origin = f"{by_files.origin}, but its graph normalises them itself"
    return replace(by_files, origin=origin, basis=Basis.GRAPH, scale=by_graph.scale, mean=(0.0,), std=(1.0,))


def _by_graph(source: TensorSpec) -> PictureRecipe | None:
    if source.grid:
        spans = {name: each.span for name, each in PRESETS.items() if each.fit is not Fit.LETTERBOX}
        span = source.grid.span
        name = min(spans, key=lambda name: math.dist(spans[name], span) / (spans[name][1] - spans[name][0]))
    elif source.pixels or not source.dtype.startswith("float"):
        name = "pixels"
    elif source.unit_pixels:
        name = "unit"
    else:
        return None
    return _preset(FoundPreset(name, Basis.GRAPH))


def _preset(found: FoundPreset) -> PictureRecipe:
    why = {Basis.USER: "", Basis.GUESS: ", a guess; choose another with --preprocessing"}
    origin = f"the preset {found.name}" + why.get(found.basis, f", going by {found.basis.value}")
    recipe = replace(PRESETS[found.name], origin=origin, basis=found.basis, rivals=found.rivals)
    if not found.span:
        return recipe
    return replace(recipe, scale=(found.span[1] - found.span[0]) / 255, mean=(-found.span[0],), std=(1.0,), bgr=False)


def _ultralytics(card: ModelCard) -> PictureRecipe:
    """As its `val` does, one picture at a time."""
    task, size = card.ultralytics["task"], _pair(card.ultralytics["imgsz"])
    recipe = PictureRecipe(origin="Ultralytics' metadata", size=size)
    if task == "classify":
        return replace(recipe, fit=Fit.CROP if size[0] == size[1] else Fit.STRETCH)
    if (card.head and card.head.is_detr) or task == "depth":
        return replace(recipe, filter=OPENCV_BILINEAR, long_side_first=task == "depth")
    stride, margin = max(int(card.ultralytics.get("stride", 0)), 32), 0.0 if task == "semantic" else 0.5
    return replace(PRESETS["letterbox"], origin=recipe.origin, size=size, stride=stride, margin=margin)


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
