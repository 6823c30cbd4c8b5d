"""Sessions of ONNX Runtime for parts of a model."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from operator import itemgetter
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import onnxruntime
from cachetools import LRUCache

from paritop.backends.onnxruntime.model_info import INTEGER_SUMS
from paritop.backends.onnxruntime.reading.model_file import OnnxFile
from paritop.backends.onnxruntime.reading.nodes import CODES, Node, Tensor, make_node, make_value, nested
from paritop.backends.onnxruntime.session import (
    chosen_providers,
    find_weights_in,
    on_cpu,
    open_session,
    session_options,
)
from paritop.core.onnx_schema import schema
from paritop.core.runtime_options import RuntimeOptions
from paritop.core.tensors import Array, Tensors
from paritop.core.wire import ELEMENT_TYPES, LARGE_BYTES

_WITHOUT_NEW_WEIGHTS = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
"""The highest optimisation level that makes no new weights. Those above it reorder kernels and widen fp16 weights."""
_NEED_PACKING = ("MatMulNBits", "QLinearConv")
"""The operators that compute in other types unless their weights are prepacked."""
_ONE_THREAD = RuntimeOptions(threads=1)
_KEPT_SESSION_BYTES = 1 << 30
"""The limit for all kept sessions. The weights that each reads count too, though most are only mapped."""
_KEPT_CONSTANT_BYTES = 1 << 29
"""The limit for the decoded constants that no computation holds at the moment."""
_BYTES_OF_A_SESSION = 64 << 20
"""What each session is charged besides its weights, for its threads."""
_LEAST_KEPT_NODES = 100
"""Sessions with fewer nodes are not cached, since they load in no time.

Their tensors tend to be large too, and sessions that lie between those fragment the heap.
"""


class PartSessions:
    def __init__(self, file: OnnxFile, options: RuntimeOptions) -> None:
        self._file, self._options = file, options
        self._providers = chosen_providers(options)
        self._sessions: LRUCache[bytes, tuple[Any, int]] = LRUCache(_KEPT_SESSION_BYTES, itemgetter(1))
        """Cached sessions, by their serialized models. Each sample asks for much the same stretches."""
        self._constants: WeakValueDictionary[str, Array] = WeakValueDictionary()
        self._kept: LRUCache[str, Array] = LRUCache(_KEPT_CONSTANT_BYTES, lambda one: one.nbytes * one.flags.writeable)

    def running(self, model: schema.ModelProto) -> Any:
        """A session on the kernels that the options choose, from the cache if possible."""
        # An accelerator's session would hold on to that device's memory.
        if len(model.graph.node) < _LEAST_KEPT_NODES or self._providers or may_hold_a_generator(model.graph.node):
            return self._open(model, self._options)
        if (key := model.SerializeToString()) in self._sessions:
            return self._sessions[key][0]
        size = len(key) + sum(map(self._file.mapped.size, model.graph.initializer)) + _BYTES_OF_A_SESSION
        session = self._open(model, self._options)
        if size <= _KEPT_SESSION_BYTES:
            self._sessions[key] = session, size
        return session

    def plain(self, model: schema.ModelProto) -> Any:
        """An unoptimised CPU session, which is quick to open, for reading types and constants."""
        return self._open(model, replace(on_cpu(self._options), optimise=False, exact_sums=False))

    def constants(self, session: Any) -> Tensors:
        """The constants that a session takes as inputs. One that a file holds in the right form is not copied."""
        found = {}
        for name in (one.name for one in session.get_inputs() if one.name in self._file.supplied):
            if (array := self._constants.get(name)) is None:
                code, _, read = self._file.supplied[name]
                array = self._constants[name] = np.asarray(widened(read()), ELEMENT_TYPES[code], order="C")
            with suppress(ValueError):  # The array is larger than the whole cache.
                self._kept[name] = array
            found[name] = array
        return found

    def _open(self, model: schema.ModelProto, options: RuntimeOptions) -> Any:
        """Open a session.

        Without `optimise`, every node runs as written, unless only the optimiser can give exact sums.
        """
        settings, nodes = session_options(options), list(nested(model.graph.node))
        settings.log_severity_level = 4
        if options.exact_sums and any(node.op_type in INTEGER_SUMS for node in nodes):
            _unshare_kernels(model.graph)
            settings.graph_optimization_level = max(settings.graph_optimization_level, _WITHOUT_NEW_WEIGHTS, key=int)
        if options.sparing or not options.optimise:
            spare_weights(settings, nodes)
        settings.enable_cpu_mem_arena = False  # A session that is kept would hold on to all that it ever computed.
        settings.enable_mem_pattern = False
        find_weights_in(settings, self._file.mapped.path.parent)
        return open_session(model.SerializeToString(), settings, options)


def spare_weights(settings: Any, nodes: Iterable[Node]) -> None:
    """Keep a session from copying weights to optimise or prepack them. Most kernels then only sum in another order."""
    settings.graph_optimization_level = min(settings.graph_optimization_level, _WITHOUT_NEW_WEIGHTS, key=int)
    if not any(node.op_type in _NEED_PACKING for node in nodes):
        settings.add_session_config_entry("session.disable_prepacking", "1")


def single_node_session(
    node: Node, inputs: Mapping[str, str], dtype: str, options: RuntimeOptions = _ONE_THREAD
) -> Any:
    """A session for one node. `inputs` gives their types, and `dtype` is that of its output."""
    model = schema.ModelProto(ir_version=8, opset_import=[schema.OperatorSetIdProto(version=13)])
    model.graph.node.append(node)
    model.graph.input.extend(make_value(name, CODES[each]) for name, each in inputs.items())
    model.graph.output.append(make_value(node.output[0], CODES[dtype]))
    settings = session_options(options)
    settings.enable_cpu_mem_arena = False
    return open_session(model.SerializeToString(), settings, options)


def output_types(session: Any) -> dict[str, int]:
    """The element type of each, or 0 if it is no tensor."""
    names = {one.name: one.type.removeprefix("tensor(").removesuffix(")").upper() for one in session.get_outputs()}
    codes = dict(Tensor.DataType.items())
    return {name: codes.get(each, 0) for name, each in names.items()}


def widened(array: Array) -> Array:
    """Convert a large fp16 array to float32 with the runtime, which is many times quicker than NumPy."""
    if array.dtype != np.float16 or array.nbytes < LARGE_BYTES:
        return array
    return np.asarray(_widening().run(None, {"half": array})[0])


@cache
def _widening() -> Any:
    return single_node_session(make_node("Cast", ["half"], "full", to=Tensor.FLOAT), {"half": "float16"}, "float32")


def may_hold_a_generator(nodes: Iterable[Node]) -> bool:
    """Whether any node has a seed. Such a random operator draws other numbers in a session's second run."""
    return any(each.name == "seed" for node in nested(nodes) for each in node.attribute)


def _unshare_kernels(graph: schema.GraphProto) -> None:
    """Duplicate the int8 kernels and zero points that nodes share, as in a Siamese network.

    ONNX Runtime's rewrite for exact sums fails on shared ones.
    """
    signed = {each.name: each for each in graph.initializer if each.data_type == Tensor.INT8}
    seen: set[str] = set()
    for node in (each for each in graph.node if each.op_type in INTEGER_SUMS):
        for at, name in enumerate(node.input):
            if name in signed and name in seen:
                copy = graph.initializer.add()
                copy.CopyFrom(signed[name])
                copy.name = node.input[at] = f"{name}#{len(graph.initializer)}"
            seen.add(name)
