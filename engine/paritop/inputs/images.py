"""An image file as the tensor that an input takes."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from paritop.core.layouts import show_shape
from paritop.core.paths import require_regular
from paritop.core.tensors import Array, Dim
from paritop.errors import ModelError

if TYPE_CHECKING:
    from PIL.Image import Image

SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm")
_WHITE_IN_16_BITS = 65535


def open_picture(path: Path, grey: bool) -> "Image":
    """Open a picture upright, with pixels from 0 to 255. A 16-bit one keeps its depth, as grey floats."""
    from PIL import Image, ImageOps

    try:
        require_regular(path)
        with Image.open(path) as file:
            upright = ImageOps.exif_transpose(file)
            if not upright.mode.startswith(("I", "F")):  # Converting these to 8 bits would clip them to white.
                return (upright.convert("RGBA") if upright.mode == "P" else upright).convert("L" if grey else "RGB")
            deep = np.asarray(upright.convert("F"))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as problem:
        raise ModelError(f"{path.name} cannot be read as an image. Replace or remove it", str(problem)) from None
    if upright.mode == "F" or not 0 <= deep.min() <= deep.max() <= _WHITE_IN_16_BITS:
        raise ModelError(f"{path.name} has 32-bit pixels, whose white is unknown. Save it as .npy, and use `files`")
    return Image.fromarray(deep * np.float32(255 / _WHITE_IN_16_BITS))


def read_image(path: Path, shape: Sequence[Dim] | None, resize: tuple[int, int] | None, channels_last: bool) -> Array:
    """Pixels from 0 to 255, in RGB or grey. `resize` is (height, width); without it the input's own size is used."""
    from PIL import Image

    dims = tuple(shape) if shape is not None else (1, None, None, 3) if channels_last else (1, 3, None, None)
    axes = [axis for axis in ((-1, -3) if channels_last else (-3, -1)) if len(dims) in (3, 4) and dims[axis] in (1, 3)]
    if not axes:
        raise ModelError(f"an input of shape {show_shape(dims)} cannot take images. Give it a `shape`, or use `files`")
    last = axes[0] == -1
    height, width = resize or (dims[-3:-1] if last else dims[-2:])
    image = open_picture(path, grey=dims[axes[0]] == 1)
    size = (width if isinstance(width, int) else image.width, height if isinstance(height, int) else image.height)
    pixels = np.atleast_3d(np.asarray(image.resize(size, Image.Resampling.BILINEAR), np.float32))
    pixels = np.repeat(pixels, 3, axis=2) if pixels.shape[2] < (dims[axes[0]] == 3) * 3 else pixels
    pixels = pixels if last else pixels.transpose(2, 0, 1)
    return pixels if len(dims) == 3 else np.repeat(pixels[None], dims[0] if isinstance(dims[0], int) else 1, axis=0)
