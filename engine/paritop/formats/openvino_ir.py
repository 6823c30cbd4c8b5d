"""OpenVINO IR: a graph in XML, with its weights in a .bin file. Data sets hold annotations in XML too."""

from paritop.formats.description import Format
from paritop.formats.runtimes.openvino import OPENVINO

FORMAT = Format(
    name="openvino",
    title="OpenVINO IR",
    runs_on=(OPENVINO,),
    conversion_order=60,
    only_converted_to=True,
    suffixes=(".xml",),
    companion_suffixes=(".bin",),
    content_marker=b"<net ",
    converters={("onnx", "openvino"): "ovc {source} --output_model {converted}"},
)
