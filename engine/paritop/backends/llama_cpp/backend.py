"""GGUF files on llama.cpp."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import llama_cpp
import numpy as np

from paritop.backends.llama_cpp import constants, model_info
from paritop.backends.llama_cpp.decoder import LlamaDecoder
from paritop.backends.llama_cpp.ggml import Watcher
from paritop.backends.llama_cpp.model_file import GgufFile
from paritop.core.backend import Backend, ModelInspector
from paritop.core.decoder_layout import Role
from paritop.core.gguf_copies import CopyReport, WriteCopy
from paritop.core.model import ModelInfo
from paritop.core.runtime_options import RuntimeOptions, Shortcut
from paritop.core.tensors import Array, Tensors
from paritop.core.watching import Change, InnerTensor
from paritop.core.weight_sample import WeightSample
from paritop.errors import UnavailableError

_CACHE = Shortcut("keeps its attention cache in fp16", "pass --cache-type-k f32 --cache-type-v f32 --flash-attn off")


class LoadedGguf:
    """A loaded GGUF file. A quantized one always runs as for users, since its kernels round far more than the cache."""

    def __init__(self, path: Path, options: RuntimeOptions, watch: object = None) -> None:
        self.notes: list[str] = []
        file = GgufFile(path)
        self._is_quantized = model_info.precision_of(file).quantized
        is_exact = not (options.usual_kernels or self._is_quantized)
        self._decoder = LlamaDecoder(file, is_exact, options.threads, watch)

    def reset(self) -> None:
        self._decoder.reset()

    def shortcuts(self, inputs: Tensors) -> list[Shortcut]:
        return [] if self._is_quantized else [_CACHE]

    def run(self, signature: str, inputs: Tensors, output_names: list[str]) -> list[Array]:
        (tokens,) = inputs[Role.TOKENS]
        if signature == model_info.ENCODER:
            return [tokens.astype(np.float32)[None, :, None]]
        encoded = inputs[Role.ENCODED].ravel() if Role.ENCODED in inputs else None
        logits = self._decoder.step(tokens, min(inputs[Role.KEPT_LOGITS].item(), len(tokens)), encoded)
        return [logits[None] for _ in output_names]


class WatchedGguf(LoadedGguf):
    """A `WatchedModel`. llama.cpp runs the encoder with the decoder's first step."""

    def __init__(self, path: Path, options: RuntimeOptions) -> None:
        self._watcher = Watcher()
        super().__init__(path, options, self._watcher.callback)

    @contextmanager
    def watching(self, inputs: Tensors) -> Iterator[list[tuple[InnerTensor, Array]]]:
        self._watcher.found, self._decoder.is_watched = (found := list[tuple[InnerTensor, Array]]()), True
        try:
            yield found
        finally:
            self._watcher.found, self._decoder.is_watched = None, False


class LlamaCppBackend:
    version = str(llama_cpp.__version__)

    def describe(self, path: Path) -> ModelInfo:
        return model_info.describe(GgufFile(path))

    def load(self, path: Path, options: RuntimeOptions) -> LoadedGguf:
        return LoadedGguf(path, options)

    def sample_weights(self, path: Path) -> WeightSample:
        return model_info.sample_weights(GgufFile(path))

    def watched(self, path: Path, options: RuntimeOptions, change: Change) -> WatchedGguf:
        return WatchedGguf(path, options)

    def write_copy(self, path: Path, question: WriteCopy) -> CopyReport:
        return constants.write_copy(path, question)

    def inspect(self, path: Path, signature: str, options: RuntimeOptions) -> ModelInspector:
        raise UnavailableError("a GGUF file has no graph")


BACKEND: Backend = LlamaCppBackend()
