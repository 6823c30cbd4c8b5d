"""ONNX files. A model names its own external data, which its backend reports as companions."""

import re

from paritop.core.activations import Activations
from paritop.formats.description import Format, KeptOperators, python_list
from paritop.formats.runtimes.onnxruntime import ONNXRUNTIME
from paritop.formats.runtimes.openvino import OPENVINO

_NAME_THEM = (
    "# A node with no name cannot be excluded. Name those in the source first:\n"
    "# for node in model.graph.node: node.name = node.name or node.output[0]\n"
)


def _keep_in_float(kept: KeptOperators, source_format: str) -> dict[str, str]:
    """The settings that keep these operators in float, without the suffixes that ONNX Runtime's quantizer adds."""
    own = (re.sub(r"(_MatMul)?_quant$|_Q4$", "", name) for name in kept.converted)
    names = python_list(kept.source if source_format == "onnx" else own)
    first = _NAME_THEM * kept.may_be_unnamed
    return {
        "ONNX Runtime's quantizer": f"{first}nodes_to_exclude={names}",
        "NNCF": f"{first}ignored_scope=nncf.IgnoredScope(names={names})",
    }


FORMAT = Format(
    name="onnx",
    title="ONNX",
    runs_on=(ONNXRUNTIME, OPENVINO),
    conversion_order=10,
    suffixes=(".onnx",),
    lookalikes=r".*\.pnnx(sim)?\.onnx",
    inspectable_on_devices=True,
    extractable=True,
    keep_in_float=_keep_in_float,
    mixed_activations=(Activations.INT16, Activations.FLOAT),
    mixed_data_endings=(".data",),
    explorer_finds_operators=True,
)
