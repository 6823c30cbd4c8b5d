"""Whether memory follows the number of pictures."""

import subprocess
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import psutil
from PIL import Image

from speed.rig import PARITOP, Rig, Row

FEW, MANY, CLASSES = 100, 10_000, 10


def measure(rig: Rig) -> Iterator[Row]:
    few, many = (_peak_bytes(_folder(rig, count)) for count in (FEW, MANY))
    yield Row(f"Peak memory of all processes, on {MANY:,} pictures", many, f"{FEW} pictures", few, None, "MB")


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


def _peak_bytes(folder: Path) -> float:
    command = [*PARITOP, "check", folder, "--no-devices", "--data", folder / "photos"]
    process, peak = psutil.Popen(command, stdout=subprocess.DEVNULL), 0
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(each.memory_full_info().pss for each in (process, *process.children(recursive=True))))
        time.sleep(0.05)
    assert process.returncode == 0
    return peak
