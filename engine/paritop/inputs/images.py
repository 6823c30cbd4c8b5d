"""An image file as the tensor that an input takes."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from paritop.core.layouts import show_shape
from paritop.core.paths import require_regular
from paritop.core.tensors import Array, Dim
from paritop.errors import ModelError

SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm")
_WHITE_IN_16_BITS = 65535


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
        require_regular(path)
        with Image.open(path) as file:
            upright = ImageOps.exif_transpose(file)
            is_deep = upright.mode.startswith(("I", "F"))  # Converting these to 8 bits would clip them to white.
            image = upright.convert("F" if is_deep else "L" if dims[axes[0]] == 1 else "RGB")
    except (OSError, ValueError, Image.DecompressionBombError) as problem:
        raise ModelError(f"{path.name} cannot be read as an image. Replace or remove it", str(problem)) from None
    size = (width if isinstance(width, int) else image.width, height if isinstance(height, int) else image.height)
    pixels = np.atleast_3d(np.asarray(image.resize(size, Image.Resampling.BILINEAR), np.float32))
    if is_deep:
        if upright.mode == "F" or not 0 <= pixels.min() <= pixels.max() <= _WHITE_IN_16_BITS + 0.5:
            raise ModelError(f"{path.name} has 32-bit pixels, whose white is unknown. Save it as .npy, and use `files`")
        pixels = np.repeat(pixels * np.float32(255 / _WHITE_IN_16_BITS), 1 if dims[axes[0]] == 1 else 3, axis=2)
    pixels = pixels if last else pixels.transpose(2, 0, 1)
    return pixels if len(dims) == 3 else np.repeat(pixels[None], dims[0] if isinstance(dims[0], int) else 1, axis=0)
