"""Small seeded models, ONNX Runtime's own quantizers, and checking one pair of them."""

import numpy as np
import onnx
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.tools.convert_onnx_models_to_ort import OptimizationStyle, convert_onnx_models_to_ort
from onnxruntime.transformers.float16 import convert_float_to_float16

from configured import HOST_ONLY, PAIR, only

ROWS = "(float[8,64] x) => (float[8,64] y)"
TWO_LAYERS = ROWS + " { [first] a = MatMul(x, u) [bend] t = Tanh(a) [second] y = MatMul(t, v) }"


def normal(*shape, spread=1.0, seed=0):
    return np.random.default_rng([seed, *shape]).normal(0, spread, shape).astype(np.float32)


KERNELS = {"u": normal(64, 64, spread=0.125), "v": normal(64, 64, spread=0.125, seed=1)}
CALIBRATION = np.random.default_rng(1).uniform(-1, 1, (32, 8, 64)).astype(np.float32)


def model(graph, **constants):
    """From ONNX's text syntax, with those of these arrays that it reads."""
    made = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]> g {graph}')
    words = graph.replace("(", " ").replace(")", " ").replace(",", " ").split()
    for name, value in constants.items():
        if name in words:
            array = np.asarray(value, np.float32 if isinstance(value, float) else None)
            made.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return made


class Samples(quantization.CalibrationDataReader):
    def __init__(self, arrays):
        self._arrays = iter(arrays)

    def get_next(self):
        return None if (array := next(self._arrays, None)) is None else {"x": array}


def fp32(original, path):
    onnx.save(original, path)


def fp16(original, path):
    onnx.save(convert_float_to_float16(original, keep_io_types=True), path)


def dynamic(original, path, **options):
    quantization.quantize_dynamic(original, path, weight_type=quantization.QuantType.QUInt8, **options)


def int8(original, path, samples=CALIBRATION, **options):
    onnx.save(original, path)
    quantization.quantize_static(path, path, Samples(samples), **options)


def int4(original, path):
    quantizer = MatMulNBitsQuantizer(original, block_size=16, is_symmetric=False)
    quantizer.process()
    onnx.save(quantizer.model.model, path)


def to_ort(path, *styles):
    """Writes the .ort files beside it."""
    convert_onnx_models_to_ort(path, optimization_styles=[OptimizationStyle[each] for each in styles])


def save_pair(folder, source, changed=None, convert=fp32, **options):
    """The source, and what a converter makes of `changed`, or else of the source."""
    onnx.save(source, folder / "net.onnx")
    copy = onnx.load_from_string((changed or source).SerializeToString())
    convert(copy, folder / "out.onnx", **options)


def checked(folder, source, changed=None, convert=fp32, **options):
    save_pair(folder, source, changed, convert, **options)
    return only(folder, PAIR, HOST_ONLY)


def assert_cleared(result):
    seen = result.verdict, result.outputs_only, result.first_divergence, result.findings
    assert seen == ("pass", False, None, ()), result.message


def blamed(result):
    """The source's node."""
    assert result.verdict == "fail" and result.first_divergence, result.message
    return result.first_divergence.node


def causes(result):
    return " ".join(finding.message for finding in result.findings)
