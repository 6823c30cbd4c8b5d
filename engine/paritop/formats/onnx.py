"""ONNX files. A model names its own external data, which its backend reports as companions."""

import re
from collections.abc import Sequence

from paritop.formats.description import Format, KeptOperator, python_list
from paritop.formats.runtimes.onnxruntime import ONNXRUNTIME
from paritop.formats.runtimes.openvino import OPENVINO


def _keep_in_float(kept: Sequence[KeptOperator], source_format: str) -> dict[str, str]:
    """ONNX Runtime's quantizer adds to the names of the nodes that it replaces."""
    own = (re.sub(r"(_MatMul)?_quant$|_Q4$", "", each.converted) for each in kept)
    names = python_list((each.source for each in kept) if source_format == "onnx" else own)
    return {
        "ONNX Runtime's quantizer": f"nodes_to_exclude={names}",
        "NNCF": f"ignored_scope=nncf.IgnoredScope(names={names})",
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
    explorer_finds_operators=True,
)
