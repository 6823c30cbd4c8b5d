"""Serves transformers' processors in the protocol of `core.wire`. Only this process imports transformers.

    LOAD [kind, settings, model type]       -> OK [its class, all its settings]
    RUN  [arguments], a picture or a wave   -> OK, what the processor gives

Settings and arguments are JSON. It is told no path of the model's, so it cannot run the code that lies there.
"""

import json
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from paritop.core import system, wire
from paritop.core.tensors import Array, Tensors
from paritop.core.wire import Message, MessageKind
from paritop.data.processors.kinds import ProcessorKind


class ProcessorServer:
    def __init__(self) -> None:
        self._processor: Any = None
        self._kind = ProcessorKind.PICTURES

    def answer(self, request: Message) -> Message:
        if request.kind is MessageKind.LOAD:
            return Message(MessageKind.OK, self._load(*request.texts))
        return Message(MessageKind.OK, [], self._run(*request.tensors.values(), **json.loads(request.texts[0])))

    def _load(self, kind: str, settings: str, model_type: str) -> list[str]:
        from transformers import AutoFeatureExtractor, AutoImageProcessor

        self._kind = ProcessorKind(kind)
        loader = AutoImageProcessor if self._kind is ProcessorKind.PICTURES else AutoFeatureExtractor
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "preprocessor_config.json").write_text(settings)
            Path(folder, "config.json").write_text(json.dumps({"model_type": model_type}))
            try:
                self._processor = loader.from_pretrained(folder, trust_remote_code=False, local_files_only=True)
            except Exception as problem:  # transformers has no exception class of its own.
                raise ValueError(str(problem).replace(folder, "its folder")) from None
        return [type(self._processor).__name__, self._processor.to_json_string()]

    def _run(self, sample: Array, /, **arguments: Any) -> Tensors:
        np.random.seed(0)  # Some dither, or crop at random, and every check must get the same inputs.
        if torch := sys.modules.get("torch"):
            torch.manual_seed(0)
        given = Image.fromarray(sample) if self._kind is ProcessorKind.PICTURES else sample.copy()
        outputs = self._processor(given, return_tensors="pt" if torch else "np", **arguments)
        arrays = {name: np.asarray(each) for name, each in outputs.items() if hasattr(each, "dtype")}
        return {name: each for name, each in arrays.items() if each.dtype.name in wire.ELEMENT_TYPES.values()}


def _start() -> tuple[str, Callable[[Message], Message]]:
    import transformers

    return transformers.__version__, ProcessorServer().answer


if __name__ == "__main__":
    system.die_with_parent(int(sys.argv[1]))
    system.bind_descendants()
    wire.serve(_start)
