"""Hugging Face folders on transformers."""

from pathlib import Path

import torch
import transformers

from paritop.backends.shared.tensors import require_known
from paritop.backends.transformers.calls import calls_of
from paritop.backends.transformers.decoder import SteppedModel, decoder_signatures
from paritop.backends.transformers.inspector import FolderInspector, record
from paritop.backends.transformers.loading import empty_model, load_model, require_weights
from paritop.backends.transformers.modules import WatchedModules, read_modules
from paritop.backends.transformers.signatures import stated_signature, traced_signature
from paritop.core.backend import Backend, ModelInspector
from paritop.core.model import ModelInfo
from paritop.core.runtime_options import RuntimeOptions
from paritop.core.tensors import Array, Tensors
from paritop.core.watching import Change, Modules

_USUAL_THREADS = torch.get_num_threads()


class LoadedFolder:
    def __init__(self, path: Path, options: RuntimeOptions) -> None:
        self.notes: list[str] = []
        self._model, self._threads = load_model(path), options.threads
        self._calls = calls_of(self._model, path)
        self._known_complete: set[tuple[str, ...]] = set()
        """The signatures, each with its outputs, that are known to need none of the weights that the folder lacks."""
        self.reset()

    def reset(self) -> None:
        torch.set_num_threads(self._threads or _USUAL_THREADS)
        self._stepped = SteppedModel(self._model)

    def run(self, signature: str, inputs: Tensors, output_names: list[str]) -> list[Array]:
        if not (call := self._calls.get(signature)):
            require_weights(self._model)
            return [self._stepped.run(signature, inputs)]
        if self._model.absent_weights and (signature, *output_names) not in self._known_complete:
            require_weights(self._model, record(call, inputs, output_names).stored)
            self._known_complete.add((signature, *output_names))
        with torch.inference_mode():
            outputs = call.run({name: torch.tensor(values) for name, values in inputs.items()})
        values = {name: outputs[name].contiguous().numpy() for name in output_names if name in outputs}
        if inner := [name for name in output_names if name not in values]:
            values |= FolderInspector(call).compute(inputs, {}, inner)
        require_known(output_names, values, "output")
        return [values[name] for name in output_names]


class TransformersBackend:
    version = str(transformers.__version__)

    def describe(self, path: Path) -> ModelInfo:
        model = empty_model(path)
        stepped, calls = decoder_signatures(model), calls_of(model, path).items()
        return ModelInfo(
            signatures=tuple(
                stated_signature(*each, stepped) if stepped else traced_signature(*each) for each in calls
            ),
            is_open=True,
            decoder_signatures=stepped,
            weights=model.num_parameters(),
        )

    def modules(self, path: Path, new_file: Path) -> Modules:
        return read_modules(load_model(path), new_file)

    def watched(self, path: Path, options: RuntimeOptions, change: Change) -> WatchedModules:
        return WatchedModules(load_model(path), change)

    def load(self, path: Path, options: RuntimeOptions) -> LoadedFolder:
        return LoadedFolder(path, options)

    def inspect(self, path: Path, signature: str, options: RuntimeOptions) -> ModelInspector:
        return FolderInspector(calls_of(load_model(path), path)[signature])


BACKEND: Backend = TransformersBackend()
