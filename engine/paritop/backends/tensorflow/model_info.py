"""The interface and the precision of a TensorFlow graph."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from paritop.backends.shared.interface.precision import precision_of
from paritop.backends.shared.interface.signature import signature_of
from paritop.backends.tensorflow.graph import SignatureGraph
from paritop.backends.tensorflow.session import GraphEntryPoint
from paritop.backends.tensorflow.startup import tf
from paritop.core.model import ModelInfo
from paritop.core.tensors import TensorSpec


def spec(name: str, dtype: Any, shape: Any, alias: str = "") -> TensorSpec:
    return TensorSpec(
        name=name,
        alias=alias,
        dtype="float32" if dtype == tf.bfloat16 else np.dtype(dtype.as_numpy_dtype).name.replace("object", "string"),
        shape=None if shape.rank is None else tuple(shape.as_list()),
    )


def describe(imported: Any, entries: Mapping[str, GraphEntryPoint], stateful: bool) -> ModelInfo:
    signatures, precisions = [], []
    for name, entry in entries.items():
        graph = SignatureGraph(imported, entry).graph
        inputs, outputs = ([one for _, one in side] for side in (entry.inputs, entry.outputs))
        signatures.append(signature_of(graph, name, inputs, outputs))
        precisions.append(precision_of(graph, [one.name for one in outputs]))
    precision = max(precisions, key=lambda each: each.coarseness)
    return ModelInfo(signatures=tuple(signatures), precision=precision, stateful=stateful)
