"""OpenVINO IR: a graph in XML, with its weights in a .bin file. Data sets hold annotations in XML too."""

from paritop.core.activations import Activations
from paritop.formats.description import Format, KeptOperators, python_list
from paritop.formats.runtimes.openvino import OPENVINO


def _keep_in_float(kept: KeptOperators, source_format: str) -> dict[str, str]:
    return {"NNCF": f"ignored_scope=nncf.IgnoredScope(names={python_list(kept.converted)})"}


FORMAT = Format(
    name="openvino",
    title="OpenVINO IR",
    runs_on=(OPENVINO,),
    conversion_order=60,
    only_converted_to=True,
    suffixes=(".xml",),
    companion_suffixes=(".bin",),
    lookalikes=r"openvino_(de)?tokenizer\.xml",
    content_marker=b"<net ",
    keep_in_float=_keep_in_float,
    mixed_activations=(Activations.FLOAT,),
    metadata_files=("metadata.yaml",),
    folder_ending="_openvino_model",
    converters={("onnx", "openvino"): "ovc {source} --output_model {converted}"},
)
