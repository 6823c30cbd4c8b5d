"""ONNX files. A model names its own external data, which its backend reports as companions."""

from paritop.formats.description import Format
from paritop.formats.runtimes.onnxruntime import ONNXRUNTIME
from paritop.formats.runtimes.openvino import OPENVINO

FORMAT = Format(
    name="onnx",
    title="ONNX",
    runs_on=(ONNXRUNTIME, OPENVINO),
    conversion_order=10,
    suffixes=(".onnx",),
    lookalikes=r".*\.pnnx(sim)?\.onnx",
    inspectable_on_devices=True,
    extractable=True,
    explorer_finds_operators=True,
)
