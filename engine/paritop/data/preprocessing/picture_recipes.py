"""How pictures are resized and normalised, what says so, and the presets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from paritop.core.tensors import Array

Span = tuple[float, float]
_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
FILTERS = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")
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
    PROCESSOR = auto()
    """As transformers does it. The recipe's values are then what it was measured to give."""
    PIECES = auto()
    """transformers cuts the picture into tiles or patches, so the recipe's values say nothing."""


class Basis(Enum):
    """The evidence that a recipe is the source's. The values follow "going by" in messages."""

    USER = "the preset that you chose"
    FILES = "the files that lie with it"
    GRAPH = "its graph"
    LABELS = "its score on your labels"
    NORM = "the statistics of its first batch norm"
    GUESS = "nothing"

    @property
    def is_certain(self) -> bool:
        """Whether it proves the recipe. Files may belong to another model, and a norm's statistics are an estimate."""
        return self in (Basis.USER, Basis.GRAPH, Basis.LABELS)


class FoundPreset(NamedTuple):
    """A preset that was chosen by running the source."""

    name: str
    basis: Basis
    rivals: tuple[Span, ...] = ()
    """Other ranges that suit it nearly as well."""
    score: float = 0.0
    """The source's score with this preset, where there are labels."""
    span: Span | None = None
    """The values of black and white, in place of the preset's own."""


@dataclass(frozen=True, kw_only=True)
class PictureRecipe:
    origin: str
    preset: str = ""
    """The preset's name, if the recipe is one."""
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
    """Such a letterbox adds at least this many strides of padding."""
    filter: str = "bilinear"
    scale: float = 1 / 255
    mean: Sequence[float] = (0.0,)
    std: Sequence[float] = (1.0,)
    bgr: bool = False

    @property
    def span(self) -> Span:
        """The range of normalised values from black to white, over all channels."""
        ends = (np.array([[0], [255 * self.scale]]) - np.ravel(self.mean)) / np.ravel(self.std)
        return float(ends.min()), float(ends.max())

    def normalised(self, pixels: Array) -> Array:
        """Normalise pixels whose channels are last."""
        mean, std = self._statistics(pixels)
        return np.asarray((pixels[..., :: -1 if self.bgr else 1] * np.float32(self.scale) - mean) / std)

    def pixels_of(self, values: Array) -> Array:
        """The inverse of `normalised`."""
        mean, std = self._statistics(values)
        return np.asarray((values * std + mean) / np.float32(self.scale))[..., :: -1 if self.bgr else 1]

    def _statistics(self, like: Array) -> list[Array]:
        both = (np.asarray(each, np.float32).ravel() for each in (self.mean, self.std))
        return [each.mean(keepdims=True) if like.shape[-1] == 1 else each for each in both]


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


def preset_recipe(found: FoundPreset) -> PictureRecipe:
    why = {Basis.USER: "", Basis.GUESS: ", a guess; choose another with --preprocessing"}
    origin = f"the preset {found.name}" + why.get(found.basis, f", going by {found.basis.value}")
    recipe = replace(PRESETS[found.name], origin=origin, preset=found.name, basis=found.basis, rivals=found.rivals)
    if not found.span:
        return recipe
    return replace(recipe, scale=(found.span[1] - found.span[0]) / 255, mean=(-found.span[0],), std=(1.0,), bgr=False)
