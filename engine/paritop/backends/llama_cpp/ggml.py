"""The functions of ggml that llama-cpp-python does not bind. Its structures stay opaque."""

import ctypes
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from functools import cache
from typing import Any

import gguf
import ml_dtypes
import numpy as np
from llama_cpp import llama_cpp

from paritop.core.tensors import Array
from paritop.core.watching import InnerTensor, kept_of

_LIBRARY = llama_cpp.load_shared_library("ggml-base", llama_cpp._base_path)
_NO_ARITHMETIC = ("NONE", "VIEW", "RESHAPE", "PERMUTE", "TRANSPOSE", "SET_ROWS", "CPY", "ARGSORT", "TOP_K")


@cache
def _function(name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.CFUNCTYPE(result, *arguments)((name, _LIBRARY))


def decode(stored: Array, kind: Any) -> Array:
    """Rows as they lie in a file, in float32. ggml decodes them several times faster than the gguf package."""
    if kind.name == "BF16":
        stored = stored.view(ml_dtypes.bfloat16)
    if stored.dtype != np.uint8:
        return np.asarray(stored, np.float32)
    stored = np.ascontiguousarray(stored)
    values = np.empty(gguf.quant_shape_from_byte_shape(stored.shape, kind), np.float32)
    name = _function("ggml_type_name", c_char_p, c_int)(kind).decode()
    _function(f"dequantize_row_{name}", None, c_void_p, c_void_p, c_int64)(
        stored.ctypes.data, values.ctypes.data, values.size
    )
    return values


def rounded(rows: Array, kind: Any) -> Array:
    """What llama-quantize makes of these rows, if all their columns matter alike."""
    rows = np.ascontiguousarray(rows, np.float32)
    stored = np.empty(gguf.quant_shape_to_byte_shape(rows.shape, kind), np.uint8)
    alike = np.ones(rows.shape[1], np.float32)
    importance = alike.ctypes.data if _function("ggml_quantize_requires_imatrix", c_bool, c_int)(kind) else None
    quantize = _function("ggml_quantize_chunk", c_size_t, c_int, c_void_p, c_void_p, *[c_int64] * 3, c_void_p)
    quantize(kind, rows.ctypes.data, stored.ctypes.data, 0, *rows.shape, importance)
    return decode(stored, kind)


class Watcher:
    """While `found` is a list, `callback` adds to it what each node of a running graph computes."""

    def __init__(self) -> None:
        self.found: list[tuple[InnerTensor, Array]] | None = None
        self.callback = llama_cpp.ggml_backend_sched_eval_callback(self._on_node)

    def _on_node(self, node: int, is_asking: bool, _: object) -> bool:
        if self.found is None:
            return not is_asking

        def ask(name: str, result: Any) -> Any:
            return _function(f"ggml_{name}", result, c_void_p)(node)

        op, size = ask("op_desc", c_char_p).decode(), ask("nelements", c_int64)
        if is_asking:
            holds_floats = ask("element_size", c_size_t) == 4 and ask("is_contiguous", c_bool)
            return bool(size and holds_floats and op not in _NO_ARITHMETIC)
        first = ctypes.cast(ask("get_data", c_void_p), ctypes.POINTER(ctypes.c_float))
        values = np.ctypeslib.as_array(first, (size,)).reshape(ask("nrows", c_int64), -1)
        name = ask("get_name", c_char_p).decode(errors="replace")
        self.found.append((InnerTensor(name, values.shape, op), kept_of(values)))
        return True
