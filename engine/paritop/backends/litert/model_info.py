"""Reading a TFLite file's interface and precision."""

import json
import math
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import flatbuffers  # type: ignore[import-untyped]
import numpy as np

from paritop.backends.litert.graph import graph_of, grid_of
from paritop.backends.litert.model_file import TfliteEndpoint, TfliteFile, reading, tables
from paritop.backends.litert.signature import read_signature
from paritop.backends.litert.subgraph import TfliteSubgraph, TfliteTensor
from paritop.backends.shared import fingerprints
from paritop.backends.shared.interface.precision import precision_of
from paritop.backends.shared.interface.signature import signature_of
from paritop.core.graph import Graph
from paritop.core.model import ModelInfo, usage_metadata
from paritop.core.tensors import Array, TensorSpec

_OPTIONS_SLOT, _OPTIMISATIONS_SLOT = 6, 4


def describe(path: Path) -> ModelInfo:
    file, signatures, precisions, tensors = TfliteFile(path), [], [], []
    with reading():
        for name, entry in file.entries.items():
            graph = graph_of(read := read_signature(file, name))
            inputs, outputs = (
                [_spec(port, read.top.tensors[port.index]) for port in side] for side in (entry.inputs, entry.outputs)
            )
            signatures.append(signature_of(_as_calibrated(graph, read.top), name, inputs, outputs))
            precisions.append(precision_of(graph, [spec.name for spec in outputs]))
            tensors += [tensor for subgraph in read.top.family for tensor in subgraph.tensors]
        return ModelInfo(
            signatures=tuple(signatures),
            precision=max(precisions, key=lambda precision: precision.coarseness),
            made_from=_made_from(file.model.Description() or b"", tensors),
            quantized_afterwards=_quantized_afterwards(file) if any(each.coding for each in tensors) else None,
            metadata=_usage(path),
            stateful="VAR_HANDLE" in file.ops or any(tensor.table.isVariable for tensor in tensors),
            runtime="tensorflow" if file.flex_ops else "",
            fingerprints=fingerprints.fingerprints(_float_kernels(tensors)),
        )


def _as_calibrated(graph: Graph, top: TfliteSubgraph) -> Graph:
    """The graph with each 16-bit quantizer's grid cut to its calibrated range. Pixels, say, are never negative."""
    grids = dict(graph.grids)
    for tensor in (each.outputs[0] for each in top.operators if each.type == "QUANTIZE"):
        if tensor.dtype == "int16" and tensor.coding and tensor.coding.calibrated and (grid := grids.get(tensor.name)):
            low, high = np.clip(np.rint(tensor.coding.codes(np.array(tensor.coding.calibrated))), grid.low, grid.high)
            grids[tensor.name] = replace(grid, low=int(low), high=int(high)) if low < high else grid
    return replace(graph, grids=grids)


def _spec(port: TfliteEndpoint, tensor: TfliteTensor) -> TensorSpec:
    declared, grid = tensor.table.shapeSignature, grid_of(tensor)
    dims = tensor.shape if declared is None or not len(declared) else declared
    return TensorSpec(
        name=port.name,
        alias=port.alias,
        dtype=tensor.dtype,
        shape=tuple(int(dim) if dim >= 0 else None for dim in dims),
        grid=grid,
        quantized=grid is not None,
    )


def _float_kernels(tensors: Sequence[TfliteTensor]) -> Iterator[Array]:
    for tensor in tensors:
        if (
            tensor.dtype in ("float32", "float16")
            and tensor.stored is not None
            and fingerprints.is_wanted(tensor.shape)
        ):
            values = tensor.stored.view(tensor.dtype)
            yield from [values.reshape(tensor.shape)] if values.size == math.prod(tensor.shape) else ()


def _usage(path: Path) -> tuple[tuple[str, str], ...]:
    """The metadata that Ultralytics appends to the file as a zip archive."""
    try:
        with zipfile.ZipFile(path) as archive, archive.open("metadata.json") as file:
            recorded = json.loads(file.read(1 << 20))
        return usage_metadata({key: json.dumps(value) for key, value in recorded.items()})
    except (zipfile.BadZipFile, KeyError, ValueError, AttributeError, OSError):
        return ()


def _quantized_afterwards(file: TfliteFile) -> bool | None:
    """`ModelInfo.quantized_afterwards`: whether TensorFlow's converter recorded that it applied no optimisation."""
    for entry in (each for each in tables(file.model, "Metadata") if each.Name() == b"CONVERSION_METADATA"):
        data = file.buffer(entry.Buffer()).tobytes()
        root = flatbuffers.Table(data, int.from_bytes(data[:4], "little"))
        if len(data) > 4 and (slot := root.Offset(_OPTIONS_SLOT)):
            options = flatbuffers.Table(data, root.Indirect(root.Pos + slot))
            return not ((slot := options.Offset(_OPTIMISATIONS_SLOT)) and options.VectorLen(slot))
    return None


def _made_from(description: bytes, tensors: Sequence[TfliteTensor]) -> tuple[str, ...]:
    if b"onnx2tf" in description:
        return ("onnx",)
    # Google's converter for PyTorch names each tensor after the classes of its modules.
    return ("pt2",) if any("torch.nn.modules." in each.name for each in tensors) else ()
