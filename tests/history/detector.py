"""A tiny detector with labelled pictures, and conversions that round its boxes to a grid."""

import numpy as np
from PIL import Image

from tiny import write

_GRAPH = """(float[1,3,32,32] images) => (float[1,6,64] output0) {{
    mean = ReduceMean<keepdims=0>(images) moved = Mul(mean, gain) boxes = Add(start, moved)
    {rounding} output0 = Concat<axis=1>({boxes}, scores)
}}"""
_ROUNDING = "steps = QuantizeLinear(boxes, step, zero) rounded = DequantizeLinear(steps, step, zero)"
_SIDES = 12, 4
"""Of the cat and of the dog, in pixels. Both move right as the picture gets brighter."""


def _constants():
    start, gain, scores = (np.zeros((1, rows, 64), np.float32) for rows in (4, 4, 2))
    for kind, side in enumerate(_SIDES):
        start[0, :, kind], gain[0, 0, kind], scores[0, kind, kind] = (8, 8 + 16 * kind, side, side), 16, 0.9
    return {"start": start, "gain": gain, "scores": scores}


def round_boxes(path, step):
    """In steps of so many pixels."""
    graph = _GRAPH.format(rounding=_ROUNDING, boxes="rounded")
    return write(path, graph, **_constants(), step=np.float32(step), zero=np.uint8(0))


def coarse_detector(folder, step=4.0):
    write(folder / "best.onnx", _GRAPH.format(rounding="", boxes="boxes"), **_constants())
    round_boxes(folder / "best_int8.onnx", step)
    (folder / "metadata.yaml").write_text("task: detect\nimgsz: [32, 32]\nnames: {0: cat, 1: dog}")
    (folder / "paritop.toml").write_text('data = "set"\nprobes = false')
    for kind in ("images", "labels"):
        (folder / "set" / kind).mkdir(parents=True)
    for index, grey in enumerate(range(0, 256, 7)):
        Image.new("RGB", (32, 32), (grey,) * 3).save(folder / f"set/images/{index}.png")
        boxes = ((kind, 8 + 16 * grey / 255, 8 + 16 * kind, side, side) for kind, side in enumerate(_SIDES))
        lines = (" ".join([str(kind), *(str(each / 32) for each in box)]) for kind, *box in boxes)
        (folder / f"set/labels/{index}.txt").write_text("\n".join(lines))
    return folder
