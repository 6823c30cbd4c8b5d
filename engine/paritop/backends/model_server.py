"""Loading and running models. Users' own interpreters import this too, so it needs nothing but NumPy."""

import json
import time
from dataclasses import replace
from pathlib import Path

from paritop.core import wire
from paritop.core.backend import Accelerated, LoadedModel, ModelLoader, Resettable, Reusable, TakingShortcuts
from paritop.core.runtime_options import RuntimeOptions
from paritop.core.tensors import Tensors
from paritop.core.wire import Message, MessageKind
from paritop.errors import DiskFullError, OtherFormatError, UnavailableError


class ModelServer:
    def __init__(self, loader: ModelLoader) -> None:
        self._loader = loader
        self._loaded: LoadedModel | None = None
        self._loaded_by: list[str] = []
        self._held: Tensors | None = None
        self._variants: dict[tuple[bool, ...], LoadedModel] = {}
        """Those that are ready to be used again, by the options in which they differ."""
        self._variants_of = ""
        """Their file and their other options."""

    def answer(self, request: Message) -> Message:
        try:
            return self._answer(request)
        except UnavailableError as problem:
            other = [wire.OTHER_FORMAT] * isinstance(problem, OtherFormatError)
            return Message(MessageKind.ERROR, [problem.message, wire.UNAVAILABLE, *other])
        except OSError as problem:
            if not (full := DiskFullError.of(problem)):
                raise
            return Message(MessageKind.ERROR, [full.message, wire.DISK_FULL])

    def _release(self) -> None:
        self._loaded, self._loaded_by, self._variants = None, [], {}

    def _answer(self, request: Message) -> Message:
        if request.kind is MessageKind.RELEASE:
            self._release()
            return Message(MessageKind.OK)
        if request.kind is MessageKind.SHORTCUTS and isinstance(self._loaded, TakingShortcuts):
            if request.texts[0] != self._loaded_by[0]:  # It has the same bytes from a copy that may be gone by now.
                self._load(Message(MessageKind.LOAD, [*request.texts, *self._loaded_by[1:]]))
            return Message(MessageKind.OK, list(map(json.dumps, self._loaded.shortcuts(request.tensors))))
        if request.kind is MessageKind.ACCELERATION:
            found = self._loaded.acceleration() if isinstance(self._loaded, Accelerated) else None
            return Message(MessageKind.OK, found.to_texts() if found else [])
        if request.kind is MessageKind.STEP:
            return self._step(request)
        if request.kind is MessageKind.LOAD:
            return self._load(request)
        return self._run(request.texts[0], request.tensors, request.texts[1:])

    def _load(self, request: Message) -> Message:
        if request.texts == self._loaded_by and isinstance(self._loaded, Resettable):
            self._loaded.reset()
        else:
            path, *options = request.texts
            self._loaded, self._loaded_by = None, request.texts
            self._loaded = self._loaded_with(path, RuntimeOptions(**json.loads(options[0]) if options else {}))
        return Message(MessageKind.OK, self._loaded.notes)

    def _loaded_with(self, path: str, options: RuntimeOptions) -> LoadedModel:
        """Only one model is held. A check goes back and forth between its variants, so `Reusable` ones are kept."""
        shared = replace(options, usual_kernels=False, sparing=False, optimise=options.optimise or options.sparing)
        wanted = json.dumps([path, vars(shared)])
        if wanted != self._variants_of:
            self._variants, self._variants_of = {}, wanted
        variant = options.optimise, options.sparing, options.usual_kernels
        model = self._variants.get(variant) or self._loader.load(Path(path), options)
        if variant in self._variants and isinstance(model, Resettable):
            model.reset()
        if isinstance(model, Reusable) and model.is_reusable:
            self._variants[variant] = model
        return model

    def _step(self, request: Message) -> Message:
        held, self._held = self._held, None
        if not request.texts:
            return Message(MessageKind.OK)
        signature, starts, *outputs = request.texts
        if (held := {} if starts else held) is None:
            raise ValueError("no step has come before this one")
        names, held = outputs[::3], held | request.tensors
        reply = self._run(signature, held, names)
        self._held = held | {to: reply.tensors[name] for name, to in zip(names, outputs[1::3], strict=True) if to}
        rows = zip(names, map(int, outputs[2::3]), strict=True)
        sent = {name: wire.last_rows(reply.tensors[name], count) for name, count in rows if count}
        return Message(MessageKind.OK, reply.texts, sent)

    def _run(self, signature: str, inputs: Tensors, names: list[str]) -> Message:
        if self._loaded is None:
            raise ValueError("no model is loaded")
        started = time.perf_counter_ns()
        loaded_by, self._loaded_by = self._loaded_by, []  # A reset does not mend what a failed run leaves behind.
        variants = self._variants
        self._variants = {} if isinstance(self._loaded, Resettable) else variants
        outputs = self._loaded.run(signature, inputs, names)
        self._loaded_by, self._variants = loaded_by, variants
        return Message(MessageKind.OK, [str(time.perf_counter_ns() - started)], dict(zip(names, outputs, strict=True)))
