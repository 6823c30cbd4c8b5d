"""ONNX on ONNX Runtime."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from weakref import WeakValueDictionary

import numpy as np

from paritop.backends.onnxruntime import model_info
from paritop.backends.onnxruntime.fixed_noise import write_with_fixed_noise
from paritop.backends.onnxruntime.gpu_precision import require_precision
from paritop.backends.onnxruntime.inspector import OnnxInspector
from paritop.backends.onnxruntime.mapped_file import MappedOnnx
from paritop.backends.onnxruntime.ort_format import is_ort
from paritop.backends.onnxruntime.part_sessions import may_hold_a_generator, single_node_session, spare_weights
from paritop.backends.onnxruntime.reading.model_file import OnnxFile
from paritop.backends.onnxruntime.reading.nodes import make_node
from paritop.backends.onnxruntime.session import (
    LoadedOnnxModel,
    OnnxLoader,
    chosen_providers,
    find_weights_in,
    session_options,
)
from paritop.backends.shared.tensors import require_known
from paritop.core.backend import Backend
from paritop.core.model import ModelInfo
from paritop.core.onnx_schema import schema
from paritop.core.paths import FileStamp, stamp
from paritop.core.runtime_options import RuntimeOptions
from paritop.errors import OtherFormatError

_SPARING_NOTE = (
    "To hold its weights only once, it ran without ONNX Runtime's layout optimisations and weight packing, so its "
    'latency is not your program\'s. A [[target]] with providers = ["cpu"] runs it with them'
)
_inspectors: WeakValueDictionary[tuple[Path, FileStamp | None], OnnxInspector] = WeakValueDictionary()
"""The first inspector of each file, for as long as it is in use."""


@cache
def _saturates() -> bool:
    """Whether this host's int8 kernels saturate, tested with the largest possible products."""
    feeds = {"a": np.full((4, 64), 255, np.uint8), "b": np.full((64, 16), 127, np.int8)}
    session = single_node_session(make_node("MatMulInteger", list(feeds), "y"), {"a": "uint8", "b": "int8"}, "int32")
    return bool((session.run(None, feeds)[0] != 64 * 255 * 127).any())


def _further_outputs(graph: schema.GraphProto, names: Sequence[str]) -> bytes:
    known = [value.name for value in graph.input] + [tensor.name for tensor in graph.initializer]
    require_known(names, dict.fromkeys(known + [name for node in graph.node for name in node.output if name]))
    ends = {value.name for value in graph.output}
    outputs = [schema.ValueInfoProto(name=name) for name in dict.fromkeys(names) if name not in ends]
    addition: bytes = schema.ModelProto(graph=schema.GraphProto(output=outputs)).SerializeToString()
    return addition


def _on_gpu_as_it_is(path: Path, options: RuntimeOptions) -> LoadedOnnxModel:
    """Load an .ort file on the GPU, which must run all of it.

    ONNX Runtime cannot change such a file's layout, nor add the copies between the GPU and the CPU.
    """
    options = replace(options, plugin_options={"preferredLayout": "NCHW"})
    model = LoadedOnnxModel(path, session_options(options), options)
    if (ran := model.acceleration()) and ran.fallen_back:
        raise OtherFormatError(
            f"ONNX Runtime runs an .ort file on a GPU only whole, and the GPU lacks {', '.join(ran.fallen_back)}. "
            "Check the ONNX file there"
        )
    model.notes.append('It ran with preferredLayout = "NCHW", which the GPU needs for an .ort file\'s convolutions')
    return model


class OnnxRuntimeBackend(OnnxLoader):
    def describe(self, path: Path) -> ModelInfo:
        info = model_info.describe(path)
        return replace(info, may_saturate=info.may_saturate and _saturates())

    def load(self, path: Path, options: RuntimeOptions) -> LoadedOnnxModel:
        if options.gpu:
            require_precision(path, options.gpu)
        if options.gpu and is_ort(path) and not options.expose:
            return _on_gpu_as_it_is(path, options)
        # Some providers parse the file by themselves. ONNX Runtime cannot rewrite an .ort file for exact sums.
        if not options.expose and (chosen_providers(options) or (is_ort(path) and not options.exact_sums)):
            return super().load(path, options)
        outline, settings = MappedOnnx(path).outline, session_options(options)
        find_weights_in(settings, path.parent)
        if options.expose:  # Protocol buffers merge messages that follow each other.
            outline += _further_outputs(schema.ModelProto.FromString(outline).graph, options.expose)
        nodes = schema.ModelProto.FromString(outline).graph.node
        if options.sparing:
            spare_weights(settings, nodes)
        model = LoadedOnnxModel(outline, settings, options)
        model.is_reusable = not (chosen_providers(options) or may_hold_a_generator(nodes))
        if options.sparing:
            model.notes.append(_SPARING_NOTE)
        return model

    def fix_noise(self, path: Path, new_path: Path) -> None:
        write_with_fixed_noise(path, new_path)

    def inspect(self, path: Path, signature: str, options: RuntimeOptions) -> OnnxInspector:
        if sibling := _inspectors.get(key := (path, stamp(path))):
            return OnnxInspector(sibling.file, options, sibling)
        inspector = _inspectors[key] = OnnxInspector(OnnxFile.open(path), options)
        return inspector


BACKEND: Backend = OnnxRuntimeBackend()
