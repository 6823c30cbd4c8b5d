"""TFLite files. Those with Flex operators need TensorFlow."""

from paritop.core.mixing import Activations
from paritop.formats.description import Format, KeptOperators, python_list
from paritop.formats.runtimes.litert import LITERT
from paritop.formats.runtimes.tensorflow import TENSORFLOW


def _keep_in_float(kept: KeptOperators, source_format: str) -> dict[str, str]:
    """It knows an operator by the tensor that it writes."""
    names = python_list(kept.converted_tensors)
    return {"TFLite's QuantizationDebugger": f"tf.lite.experimental.QuantizationDebugOptions(denylisted_nodes={names})"}


FORMAT = Format(
    name="tflite",
    title="TFLite",
    runs_on=(LITERT, TENSORFLOW),
    conversion_order=50,
    only_converted_to=True,
    channels_last=True,
    suffixes=(".tflite",),
    identifier=(4, b"TFL3"),
    inspectable_on_devices=True,
    mixed_activations=(Activations.INT16, Activations.FLOAT),
    keep_in_float=_keep_in_float,
    converters={("onnx", "tflite"): "onnx2tf -i {source} -o saved_model"},
)
