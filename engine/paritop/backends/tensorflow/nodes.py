"""Walking and flattening a TensorFlow GraphDef."""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

from paritop.backends.tensorflow.startup import tf

_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
MUTATION = re.compile(
    r"Assign\w*|Resource(Scatter|Apply|SparseApply|StridedSlice)\w*|(Resource)?CountUpTo|Rng\w*"
    r"|Scatter(Nd)?(Add|Sub|Mul|Div|Min|Max|Update)|StridedSliceAssign|LookupTable(Insert|Remove|Import)\w*"
)


def mutates(nodes: Iterable[Any]) -> bool:
    return any(MUTATION.fullmatch(node.op) for node in nodes)


def setting(op: Any, *names: str, default: Any = None) -> Any:
    """The first of these attributes that an operator has."""
    known = _attribute_names(op.type)
    value = next((op.get_attr(name) for name in names if name in known), default)
    return value.decode() if isinstance(value, bytes) else value


@cache
def _attribute_names(kind: str) -> set[str]:
    from tensorflow.python.framework import op_def_registry

    return {one.name for one in getattr(op_def_registry.get(kind), "attr", ())}


def node_name(tensor: str) -> str:
    return tensor.removeprefix("^").partition(":")[0]


def every_node(graph_def: Any) -> list[Any]:
    return [*graph_def.node, *(node for function in graph_def.library.function for node in function.node_def)]


def upstream(graph_def: Any, roots: Iterable[str]) -> list[Any]:
    """The nodes of the main graph that computing `roots` may run."""
    nodes = {node.name: node for node in graph_def.node}
    pending, found = list(map(node_name, roots)), {}
    while pending:
        if (name := pending.pop()) in nodes and name not in found:
            found[name] = nodes[name]
            pending += map(node_name, nodes[name].input)
    return list(found.values())


def called(graph_def: Any, callers: Iterable[Any]) -> list[Any]:
    """The nodes of every function that these nodes may call, at any depth."""
    functions = {function.signature.name: function for function in graph_def.library.function}
    pending, found = list(callers), []
    while pending:
        node = pending.pop()
        for name in (node.op, *_function_names(node.attr)):
            if (function := functions.pop(name, None)) is not None:
                found += function.node_def
                pending += function.node_def
    return found


def _function_names(attributes: Any) -> Iterator[str]:
    for value in attributes.values():
        for function in (value.func, *value.list.func):
            if function.name:
                yield function.name
                yield from _function_names(function.attr)


def inlined(graph_def: Any, keep: Iterable[str]) -> Any:
    """The graph with the bodies of its function calls in their place. Nothing is run, folded or fused."""
    if not any(node.op in _CALLS for node in graph_def.node):
        return graph_def
    from tensorflow.python.grappler import tf_optimizer

    meta_graph = tf.compat.v1.MetaGraphDef(graph_def=graph_def)
    meta_graph.collection_def["train_op"].node_list.value.extend(set(map(node_name, keep)))
    for function in meta_graph.graph_def.library.function:
        function.attr.pop("_noinline", None)
    for node in every_node(meta_graph.graph_def):
        if node.op in ("If", "While", "Case", "StatelessIf", "StatelessWhile", "StatelessCase"):
            node.attr.pop("_lower_using_switch_merge", None)
    config = tf.compat.v1.ConfigProto()
    config.graph_options.rewrite_options.optimizers.append("function")
    config.graph_options.rewrite_options.min_graph_nodes = -1
    config.graph_options.rewrite_options.experimental_disable_compressed_tensor_optimization = True
    return tf_optimizer.OptimizeGraph(config, meta_graph)


def to_graph(graph_def: Any) -> Any:
    with tf.Graph().as_default() as graph:
        tf.graph_util.import_graph_def(graph_def, name="")
    return graph
