"""Leaving in a rewritten ONNX model only what its outputs need, under the plainest names."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from paritop.backends.onnxruntime.reading.model_file import OnnxFile
from paritop.backends.onnxruntime.reading.nodes import Node, bodies, nested, reads, rename
from paritop.backends.shared.unique_names import fresh
from paritop.core.onnx_schema import schema


def tidied(file: OnnxFile, own_names: Mapping[str, str]) -> OnnxFile:
    """The model without unused nodes, and with unique node names.

    A tensor in `own_names` takes that name if it is free.
    """
    graph = schema.GraphProto(node=_needed(file.nodes, file.outputs))
    _drop_copies(graph, file.outputs)
    nodes = list(nested(graph.node))
    ports = (value.name for node in nodes for body in bodies(node) for value in (*body.input, *body.output))
    used = {*file.inputs, *file.outputs, *ports, *(name for node in nodes for name in (*node.input, *node.output))}
    free = {own: name for name, own in own_names.items() if name in used and own not in used}
    rename(graph, names := {name: own for own, name in free.items()})
    taken: set[str] = set()
    for node in sorted(nodes, key=lambda node: not node.name):
        node.name = fresh(node.name or node.output[0], taken)
    model = schema.ModelProto()
    model.CopyFrom(file.model)
    del model.graph.value_info[:]  # Those that are left have the types that they had.
    model.graph.value_info.extend(value for value in file.model.graph.value_info if value.name not in free)
    return replace(
        file,
        model=model,
        nodes=list(graph.node),
        tensors={names.get(name, name): each for name, each in file.tensors.items() if name in used},
        supplied={names.get(name, name): each for name, each in file.supplied.items() if name in used},
    )


def _drop_copies(graph: schema.GraphProto, outputs: Collection[str]) -> None:
    """Remove the unnamed Identity nodes that were added to rename a result, and rename it at its writer instead."""
    names: dict[str, str] = {}
    written = {name for node in graph.node if node.name or node.op_type != "Identity" for name in node.output}
    for at in reversed(range(len(graph.node))):
        is_added = (node := graph.node[at]).op_type == "Identity" and not node.name
        if is_added and (name := node.input[0]) in written and name not in outputs and name not in names:
            names[name] = node.output[0]
            del graph.node[at]
    rename(graph, names)


def _needed(nodes: Iterable[Node], ends: Iterable[str]) -> list[Node]:
    """The nodes that the outputs need. `nodes` must be in topological order."""
    wanted, found = set(ends), []
    for node in reversed(list(nodes)):
        if not wanted.isdisjoint(node.output):
            for body in bodies(node):
                inner = _needed(body.node, (value.name for value in body.output))
                del body.node[:]
                body.node.extend(inner)
            wanted.update(reads(node))
            found.append(node)
    return found[::-1]
