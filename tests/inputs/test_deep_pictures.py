import numpy as np
import pytest
from PIL import Image

from paritop.inputs.images import read_image

RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize("name", ["scan.png", "scan.tiff", "scan.pgm"])
@pytest.mark.parametrize("channels", [1, 3])
def test_a_picture_of_16_bits_reads_as_its_twin_of_8(tmp_path, name, channels):
    grey = RANDOM.integers(0, 256, (6, 6), np.uint8)
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / name)
    pixels = read_image(tmp_path / name, (1, channels, 6, 6), None, False)
    np.testing.assert_allclose(pixels, np.broadcast_to(grey, (1, channels, 6, 6)), atol=1e-3)
