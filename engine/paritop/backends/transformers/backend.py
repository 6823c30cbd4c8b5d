"""Hugging Face folders on transformers."""

from pathlib import Path

import torch
import transformers

from paritop.backends.transformers.decoder import SteppedModel, decoder_signatures
from paritop.backends.transformers.loading import load_model
from paritop.backends.transformers.modules import WatchedModules, read_modules
from paritop.core.backend import Backend, ModelInspector
from paritop.core.model import ModelInfo
from paritop.core.runtime_options import RuntimeOptions
from paritop.core.tensors import Array, Tensors
from paritop.core.watching import Change, Modules
from paritop.errors import UnavailableError

_USUAL_THREADS = torch.get_num_threads()


class LoadedFolder:
    def __init__(self, path: Path, options: RuntimeOptions) -> None:
        self.notes: list[str] = []
        self._model, self._threads = load_model(path), options.threads
        self.reset()

    def reset(self) -> None:
        torch.set_num_threads(self._threads or _USUAL_THREADS)
        self._stepped = SteppedModel(self._model)

    def run(self, signature: str, inputs: Tensors, output_names: list[str]) -> list[Array]:
        return [self._stepped.run(signature, inputs)]


class TransformersBackend:
    version = str(transformers.__version__)

    def describe(self, path: Path) -> ModelInfo:
        model = load_model(path)
        stepped = decoder_signatures(model)
        return ModelInfo(signatures=stepped, decoder_signatures=stepped, weights=model.num_parameters())

    def modules(self, path: Path, new_file: Path) -> Modules:
        return read_modules(load_model(path), new_file)

    def watched(self, path: Path, options: RuntimeOptions, change: Change) -> WatchedModules:
        return WatchedModules(load_model(path), change)

    def load(self, path: Path, options: RuntimeOptions) -> LoadedFolder:
        return LoadedFolder(path, options)

    def inspect(self, path: Path, signature: str, options: RuntimeOptions) -> ModelInspector:
        raise UnavailableError("its modules cannot be read")


BACKEND: Backend = TransformersBackend()
