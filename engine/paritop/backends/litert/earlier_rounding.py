"""What a mixed-precision file records of the rounding that its biases had in the conversion that it was made from.

No TFLite operator decodes a 32-bit bias, so it is stored again: in float, or with another scale. Without this record,
which runtimes pass over, its earlier rounding would look like a difference from the source.
"""

from collections.abc import Sequence

import msgspec
import numpy as np

from paritop.backends.litert.model_file import TfliteFile, tables
from paritop.backends.litert.subgraph import TfliteSubgraph
from paritop.core.tensors import Array

METADATA_NAME = b"paritop_bias_rounding"
_Record = list[dict[str, bytes]]
"""For each subgraph and name, the largest error of each channel, or of all of them, in float32."""


def record_of(subgraphs: Sequence[TfliteSubgraph]) -> Array | None:
    record: _Record = [
        {
            tensor.name: tensor.earlier_error.astype("<f4").tobytes()
            for operator in subgraph.operators
            for tensor in operator.operands
            if tensor.earlier_error is not None
        }
        for subgraph in subgraphs
    ]
    return np.frombuffer(msgspec.msgpack.encode(record), np.uint8) if any(record) else None


def apply_record(file: TfliteFile, subgraphs: Sequence[TfliteSubgraph]) -> None:
    """Give their constants the errors that the file records."""
    for entry in (each for each in tables(file.model, "Metadata") if each.Name() == METADATA_NAME):
        record = msgspec.msgpack.decode(file.buffer(entry.Buffer()).data, type=_Record)
        for errors, tensors in ((record[each.index], each.tensors) for each in subgraphs if each.index < len(record)):
            for tensor in (each for each in tensors if each.name in errors and each.stored is not None):
                error = np.frombuffer(errors[tensor.name], "<f4").squeeze()
                tensor.earlier_error = error if error.shape in ((), tensor.shape) else None
