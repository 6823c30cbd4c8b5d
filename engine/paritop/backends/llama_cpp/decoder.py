"""A model in llama.cpp, with a cache that grows as it is needed."""

import ctypes
import os
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

import llama_cpp
import numpy as np

from paritop.backends.llama_cpp.model_file import GgufFile
from paritop.core.system import cpu_count
from paritop.core.tensors import Array

_PAGE = 256
"""llama.cpp rounds a context up to a multiple of it."""
_BATCH = 512
"""llama.cpp's default batch size. What quantized kernels compute depends on it."""
_LOG_ERROR = 4
_errors = deque[str](maxlen=8)


@llama_cpp.llama_log_callback  # type: ignore[untyped-decorator]
def _log(level: int, text: bytes, _: object) -> None:
    if level == _LOG_ERROR:
        _errors.append(text.decode(errors="replace").strip())


llama_cpp.llama_log_set(_log, None)
llama_cpp.llama_backend_init()


def _failure(what: str) -> ValueError:
    """An error with the cause from llama.cpp's first logged error, where it follows the name of a C function."""
    cause = _errors[0].partition(": ")[2] if _errors else what
    _errors.clear()
    return ValueError(cause)


class _Handle:
    """A pointer that is freed with this object, before what it depends on."""

    def __init__(self, pointer: Any, free: Callable[[Any], None], what: str, parent: object = None) -> None:
        if not pointer:
            raise _failure(f"llama.cpp cannot make {what}")
        self.pointer, self._parent = pointer, parent
        weakref.finalize(self, free, pointer)


class LlamaDecoder:
    """A llama.cpp model and its context. With `exact` it has a float32 cache and no flash attention.

    `watch` is llama.cpp's `cb_eval`.
    """

    def __init__(self, file: GgufFile, exact: bool, threads: int | None = None, watch: Any = None) -> None:
        self._switch, self._vocabulary = file.switching_length, file.vocabulary
        chosen, overrides = llama_cpp.llama_model_default_params(), (llama_cpp.llama_model_kv_override * 2)()
        chosen.n_gpu_layers = 0
        if self._switch:
            overrides[0].key = f"{file.architecture}.rope.scaling.original_context_length".encode()
            overrides[0].tag, overrides[0].value.val_i64 = llama_cpp.LLAMA_KV_OVERRIDE_TYPE_INT, _pages(self._switch)
            chosen.kv_overrides = overrides
        _errors.clear()
        loaded = llama_cpp.llama_model_load_from_file(os.fsencode(file.path), chosen)
        self._model = _Handle(loaded, llama_cpp.llama_model_free, "a model of it")
        self._settings = settings = llama_cpp.llama_context_default_params()
        settings.n_threads = settings.n_threads_batch = threads or min(cpu_count(), 8)
        settings.op_offload = settings.offload_kqv = False
        if exact:
            settings.type_k = settings.type_v = llama_cpp.GGML_TYPE_F32
            settings.flash_attn_type = llama_cpp.LLAMA_FLASH_ATTN_TYPE_DISABLED
        if watch:
            settings.cb_eval = watch
        self._context: _Handle | None = None
        self.is_watched = False
        """If set, the last block takes all of a step's tokens, as a source's does, and not only the scored ones."""
        self.reset()

    def reset(self) -> None:
        self._seen = 0
        if self._context and (memory := llama_cpp.llama_get_memory(self._context.pointer)):
            llama_cpp.llama_memory_clear(memory, False)

    def step(self, tokens: Array, kept: int, encoder_tokens: Array | None = None) -> Array:
        """Feed these tokens, and return the logits of the last `kept`."""
        is_new = self._make_room(self._seen + len(tokens), 0 if encoder_tokens is None else len(encoder_tokens))
        if encoder_tokens is not None and (is_new or not self._seen):
            self._feed(llama_cpp.llama_encode, encoder_tokens, 0, len(encoder_tokens))
        logits, first = np.empty((kept, self._vocabulary), np.float32), len(tokens) - kept
        for start in range(0, len(tokens), _BATCH):
            batch = tokens[start : start + _BATCH]
            rows = logits[max(start - first, 0) : max(start + len(batch) - first, 0)]
            scored = len(batch) if self.is_watched and len(rows) else len(rows)
            context = self._feed(llama_cpp.llama_decode, batch, self._seen, scored)
            self._seen += len(batch)
            if len(rows):
                rows[:] = np.ctypeslib.as_array(llama_cpp.llama_get_logits(context), (scored, rows.shape[1]))[
                    -len(rows) :
                ]
        return logits

    def _feed(self, run: Callable[[Any, Any], int], tokens: Array, position: int, scored: int) -> Any:
        assert self._context
        count = len(tokens)
        batch = llama_cpp.llama_batch_get_one(np.ctypeslib.as_ctypes(ids := tokens.astype(np.int32)), count)
        batch.pos = np.ctypeslib.as_ctypes(np.arange(position, position + count, dtype=ids.dtype))
        batch.logits = np.ctypeslib.as_ctypes((np.arange(count) >= count - scored).astype(np.int8))
        if status := run(self._context.pointer, batch):
            raise _failure(f"llama.cpp ended a step with status {status}")
        return self._context.pointer

    def _make_room(self, length: int, encoded: int) -> bool:
        """Make sure that the context holds this many tokens, and return whether it is a new one.

        llama.cpp chooses LongRoPE's factors by the size of the context, and transformers by the tokens so far. So the
        size stays on the same side of that length as the tokens.
        """
        settings, least, most = self._settings, length, 1 << 31
        if self._switch and length > self._switch:
            least = max(length, _pages(self._switch) + 1)
        elif self._switch:
            most = _pages(self._switch)
        if self._context and least <= settings.n_ctx <= most and encoded <= settings.n_ubatch:
            return False
        cache = self._cache() if self._seen else None
        self._context = None
        settings.n_batch = settings.n_ubatch = max(_BATCH, encoded)
        settings.n_ctx = min(_pages(max(least + least // 4, settings.n_ubatch)), most)
        made = llama_cpp.llama_init_from_model(self._model.pointer, settings)
        self._context = _Handle(made, llama_cpp.llama_free, f"a context of {settings.n_ctx} tokens", self._model)
        if cache and not llama_cpp.llama_state_seq_set_data(made, cache, len(cache), 0):
            raise _failure("llama.cpp cannot move its cache to a larger context")
        return True

    def _cache(self) -> Any:
        assert self._context
        cache = (ctypes.c_uint8 * llama_cpp.llama_state_seq_get_size(self._context.pointer, 0))()
        llama_cpp.llama_state_seq_get_data(self._context.pointer, cache, len(cache), 0)
        return cache


def _pages(tokens: int) -> int:
    return -(-tokens // _PAGE) * _PAGE
