"""How time and memory follow the number of pictures."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from PIL import Image

from speed.rig import PARITOP, Rig, Row, cost

FEW, MANY, CLASSES = 1000, 10_000, 10


def measure(rig: Rig) -> Iterator[Row]:
    folders = [_folder(rig, count) for count in (FEW, MANY)]
    few, many = (cost([*PARITOP, "check", each, "--no-devices", "--data", each / "photos"]) for each in folders)
    yield Row(f"{MANY:,} pictures", many.seconds, f"{FEW:,}", few.seconds, 12)
    yield Row("Their peak memory", many.peak, f"{FEW:,}", few.peak, 1.2, "MB")


def _folder(rig: Rig, count: int) -> Path:
    """A classifier of 224x224 pictures that is quick to run, with its copy."""
    folder, random = rig.folder(), np.random.default_rng(0)
    model = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["" : 18]> g (float[1,3,224,224] x) => (float[1,{CLASSES}] logits) '
        "{ mixed = Conv<strides=[8,8]>(x, w) pooled = GlobalMaxPool(mixed) logits = Flatten(pooled) }"
    )
    model.graph.initializer.append(
        onnx.numpy_helper.from_array(np.float32(random.normal(size=(CLASSES, 3, 3, 3))), "w")
    )
    for name in ("net.onnx", "net_opt.onnx"):
        onnx.save(model, folder / name)
    (folder / "photos").mkdir()
    for index in range(count):
        patches = Image.fromarray(random.integers(0, 256, (6, 8, 3), np.uint8))
        patches.resize((320, 240)).save(folder / f"photos/{index}.jpg")
    return folder
