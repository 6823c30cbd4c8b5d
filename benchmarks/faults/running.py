"""Running a model by plain use of its runtime, and comparing outputs, so that no label depends on paritop."""

from itertools import permutations
from pathlib import Path

import numpy as np

from faults.converters import Feeds

Outputs = list[np.ndarray]
"""Each output's values for all samples, stacked."""

_LIMIT_DB = 200.0


def run(path: Path, feeds: Feeds) -> Outputs:
    runner = {".onnx": _onnx, ".xml": _openvino, ".tflite": _litert, ".pt2": _pytorch, ".keras": _keras}[path.suffix]
    return [np.stack(each) for each in zip(*runner(path, feeds), strict=True)]


def snr_db(expected: Outputs, actual: Outputs, any_layout: bool = False) -> float:
    """The worst output's signal-to-noise ratio, from -200 where it is not finite to 200 where it is equal.

    Converters reorder outputs, so each is compared with the one that fits it best. One of them must have its shape.
    """
    figures = []
    for wanted in expected:
        orders = [(0, *each) for each in permutations(range(1, wanted.ndim))][: None if any_layout else 1]
        turned = [each.transpose(order) for each in actual if each.ndim == wanted.ndim for order in orders]
        if not (alike := [each for each in turned if each.shape == wanted.shape]):
            raise ValueError(f"no output has the shape {wanted.shape[1:]}")
        figures.append(max(_snr_db(wanted.astype(np.float64), each) for each in alike))
    return round(min(figures), 1)


def _snr_db(expected: np.ndarray, actual: np.ndarray) -> float:
    signal, noise = np.square(expected).sum(), np.square(actual - expected).sum()
    if not np.isfinite(noise):
        return -_LIMIT_DB
    return float(10 * np.log10(signal / noise)) if noise else _LIMIT_DB


def _onnx(path: Path, feeds: Feeds) -> list[Outputs]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(path, options)
    return [session.run(None, feed) for feed in feeds]


def _openvino(path: Path, feeds: Feeds) -> list[Outputs]:
    import openvino

    exact = {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0, "INFERENCE_NUM_THREADS": 1}
    compiled = openvino.Core().compile_model(path, "CPU", exact)
    return [[each.copy() for each in compiled([*feed.values()]).values()] for feed in feeds]


def _litert(path: Path, feeds: Feeds) -> list[Outputs]:
    from ai_edge_litert.interpreter import Interpreter

    results = []
    for feed in feeds:
        interpreter = Interpreter(str(path))  # A new one, so that no state is carried over.
        interpreter.allocate_tensors()
        for port in interpreter.get_input_details():
            (values,) = (each for name, each in feed.items() if name in port["name"] or len(feed) == 1)
            if values.shape != tuple(port["shape"]):
                values = np.moveaxis(values, 1, -1)
            interpreter.set_tensor(port["index"], values.astype(port["dtype"], order="C"))
        interpreter.invoke()
        results.append([interpreter.get_tensor(port["index"]) for port in interpreter.get_output_details()])
    return results


def _pytorch(path: Path, feeds: Feeds) -> list[Outputs]:
    import torch

    module = torch.export.load(path).module()
    with torch.no_grad():
        results = [module(*map(torch.tensor, feed.values())) for feed in feeds]
    return [[each.numpy() for each in (result if isinstance(result, tuple) else [result])] for result in results]


def _keras(path: Path, feeds: Feeds) -> list[Outputs]:
    import keras

    model = keras.saving.load_model(path)
    return [keras.tree.flatten(model.predict_on_batch(*feed.values())) for feed in feeds]
