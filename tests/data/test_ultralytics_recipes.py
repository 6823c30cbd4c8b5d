"""Pictures for an Ultralytics export, against what its `val` and OpenCV 5.1 made of the same pictures."""

import numpy as np
import pytest
from PIL import Image

from data.feeders import feeder_for
from paritop.data.data_set import DataItem
from paritop.data.model_card import ModelCard

RAMP = (np.arange(35).reshape(5, 7) * 37 % 256).astype(np.uint8)


def fed(folder, pixels, dims, **metadata):
    Image.fromarray(pixels).save(folder / "a.png")
    card = ModelCard(ultralytics={"task": "detect", "imgsz": list(dims[2:])} | metadata)
    sample = feeder_for(card, x=dims).read(DataItem("a.png", folder / "a.png"))
    return (255 * sample.tensors["x"][0]).round(), sample.placement


@pytest.mark.parametrize(
    ("pixels", "expected"),
    [(RAMP, [[27, 113, 200], [34, 121, 207]]), (RAMP[:2, :2], [[0, 18, 37], [2, 20, 39], [3, 21, 40]])],
)
@pytest.mark.parametrize("channels", [1, 3])
def test_rt_detr_is_stretched_with_opencvs_filter(tmp_path, pixels, expected, channels):
    values, _ = fed(tmp_path, pixels, (1, channels, *np.shape(expected)), head="RTDETRDecoder")
    assert values.tolist() == [expected] * channels


@pytest.mark.parametrize(
    ("own", "size", "metadata", "placement"),
    [
        ((333, 501), (96, 96), {}, (0, 16, 96, 64, 96, 96)),
        ((61, 37), (96, 96), {}, (18, 0, 59, 96, 96, 96)),  # It rounds 58.2 up.
        ((120, 160), (64, 128), {}, (21, 0, 85, 64, 128, 64)),
        ((120, 160), ("h", "w"), {"imgsz": [96, 96]}, (16, 12, 96, 72, 128, 96)),
        ((120, 160), ("h", "w"), {"imgsz": [128, 128], "stride": 64}, (32, 16, 128, 96, 192, 128)),
        ((120, 160), (64, 64), {"task": "classify"}, (-10, 0, 85, 64, 64, 64)),
        ((120, 160), (64, 96), {"task": "classify"}, (0, 0, 96, 64, 96, 64)),
    ],
)
def test_where_the_picture_lies(tmp_path, own, size, metadata, placement):
    values, found = fed(tmp_path, np.full(own, 200, np.uint8), (1, 3, *size), **metadata)
    left, top, width, height, input_width, input_height = placement
    expected = np.full((input_height, input_width), 114)
    expected[top : top + height, max(left, 0) : left + width] = 200
    assert found == placement and (values == expected).all()
