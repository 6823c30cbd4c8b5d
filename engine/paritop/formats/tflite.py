"""TFLite files. Those with Flex operators need TensorFlow."""

from paritop.formats.description import Format
from paritop.formats.runtimes.litert import LITERT
from paritop.formats.runtimes.tensorflow import TENSORFLOW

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
    converters={("onnx", "tflite"): "onnx2tf -i {source} -o saved_model"},
)
