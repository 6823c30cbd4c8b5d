"""A TensorFlow GraphDef with its entry points, run in a session: what SavedModels and frozen graphs come down to."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from paritop.backends.shared.tensors import portable, require_known
from paritop.backends.tensorflow.nodes import called, inlined, mutates, to_graph, upstream
from paritop.backends.tensorflow.startup import session_config, tf
from paritop.core.runtime_options import RuntimeOptions
from paritop.core.tensors import Array, Tensors, TensorSpec

CALL_SCOPES = re.compile(r"(^|(?<=/))((Stateful)?PartitionedCall(_\d+)?/)+")


@dataclass(frozen=True)
class GraphEntryPoint:
    """A signature: each spec with the name of its tensor in the graph."""

    inputs: Sequence[tuple[str, TensorSpec]]
    outputs: Sequence[tuple[str, TensorSpec]]

    @property
    def ends(self) -> list[str]:
        return [tensor for tensor, _ in self.outputs]


@dataclass(frozen=True)
class GraphModel:
    graph_def: Any
    entries: dict[str, GraphEntryPoint]
    setup: Sequence[str] = ()
    """What a new session runs first, in order."""
    fixed: dict[str, Any] = field(default_factory=dict)
    """Values that are fed to every run."""

    @cached_property
    def flat(self) -> Any:
        keep = [tensor for entry in self.entries.values() for tensor, _ in (*entry.inputs, *entry.outputs)]
        return inlined(self.graph_def, [*keep, *self.setup, *self.fixed])

    @cached_property
    def serving(self) -> list[Any]:
        """The nodes that its signatures may run."""
        nodes = upstream(self.graph_def, (end for entry in self.entries.values() for end in entry.ends))
        return nodes + called(self.graph_def, nodes)

    def start(self, chosen: RuntimeOptions) -> "LoadedGraphModel":
        return LoadedGraphModel(self, chosen)


class LoadedGraphModel:
    def __init__(self, model: GraphModel, chosen: RuntimeOptions, graph: Any = None) -> None:
        """`graph` is the model's, if that has been imported already."""
        self.notes: list[str] = []
        self._model, self._config = model, session_config(chosen.threads)
        self._config.graph_options.rewrite_options.disable_meta_optimizer = not chosen.optimise
        self._stateful = mutates(model.serving)
        self._graph = graph or to_graph(model.flat if chosen.expose else model.graph_def)
        self._fetches = {
            name: (self._inner(entry) if chosen.expose else {}) | {spec.name: end for end, spec in entry.outputs}
            for name, entry in model.entries.items()
        }
        require_known(chosen.expose, {name: None for fetches in self._fetches.values() for name in fetches})
        self._open()

    def _inner(self, entry: GraphEntryPoint) -> dict[str, str]:
        """Its tensors by full name, and also without `:0` and without the scopes of function calls."""
        nodes = reversed(upstream(self._model.flat, entry.ends))
        tensors = [tensor.name for node in nodes for tensor in self._graph.get_operation_by_name(node.name).outputs]
        names = {CALL_SCOPES.sub("", name): name for name in tensors} | {name: name for name in tensors}
        return names | {name.removesuffix(":0"): tensor for name, tensor in names.items()}

    def _open(self) -> None:
        self._session = tf.compat.v1.Session(graph=self._graph, config=self._config)
        for step in self._model.setup:
            try:
                self._session.run(step, self._model.fixed)
            except tf.errors.OpError as problem:
                raise ValueError(
                    f"its variables cannot be restored ({_cause(problem)}). Export or copy the whole folder again"
                ) from None

    def reset(self) -> None:
        if self._stateful:
            self._session.close()
            self._open()

    def run(self, signature: str, inputs: Tensors, output_names: list[str]) -> list[Array]:
        fetches = self._fetches[signature]
        require_known(output_names, fetches)
        feeds = {tensor: inputs[spec.name] for tensor, spec in self._model.entries[signature].inputs}
        # The ordinary outputs are always computed, since updates of the state hang on them.
        ends = self._model.entries[signature].ends if self._stateful else []
        values, _ = self.fetch([[fetches[name] for name in output_names], ends], feeds)
        return list(map(portable, output_names, values))

    def fetch(self, tensors: list[Any], feeds: Tensors) -> list[Any]:
        try:
            return list(self._session.run(tensors, self._model.fixed | feeds))
        except tf.errors.OpError as problem:
            raise ValueError(_cause(problem)) from None


def _cause(problem: Any) -> str:
    """TensorFlow's own message, without the Python stack that a session adds."""
    return " ".join(getattr(problem.__context__, "message", problem.message).split())
