"""ONNX Runtime's own format, which its builds for phones load. It holds an ONNX graph that is already optimised."""

from paritop.formats.description import Format
from paritop.formats.runtimes.onnxruntime import ONNXRUNTIME

FORMAT = Format(
    name="ort",
    title="ORT",
    runs_on=(ONNXRUNTIME,),
    conversion_order=90,
    only_converted_to=True,
    usually_made_from="onnx",
    suffixes=(".ort",),
    identifier=(4, b"ORTM"),
)
