"""Writing a GGUF file's settings with its tensors in float32. Other types make llama.cpp round the activations."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import gguf
import numpy as np

from paritop.backends.llama_cpp.model_file import GgufFile
from paritop.backends.llama_cpp.rounding import GgufRows
from paritop.core.tensors import Array

Write = Callable[[GgufRows, int, Array], None]
"""Takes a tensor, the number of a row, and the rows from that one on."""


@contextmanager
def writing_copy(file: GgufFile, path: Path) -> Iterator[Write]:
    """Create the float copy, and yield the function that writes its rows. At first it has only the integer tensors.

    It has no vocabulary, which takes longer to load than weights.
    """
    writer, offsets, end = gguf.GGUFWriter(path, file.architecture), {}, 0
    size_key = f"{file.architecture}.vocab_size"
    for key, field in file.fields.items():
        if not key.startswith(("general.", "tokenizer.", "split.", "quantize.")) and key != size_key:
            writer.add_key_value(key, field.contents(), *field.types[:2])
    writer.add_tokenizer_model("none")
    writer.add_uint32(size_key, file.vocabulary)
    for name, tensor in file.tensors.items():
        kind = tensor.data.dtype if tensor.data.dtype.kind == "i" else np.dtype(np.float32)
        writer.add_tensor_info(name, tensor.shape.tolist()[::-1], kind, kind.itemsize * tensor.n_elements)
        offsets[name], end = end, end + writer.ggml_pad(kind.itemsize * tensor.n_elements, writer.data_alignment)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    start = writer.ggml_pad(path.stat().st_size, writer.data_alignment)
    with path.open("r+b") as copy:

        def write(stored: GgufRows, row: int, values: Array) -> None:
            copy.seek(start + offsets[stored.name] + row * stored.width * values.itemsize)
            copy.write(np.ascontiguousarray(values).data)

        copy.truncate(start + end)
        for tensor in (each for each in file.tensors.values() if each.data.dtype.kind == "i"):
            write(GgufRows(tensor), 0, tensor.data)
        yield write


def float_tensors(file: GgufFile) -> list[GgufRows]:
    return [GgufRows(each) for each in file.tensors.values() if each.data.dtype.kind != "i"]


def write_decoded(write: Write, stored: GgufRows, first: int = 0, noise: float = 0.0) -> None:
    """Write a tensor's decoded rows from `first` on, each with random noise of `noise` times its size."""
    random = np.random.default_rng(0)
    for chunk in stored.chunks(first, stored.count):
        rows = stored.rows(chunk)
        if noise:
            size = np.sqrt(np.square(rows).mean(1, keepdims=True))
            rows = rows + np.float32(noise) * size * random.standard_normal(rows.shape, np.float32)
        write(stored, chunk.start, rows)
