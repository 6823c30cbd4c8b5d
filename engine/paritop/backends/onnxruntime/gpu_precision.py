"""Which of the two GPU targets a file belongs on. WebGPU has no setting for precision, and uses the file's types."""

from functools import cache
from pathlib import Path

import numpy as np

from paritop.backends.onnxruntime.graph import read_graph
from paritop.backends.onnxruntime.ort_format import is_ort
from paritop.backends.onnxruntime.part_sessions import single_node_session
from paritop.backends.onnxruntime.plugins import adapter_of, plugin_device
from paritop.backends.onnxruntime.reading.model_file import OnnxFile
from paritop.backends.onnxruntime.reading.nodes import make_node
from paritop.backends.onnxruntime.rounding.quantization import Quantization
from paritop.backends.shared.vulkan import no_fp16
from paritop.core.graph import NumberType, OpFamily
from paritop.core.runtime_options import RuntimeOptions
from paritop.errors import OtherFormatError

_OWN_TYPES = "ONNX Runtime's GPU kernels compute in the file's own types"
_ON_GPU = RuntimeOptions(gpu="fp16", threads=1)


def require_precision(path: Path, gpu: str) -> None:
    """Raise UnavailableError unless the GPU would really compute in this precision."""
    ops = read_graph(Quantization(OnnxFile.open(path))).ops
    in_fp16 = any(op.arithmetic is NumberType.FP16 and op.family not in (OpFamily.CAST, OpFamily.MOVE) for op in ops)
    if in_fp16 and gpu != "fp16":
        raise OtherFormatError(f"{_OWN_TYPES}, and it has fp16 operators. Check it with `--accelerator gpu-fp16`")
    if gpu == "fp16" and not in_fp16:
        step = (
            "Converting to .ort can widen them to fp32, so check the ONNX file"
            if is_ort(path)
            else "Convert it to fp16 to check that"
        )
        raise OtherFormatError(f"{_OWN_TYPES}, and it has no fp16 operator. {step}")
    if in_fp16 and not _has_fp16(device := plugin_device(_ON_GPU)):
        raise no_fp16("ONNX Runtime", adapter_of(device)[0])


@cache
def _has_fp16(device: object) -> bool:
    """Whether the GPU can run fp16. One that cannot still accepts fp16 operators, and fails when they first run."""
    session = single_node_session(make_node("Add", ["x", "x"], "y"), {"x": "float16"}, "float16", _ON_GPU)
    try:
        session.run(None, {"x": np.ones(4, np.float16)})
    except Exception:
        return False
    return True
