"""An image file as the tensor that an input takes."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from paritop.core.layouts import show_shape
from paritop.core.tensors import Array, Dim
from paritop.errors import ModelError

SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm")


def read_image(path: Path, shape: Sequence[Dim] | None, resize: tuple[int, int] | None, channels_last: bool) -> Array:
    """Pixels from 0 to 255, in RGB or grey. `resize` is (height, width); without it the input's own size is used."""
    from PIL import Image, ImageOps

    dims = tuple(shape) if shape is not None else (1, None, None, 3) if channels_last else (1, 3, None, None)
    axes = [axis for axis in ((-1, -3) if channels_last else (-3, -1)) if len(dims) in (3, 4) and dims[axis] in (1, 3)]
    if not axes:
        raise ModelError(f"an input of shape {show_shape(dims)} cannot take images. Give it a `shape`, or use `files`")
    last = axes[0] == -1
    height, width = resize or (dims[-3:-1] if last else dims[-2:])
    try:
        with Image.open(path) as file:
            image = ImageOps.exif_transpose(file).convert("L" if dims[axes[0]] == 1 else "RGB")
    except (OSError, ValueError, Image.DecompressionBombError) as problem:
        raise ModelError(f"{path.name} cannot be read as an image. Replace or remove it", str(problem)) from None
    size = (width if isinstance(width, int) else image.width, height if isinstance(height, int) else image.height)
    pixels = np.atleast_3d(np.asarray(image.resize(size, Image.Resampling.BILINEAR), np.float32))
    pixels = pixels if last else pixels.transpose(2, 0, 1)
    return pixels if len(dims) == 3 else np.repeat(pixels[None], dims[0] if isinstance(dims[0], int) else 1, axis=0)
