"""TFLite files. Those with Flex operators need TensorFlow."""

from paritop.core.activations import Activations
from paritop.formats.description import Format, KeptOperators, python_list
from paritop.formats.runtimes.litert import LITERT
from paritop.formats.runtimes.tensorflow import TENSORFLOW

_OF_TENSORFLOW = ("frozen_graph", "keras", "saved_model")
"""The formats whose models TFLite's own converter quantizes. ai-edge-quantizer starts from any TFLite file."""


def _keep_in_float(kept: KeptOperators, source_format: str) -> dict[str, str]:
    """The settings that keep these operators in float. Both quantizers know an operator by the tensor that it writes.

    ai-edge-quantizer searches a text that has each of an operator's outputs, followed by a semicolon.
    """
    names = python_list(kept.converted_tensors)
    debugger = {
        "TFLite's QuantizationDebugger": f"tf.lite.experimental.QuantizationDebugOptions(denylisted_nodes={names})"
    }
    quantizer = {
        "ai-edge-quantizer": "import re\n\n"
        "# After load_quantization_recipe, and before calibrate.\n"
        f"for name in {names}:\n"
        "    quantizer.update_quantization_recipe(\n"
        '        regex=f"^{re.escape(name)};", operation_name="*", algorithm_key="no_quantize"\n'
        "    )"
    }
    afterwards = source_format not in _OF_TENSORFLOW if kept.quantized_afterwards is None else kept.quantized_afterwards
    return quantizer | debugger if afterwards else debugger | quantizer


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
