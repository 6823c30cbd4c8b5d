"""The recipe that the user, a source's files or its graph name."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from paritop.core.tensors import TensorSpec
from paritop.data.model_card import ModelCard
from paritop.data.preprocessing.measured_processor import measured_recipe
from paritop.data.preprocessing.picture_recipes import (
    FILTERS,
    OPENCV_BILINEAR,
    PRESETS,
    Basis,
    Fit,
    FoundPreset,
    PictureRecipe,
    preset_recipe,
)
from paritop.data.preprocessing.plain_processors import plain_recipe
from paritop.errors import MismatchError


def recipe_in_files(card: ModelCard, grey: bool = False) -> PictureRecipe | None:
    """The recipe that a model's files describe. It blocks, and raises MismatchError if it cannot be followed."""
    if card.ultralytics:
        return _ultralytics(card)
    if processor := card.picture_processor:
        return plain_recipe(processor) or measured_recipe(processor, grey)
    return _timm(card.timm) if card.timm else None


def known_recipe(by_files: PictureRecipe | None, preset: str | None, source: TensorSpec) -> PictureRecipe | None:
    """The recipe that the user's preset, the source's files or its graph give.

    The conversion has no say, or one that was calibrated wrongly would be tested on the same wrong inputs.
    """
    if preset:
        return preset_recipe(FoundPreset(preset, Basis.USER))
    by_graph = _by_graph(source)
    if not by_files:
        return by_graph
    if not by_graph or source.grid or np.allclose(by_graph.span, by_files.span, atol=1e-5):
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
    return preset_recipe(FoundPreset(name, Basis.GRAPH))


def _ultralytics(card: ModelCard) -> PictureRecipe:
    """The recipe that Ultralytics' `val` uses, for one picture at a time."""
    task, size = card.ultralytics["task"], _pair(card.ultralytics["imgsz"])
    recipe = PictureRecipe(origin="Ultralytics' metadata", size=size)
    if task == "classify":
        return replace(recipe, fit=Fit.CROP if size[0] == size[1] else Fit.STRETCH)
    if (card.head and card.head.is_detr) or task == "depth":
        return replace(recipe, filter=OPENCV_BILINEAR, long_side_first=task == "depth")
    stride, margin = max(int(card.ultralytics.get("stride", 0)), 32), 0.0 if task == "semantic" else 0.5
    return replace(PRESETS["letterbox"], origin=recipe.origin, size=size, stride=stride, margin=margin)


def _timm(config: Mapping[str, Any]) -> PictureRecipe:
    mode, filter = config.get("crop_mode") or "center", config.get("interpolation", "bilinear")
    if mode not in ("center", "squash") or filter not in FILTERS:
        raise MismatchError(
            f"timm's config.json has the crop mode {mode} and the filter {filter}, which paritop cannot follow. "
            "Choose a preset with --preprocessing"
        )
    return PictureRecipe(
        origin="timm's config.json",
        fit=Fit.CROP,
        size=_pair(config.get("input_size", [224])[-2:]),
        crop_share=config["crop_pct"],
        squashes=mode == "squash",
        filter=filter,
        mean=config["mean"],
        std=config["std"],
    )


def _pair(size: Any) -> tuple[int, int]:
    sides = size if isinstance(size, list) else [size]
    return int(sides[0]), int(sides[-1])
