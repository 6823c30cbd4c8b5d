"""Answering the questions of `core.requests` about a model's graph, constants and inner tensors."""

import math
from contextlib import nullcontext
from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np
from cachetools import LRUCache

from paritop.core import requests
from paritop.core.backend import (
    Backend,
    BranchingInspector,
    CodedInspector,
    DefiningInspector,
    ExposingInspector,
    ExtractingInspector,
    Float64Inspector,
    FloatCopyInspector,
    MixingInspector,
    ModelInspector,
    ModulesBackend,
    ResumingInspector,
    WatchedModel,
    WatchingBackend,
)
from paritop.core.gguf_copies import CopyingBackend, WriteCopy
from paritop.core.graph import SMALL_CONSTANT, NumberType, OpFamily
from paritop.core.mapped_arrays import ArrayReader, store
from paritop.core.requests import from_text, tensor_group, to_text
from paritop.core.sketch import sketches_of
from paritop.core.tensors import Array, Tensors, within
from paritop.core.watching import InnerTensor, kept_of
from paritop.core.wire import Message, MessageKind
from paritop.errors import UnavailableError

_KEPT_INSPECTORS = 3
"""How many inspectors of files are cached, and as many of float copies."""
_LARGE_KERNEL, _THINNED_KERNEL = 1 << 26, 1 << 24
_LEAST_CODED = 1 << 12
"""A smaller constant is decoded sooner than it is described."""
_MAY_HAVE_A_LINE = (OpFamily.NORM, OpFamily.ARITHMETIC)


class InspectionServer:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._files: LRUCache[tuple[str, str, str], ModelInspector] = LRUCache(_KEPT_INSPECTORS)
        self._copies: LRUCache[str, ModelInspector] = LRUCache(_KEPT_INSPECTORS)
        self._graphs: WeakKeyDictionary[ModelInspector, str] = WeakKeyDictionary()
        self._definitions: WeakKeyDictionary[ModelInspector, str] = WeakKeyDictionary()
        self._watched: dict[str, WatchedModel] = {}

    def answer(self, message: Message) -> Message:
        request = from_text(message.texts[0], requests.Inspect)
        if isinstance(request.question, requests.Step):
            return self._step(request, request.question, tensor_group(message, 0))
        if isinstance(request.question, requests.GetModules) and isinstance(self._backend, ModulesBackend):
            modules = self._backend.modules(Path(request.path), Path(request.question.new_file))
            return Message(MessageKind.OK, [to_text(modules)])
        if isinstance(request.question, WriteCopy) and isinstance(self._backend, CopyingBackend):
            return Message(MessageKind.OK, [to_text(self._backend.write_copy(Path(request.path), request.question))])
        inspector, inputs, overrides = self._inspector(request), tensor_group(message, 0), tensor_group(message, 1)
        if inputs and isinstance(inspector, BranchingInspector):
            inspector = inspector.inlining_branches(inputs)
        match request.question:
            case requests.GetGraph():
                self._graphs[inspector] = self._graphs.get(inspector) or to_text(inspector.graph())
                return Message(MessageKind.OK, [self._graphs[inspector]])
            case requests.GetDefinitions():
                if inspector not in self._definitions and isinstance(inspector, DefiningInspector):
                    self._definitions[inspector] = to_text(inspector.definitions())
                return Message(MessageKind.OK, [self._definitions.get(inspector, "{}")])
            case requests.GetConstants() as question:
                return Message(MessageKind.OK, [to_text(_constants(inspector, question))])
            case requests.GetWeights(operator):
                weights = inspector.weights(operator).items()
                return Message(MessageKind.OK, [], {role: _thinned(each).astype("f") for role, each in weights})
            case requests.Sketch() as question:
                return _sketched(inspector, inputs, overrides, question)
            case requests.Compute(names, in_float64=False):
                return Message(MessageKind.OK, [], inspector.compute(inputs, overrides, names))
            case requests.Compute(names):
                able = isinstance(inspector, Float64Inspector) and inspector
                return Message(MessageKind.OK, [], able.compute_in_float64(inputs, overrides, names) if able else {})
            case requests.Keep(names):
                found = inspector.compute(inputs, overrides, names).items()
                floats = {name: each for name, each in found if each.dtype.kind == "f" and each.size}
                shapes = to_text({name: each.shape for name, each in floats.items()})
                return Message(MessageKind.OK, [shapes], {name: kept_of(each) for name, each in floats.items()})
            case requests.Ranges(names, is_stretch):
                tensors = _computed(inspector, inputs, {}, names, is_stretch)
                return Message(MessageKind.OK, [to_text({name: _range(each) for name, each in tensors.items()})])
            case requests.Expose(names, new_file) if isinstance(inspector, ExposingInspector):
                fed, positions, given = inspector.expose(inputs, names, Path(new_file))
                return Message(MessageKind.OK, [to_text(requests.Exposed(fed, positions))], given)
            case requests.Extract(operators, folder) if isinstance(inspector, ExtractingInspector):
                written = requests.Extracted(*inspector.extract(operators, overrides, Path(folder)))
                return Message(MessageKind.OK, [to_text(written)])
            case requests.WriteMixed(plan, new_file) if isinstance(inspector, MixingInspector):
                return Message(MessageKind.OK, [to_text(list(map(str, inspector.write_mixed(plan, Path(new_file)))))])
        raise UnavailableError("this runtime cannot write a part of a model")

    def _step(self, request: requests.Inspect, step: requests.Step, inputs: Tensors) -> Message:
        assert isinstance(self._backend, WatchingBackend)
        if (key := to_text((request.path, request.options, step.change))) not in self._watched:
            self._watched = {}  # Never hold two models in memory.
            self._watched[key] = self._backend.watched(Path(request.path), request.options, step.change)
        model = self._watched[key]
        if step.starts:
            model.reset()
        with model.watching(inputs) if step.watches else nullcontext(list[tuple[InnerTensor, Array]]()) as seen:
            outputs = dict(zip(step.outputs, model.run(request.signature, inputs, step.outputs), strict=True))
        values = {str(at): kept for at, (_, kept) in enumerate(seen)}
        return Message(MessageKind.OK, [to_text([tensor for tensor, _ in seen])], requests.grouped(outputs, values))

    def _inspector(self, request: requests.Inspect) -> ModelInspector:
        if request.float_copy in self._copies:
            return self._copies[request.float_copy]
        if (key := (request.path, request.signature, to_text(request.options))) not in self._files:
            self._files[key] = self._backend.inspect(Path(request.path), request.signature, request.options)
        if not request.float_copy:
            return self._files[key]
        original = self._files[key]
        assert isinstance(original, FloatCopyInspector)
        plan, read = from_text(Path(request.float_copy).read_text(), requests.FloatCopyPlan), ArrayReader()
        copy = original.float_copy({name: read(place) for name, place in plan.constants.items()}, plan.clips)
        self._copies[request.float_copy] = copy
        return copy


def _constants(inspector: ModelInspector, question: requests.GetConstants) -> requests.StoredConstants:
    """The graph's constants, by their places in files.

    Shapes and axes are left out: converters rewrite them freely, and any run shows one that is wrong.
    """
    graph, found = inspector.graph(), requests.StoredConstants({}, {}, {})
    coder = inspector if question.as_codes and isinstance(inspector, CodedInspector) else None
    with Path(question.new_file).open("wb") as file:
        for name, constant in graph.constants.items():
            least = SMALL_CONSTANT if constant.stored_as is NumberType.WHOLE else 0
            if constant.stored_as is NumberType.UNKNOWN or math.prod(constant.shape) <= least:
                continue
            max_error: Array | None
            if coder and math.prod(constant.shape) > _LEAST_CODED and (as_codes := coder.coded_constant(name)):
                coded, max_error = as_codes
                values, found.codings[name] = coded.codes, (store(coded.zeros, file), store(coded.steps, file))
            else:
                values, max_error = inspector.constant(name)
            found.values[name] = store(values if values.dtype.kind in "fiubc" else values.astype("f"), file)
            if max_error is not None:
                found.max_errors[name] = store(np.asarray(max_error, np.float32), file)
        for op in graph.ops if question.with_lines else ():
            if op.family in _MAY_HAVE_A_LINE and "factor" in (weights := inspector.weights(op.name)):
                found.lines[op.name] = store(weights["factor"], file), store(weights["shift"], file)
    return found


def _thinned(kernel: Array) -> Array:
    """Subsample a large kernel, alike on both axes and from both ends, so that a swap or a reversal still shows."""
    if kernel.size <= _LARGE_KERNEL:
        return kernel
    side = math.isqrt(_THINNED_KERNEL // math.prod(kernel.shape[2:]))

    def places(size: int) -> Array:
        half = np.linspace(0, size // 2, side // 2, endpoint=False).astype(int)
        return np.arange(size) if size <= side else np.concatenate([half, size - 1 - half[::-1]])

    return np.asarray(kernel[np.ix_(*map(places, kernel.shape[:2]))])


def _computed(
    inspector: ModelInspector, inputs: Tensors, overrides: Tensors, names: list[str], is_stretch: bool
) -> Tensors:
    if is_stretch and not overrides and isinstance(inspector, ResumingInspector):
        return inspector.advance(inputs, names)
    return inspector.compute(inputs, overrides, names)


def _range(values: Array) -> requests.TensorRange:
    if values.dtype.kind != "f":
        return requests.TensorRange(values.nbytes)
    ends = values.min(initial=0), values.max(initial=0)
    if not np.isfinite(ends).all():
        finite = values[np.isfinite(values)]
        ends = finite.min(initial=0), finite.max(initial=0)
    return requests.TensorRange(values.nbytes, *map(float, ends))


def _sketched(inspector: ModelInspector, inputs: Tensors, overrides: Tensors, question: requests.Sketch) -> Message:
    """Compute tensors and reply with their sketches, so that large ones never leave this process."""
    tensors = _computed(inspector, inputs, overrides, question.names, question.is_stretch)
    sketches, small = sketches_of(tensors, set(question.wanted)), within(tensors, question.room)
    found = {
        name: requests.Sketched(each.shape, each.dtype, tensors[name].nbytes, [*each.views])
        for name, each in sketches.items()
    }
    views = {name: np.stack([*each.views.values()]) for name, each in sketches.items()}
    return Message(MessageKind.OK, [to_text(found)], requests.grouped(views, small))
