"""Real converters. Each is given a model's file and calibration data, and writes its conversion to `folder`."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import onnx

if TYPE_CHECKING:
    import openvino

Feeds = Sequence[dict[str, np.ndarray]]
_ONNX2TF_SECONDS = 120


class UnsuitedError(Exception):
    """The recipe or the fault has nothing to work on in this network."""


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


def _read_by_openvino(source: Path) -> "openvino.Model":
    import openvino

    if source.suffix == ".pt2":
        import torch

        return openvino.convert_model(torch.export.load(source))
    return openvino.convert_model(source)


def _openvino(source: Path, feeds: Feeds, folder: Path, fp16: bool) -> Path:
    import openvino

    openvino.save_model(_read_by_openvino(source), folder / "converted.xml", compress_to_fp16=fp16)
    return folder / "converted.xml"


def _float16(source: Path, feeds: Feeds, folder: Path) -> Path:
    from onnxruntime.transformers.float16 import convert_float_to_float16

    onnx.save(convert_float_to_float16(onnx.load(source), keep_io_types=True), folder / "converted.onnx")
    return folder / "converted.onnx"


def _dynamic(source: Path, feeds: Feeds, folder: Path, per_channel: bool) -> Path:
    from onnxruntime.quantization import QuantType, quantize_dynamic

    quantize_dynamic(source, folder / "converted.onnx", per_channel=per_channel, weight_type=QuantType.QUInt8)
    return folder / "converted.onnx"


def _static(source: Path, feeds: Feeds, folder: Path, **options: object) -> Path:
    from onnxruntime import quantization

    class Calibration(quantization.CalibrationDataReader):
        def __init__(self) -> None:
            self._feeds = iter(feeds)

        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(self._feeds, None)

    quantization.quantize_static(source, folder / "converted.onnx", Calibration(), **options)
    return folder / "converted.onnx"


def _static_unsigned(source: Path, feeds: Feeds, folder: Path, per_channel: bool, operators: bool = False) -> Path:
    """In a model of text only the products are quantized, since no grid holds the numbers of its mask."""
    from onnxruntime.quantization import QuantFormat, QuantType

    takes_ids = any(each.dtype.kind == "i" for each in feeds[0].values())
    return _static(
        source,
        feeds,
        folder,
        quant_format=QuantFormat.QOperator if operators else QuantFormat.QDQ,
        activation_type=QuantType.QUInt8,
        per_channel=per_channel,
        op_types_to_quantize=["Conv", "Gemm", "MatMul"] if takes_ids else None,
    )


def _int4(source: Path, feeds: Feeds, folder: Path) -> Path:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    blocks = MatMulNBitsQuantizer(str(source), block_size=16, is_symmetric=True)
    blocks.process()
    if not any(node.op_type == "MatMulNBits" for node in blocks.model.model.graph.node):
        raise UnsuitedError("it has no MatMul with a kernel")
    blocks.model.save_model_to_file(str(folder / "converted.onnx"))
    return folder / "converted.onnx"


def _nncf(source: Path, feeds: Feeds, folder: Path) -> Path:
    import nncf
    import openvino

    model = nncf.quantize(
        _read_by_openvino(source), nncf.Dataset([[*each.values()] for each in feeds]), subset_size=len(feeds)
    )
    openvino.save_model(model, folder / "converted.xml", compress_to_fp16=False)
    return folder / "converted.xml"


def _nncf_weights(source: Path, feeds: Feeds, folder: Path, bits: int) -> Path:
    import nncf
    import openvino

    options = {"mode": nncf.CompressWeightsMode.INT4_ASYM, "group_size": 16} if bits == 4 else {}
    model = nncf.compress_weights(_read_by_openvino(source), **options)
    if not any(op.get_output_element_type(0).get_type_name() == f"u{bits}" for op in model.get_ops()):
        raise UnsuitedError(f"no kernel was compressed to {bits} bits")
    openvino.save_model(model, folder / "converted.xml", compress_to_fp16=False)
    return folder / "converted.xml"


def _onnx2tf(source: Path, feeds: Feeds, folder: Path, dtype: str) -> Path:
    """onnx2tf pins its dependencies, so it may have an environment of its own: ONNX2TF then names the program."""
    program = Path(os.environ.get("ONNX2TF") or shutil.which("onnx2tf") or "onnx2tf")
    with tempfile.TemporaryDirectory() as scratch:
        given = shutil.copy(source, Path(scratch, "given.onnx"))  # It overwrites what it is given.
        command = [program, "--input_onnx_file_path", given, "--output_folder_path", scratch, "--non_verbose"]
        command += ["--overwrite_input_shape"]
        command += [name + ":" + ",".join(str(size) for size in each.shape) for name, each in feeds[0].items()]
        environment = os.environ | {"PATH": os.pathsep.join([str(program.parent), os.environ["PATH"]])}
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=_ONNX2TF_SECONDS)
        if done.returncode:
            raise RuntimeError(f"onnx2tf: {done.stderr.strip()[-200:]}")
        return Path(shutil.copy(Path(scratch, f"given_{dtype}.tflite"), folder / "converted.tflite"))


def _torch_onnx(source: Path, feeds: Feeds, folder: Path) -> Path:
    import torch

    exported = torch.onnx.export(torch.export.load(source), input_names=list(feeds[0]), verbose=False).model_proto
    exported.graph.ClearField("value_info")  # ONNX Runtime's quantizer infers shapes of its own.
    onnx.save(exported, folder / "converted.onnx")
    return folder / "converted.onnx"


def _keras_onnx(source: Path, feeds: Feeds, folder: Path) -> Path:
    import keras
    import tensorflow as tf
    import tf2onnx

    model = keras.saving.load_model(source)
    signature = [tf.TensorSpec(each.shape, each.dtype, name) for name, each in feeds[0].items()]
    function = tf.function(lambda values: model(values))
    tf2onnx.convert.from_function(function, signature, opset=17, output_path=str(folder / "converted.onnx"))
    return folder / "converted.onnx"


def _keras_tflite(source: Path, feeds: Feeds, folder: Path, scheme: str) -> Path:
    import keras
    import tensorflow as tf

    lite = tf.lite.TFLiteConverter.from_keras_model(keras.saving.load_model(source))
    if scheme != "fp32":
        lite.optimizations = [tf.lite.Optimize.DEFAULT]
    if scheme == "fp16":
        lite.target_spec.supported_types = [tf.float16]
    if scheme in ("int8", "16x8"):
        lite.representative_dataset = lambda: ([*each.values()] for each in feeds)
    if scheme == "16x8":
        wide = tf.lite.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8
        lite.target_spec.supported_ops.add(wide)
    (folder / "converted.tflite").write_bytes(lite.convert())
    return folder / "converted.tflite"


def _chained(first: Converter, second: Converter) -> Converter:
    def convert(source: Path, feeds: Feeds, folder: Path) -> Path:
        with tempfile.TemporaryDirectory() as scratch:
            return second.convert(first.convert(source, feeds, Path(scratch)), feeds, folder)

    return Converter(f"{first.name}-{second.name}", second.precision, convert)


CONVERTERS = (
    Converter("ort-optimised", "fp32", _optimised),
    Converter("openvino", "fp32", partial(_openvino, fp16=False)),
    Converter("openvino-fp16", "fp16", partial(_openvino, fp16=True)),
    Converter("ort-fp16", "fp16", _float16),
    Converter("ort-dynamic", "int8 dynamic", partial(_dynamic, per_channel=False)),
    Converter("ort-dynamic-per-channel", "int8 dynamic", partial(_dynamic, per_channel=True)),
    Converter("ort-static", "int8", partial(_static_unsigned, per_channel=False)),
    Converter("ort-static-per-channel", "int8", partial(_static_unsigned, per_channel=True)),
    Converter("ort-qoperator", "int8", partial(_static_unsigned, per_channel=True, operators=True)),
    Converter("nncf", "int8", _nncf),
    Converter("ort-static-default", "int8", _static),
    Converter("ort-int4", "int4 weights", _int4),
    Converter("nncf-weights-int8", "int8 weights", partial(_nncf_weights, bits=8)),
    Converter("nncf-weights-int4", "int4 weights", partial(_nncf_weights, bits=4)),
    Converter("onnx2tf", "fp32", partial(_onnx2tf, dtype="float32")),
    Converter("onnx2tf-fp16", "fp16", partial(_onnx2tf, dtype="float16")),
)
"""Those that read ONNX."""

_NAMED = {each.name: each for each in CONVERTERS}
_EXPORT = Converter("pt2-onnx", "fp32", _torch_onnx)
BY_SUFFIX = {
    ".onnx": CONVERTERS,
    ".pt2": (
        _EXPORT,
        *(_chained(_EXPORT, _NAMED[name]) for name in ("ort-fp16", "ort-dynamic", "ort-static-per-channel")),
        *(replace(_NAMED[name], name=f"pt2-{name}") for name in ("openvino", "openvino-fp16", "nncf")),
    ),
    ".keras": (
        Converter("keras-onnx", "fp32", _keras_onnx),
        Converter("keras-tflite", "fp32", partial(_keras_tflite, scheme="fp32")),
        Converter("keras-tflite-fp16", "fp16", partial(_keras_tflite, scheme="fp16")),
        Converter("keras-tflite-dynamic", "int8 dynamic", partial(_keras_tflite, scheme="dynamic")),
        Converter("keras-tflite-int8", "int8", partial(_keras_tflite, scheme="int8")),
        Converter("keras-tflite-16x8", "16x8", partial(_keras_tflite, scheme="16x8")),
    ),
}
"""The converters for each format of source."""
