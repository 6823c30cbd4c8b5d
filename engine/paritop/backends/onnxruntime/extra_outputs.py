"""Making the inner tensors of an ONNX model outputs, without touching its weights."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from paritop.backends.shared.tensors import require_known
from paritop.core.onnx_schema import schema


@contextmanager
def with_outputs(path: Path, names: Sequence[str]) -> Iterator[Path]:
    """A file to load in place of `path`. It lies in the same folder, so that it finds the same external data."""
    if not names:
        yield path
        return
    addition = _addition(path, names)
    with tempfile.NamedTemporaryFile(dir=path.parent, suffix=".onnx", delete=False) as file:
        copy = Path(file.name)
    try:
        shutil.copyfile(path, copy)
        with copy.open("ab") as writer:
            writer.write(addition)  # Protocol buffers merge messages that follow each other.
        yield copy
    finally:
        copy.unlink(missing_ok=True)


def _addition(path: Path, names: Sequence[str]) -> bytes:
    graph = schema.ModelProto.FromString(path.read_bytes()).graph
    known = [value.name for value in graph.input] + [tensor.name for tensor in graph.initializer]
    require_known(names, dict.fromkeys(known + [name for node in graph.node for name in node.output if name]))
    ends = {value.name for value in graph.output}
    outputs = [schema.ValueInfoProto(name=name) for name in dict.fromkeys(names) if name not in ends]
    addition: bytes = schema.ModelProto(graph=schema.GraphProto(output=outputs)).SerializeToString()
    return addition
