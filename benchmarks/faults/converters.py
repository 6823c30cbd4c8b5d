"""Real converters. Each is given an ONNX file and calibration data, and writes its conversion to `folder`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import onnx

Feeds = Sequence[dict[str, np.ndarray]]


@dataclass(frozen=True)
class Converter:
    name: str
    precision: str
    convert: Callable[[Path, Feeds, Path], Path]


def _optimised(source: Path, feeds: Feeds, folder: Path) -> Path:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(folder / "converted.onnx")
    onnxruntime.InferenceSession(source, options)
    return folder / "converted.onnx"


def _openvino(source: Path, feeds: Feeds, folder: Path, fp16: bool) -> Path:
    import openvino

    openvino.save_model(openvino.convert_model(source), folder / "converted.xml", compress_to_fp16=fp16)
    return folder / "converted.xml"


def _float16(source: Path, feeds: Feeds, folder: Path) -> Path:
    from onnxruntime.transformers.float16 import convert_float_to_float16

    onnx.save(convert_float_to_float16(onnx.load(source), keep_io_types=True), folder / "converted.onnx")
    return folder / "converted.onnx"


def _dynamic(source: Path, feeds: Feeds, folder: Path, per_channel: bool) -> Path:
    from onnxruntime.quantization import QuantType, quantize_dynamic

    quantize_dynamic(source, folder / "converted.onnx", per_channel=per_channel, weight_type=QuantType.QUInt8)
    return folder / "converted.onnx"


def _static(source: Path, feeds: Feeds, folder: Path, per_channel: bool, operators: bool = False) -> Path:
    from onnxruntime import quantization

    class Calibration(quantization.CalibrationDataReader):
        def __init__(self) -> None:
            self._feeds = iter(feeds)

        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(self._feeds, None)

    quantization.quantize_static(
        source,
        folder / "converted.onnx",
        Calibration(),
        quant_format=quantization.QuantFormat.QOperator if operators else quantization.QuantFormat.QDQ,
        activation_type=quantization.QuantType.QUInt8,
        per_channel=per_channel,
        op_types_to_quantize=None if feeds[0].keys() == {"image"} else ["Conv", "Gemm", "MatMul"],
    )
    return folder / "converted.onnx"


def _nncf(source: Path, feeds: Feeds, folder: Path) -> Path:
    import nncf
    import openvino

    model = nncf.quantize(openvino.convert_model(source), nncf.Dataset(feeds), subset_size=len(feeds))
    openvino.save_model(model, folder / "converted.xml", compress_to_fp16=False)
    return folder / "converted.xml"


CONVERTERS = (
    Converter("ort-optimised", "fp32", _optimised),
    Converter("openvino", "fp32", partial(_openvino, fp16=False)),
    Converter("openvino-fp16", "fp16", partial(_openvino, fp16=True)),
    Converter("ort-fp16", "fp16", _float16),
    Converter("ort-dynamic", "int8 dynamic", partial(_dynamic, per_channel=False)),
    Converter("ort-dynamic-per-channel", "int8 dynamic", partial(_dynamic, per_channel=True)),
    Converter("ort-static", "int8", partial(_static, per_channel=False)),
    Converter("ort-static-per-channel", "int8", partial(_static, per_channel=True)),
    Converter("ort-qoperator", "int8", partial(_static, per_channel=True, operators=True)),
    Converter("nncf", "int8", _nncf),
)
