"""A TFLite model's operators in the common vocabulary."""

from dataclasses import replace
from typing import Any

from paritop.backends.litert.model_file import tables
from paritop.backends.litert.model_info import grid_of
from paritop.backends.litert.numerics import numerics
from paritop.backends.litert.schema import schema
from paritop.backends.litert.subgraph import TfliteSubgraph, listed
from paritop.backends.litert.weights import kernel_of
from paritop.backends.shared.graph_walk import trimmed
from paritop.backends.shared.operator_families import activation, clipping, family_of, is_recurrence, resizing
from paritop.core.graph import Graph, Op, OpFamily

_FUSED = {code: name for name, code in vars(schema.ActivationFunctionType).items() if name.isupper()}
_CLIPS = {"RELU_N1_TO_1": (-1, 1), "RELU_0_TO_1": (0, 1)}


def graph(subgraph: TfliteSubgraph) -> Graph:
    names, entry = subgraph.names, subgraph.entry
    outlines = [_outline(operator, subgraph) for operator in subgraph.operators if listed(operator.outputs)]
    inputs = [port.name for port in entry.inputs]
    ops = trimmed([*outlines, *names.copies()], inputs, [port.name for port in entry.outputs])
    tensors = subgraph.file.graphs[entry.subgraph].Tensors
    grids = {
        name: grid
        for name in (*inputs, *(name for op in ops for name in op.outputs))
        if (grid := grid_of(tensors(names.keys[names.aliases.get(name, name)])))
    }
    grids |= {op.outputs[0]: grids[op.inputs[0]] for op in ops if op.type == "DEQUANTIZE" and op.inputs[0] in grids}
    return Graph(ops=tuple(op if op.name in names.aliases else _detailed(op, subgraph) for op in ops), grids=grids)


def _outline(operator: Any, subgraph: TfliteSubgraph) -> Op:
    kind, names = subgraph.kind(operator), subgraph.names.of
    inputs = [] if kind in ("SHAPE", "RANK", "ZEROS_LIKE") else listed(operator.inputs)
    if kind == "READ_VARIABLE":
        earlier = subgraph.operators[: subgraph.writers[operator.outputs[0]]]
        stores = [listed(one.inputs) for one in earlier if subgraph.kind(one) == "ASSIGN_VARIABLE"]
        inputs += [value for handle, value in stores if handle == inputs[0]][-1:]
    outputs = tuple(names[index] for index in listed(operator.outputs))
    return Op(
        name=outputs[0],
        type=subgraph.file.custom[operator.opcodeIndex] or kind,
        family=OpFamily.OTHER if kind == "WHERE" else family_of(kind),
        inputs=tuple(names[index] for index in inputs if index >= 0),
        outputs=outputs,
    )


def _detailed(op: Op, subgraph: TfliteSubgraph) -> Op:
    operator, family = subgraph.operators[subgraph.writers[subgraph.names.keys[op.name]]], op.family
    if op.type == "GATHER" and subgraph.names.of[operator.inputs[0]] not in op.inputs:
        family = OpFamily.LOOKUP
    elif op.type == "WHILE":
        body = tables(subgraph.file.graphs[operator.builtinOptions.bodySubgraphIndex], "Operators")
        family = OpFamily.RECURRENT if is_recurrence([subgraph.file.ops[one.OpcodeIndex()] for one in body]) else family
    kernel = kernel_of(operator, subgraph)
    attributes = _attributes(op, operator, subgraph, () if kernel is None else kernel.shape)
    op = replace(op, family=family, attributes=attributes, weights=0 if kernel is None else kernel.size)
    return replace(op, numerics=numerics(op, operator, subgraph))


def _attributes(op: Op, operator: Any, subgraph: TfliteSubgraph, kernel: tuple[int, ...]) -> dict[str, Any]:
    options, inputs = vars(operator.builtinOptions) if operator.builtinOptions else {}, listed(operator.inputs)
    function = op.type if op.family is OpFamily.ACTIVATION else _FUSED[options.get("fusedActivationFunction", 0)]
    found = clipping(*_CLIPS[function]) if function in _CLIPS else activation(function)
    found |= {key: options[key] for key in ("axis", "alpha", "beta", "approximate") if key in options}
    if op.family in (OpFamily.CONV, OpFamily.POOL):
        axes = "DHW" if "strideD" in options else "HW"
        found |= {
            "kernel": list(kernel[2:])
            if op.family is OpFamily.CONV
            else [options["filterHeight"], options["filterWidth"]],
            "strides": [options[f"stride{axis}"] for axis in axes],
            "dilations": [options.get(f"dilation{axis}Factor", 1) for axis in axes],
            "padding": "same" if options["padding"] == schema.Padding.SAME else "valid",
        }
        if op.type == "AVERAGE_POOL_2D":
            found["count_include_pad"] = False
        elif kernel:
            shape = listed(subgraph.tensors[inputs[2 if "TRANSPOSE" in op.type else 0]].shape)
            found["groups"] = max(shape[-1] // kernel[1], 1) if shape else 1
    elif op.family is OpFamily.RESIZE:
        mode = "linear" if op.type == "RESIZE_BILINEAR" else "nearest"
        found |= resizing(mode, options.get("alignCorners", False), options.get("halfPixelCenters", False))
    elif op.family is OpFamily.SOFTMAX or op.type in ("TOPK_V2", "L2_NORMALIZATION"):
        found["axis"] = -1
    elif op.family in (OpFamily.PAD, OpFamily.REDUCE, OpFamily.RANK) or op.type == "TRANSPOSE":
        if (value := subgraph.constant(inputs[1])) is not None:
            key = {OpFamily.PAD: "padding", OpFamily.MOVE: "perm"}.get(op.family, "axis")
            found[key] = value.item() if op.family is OpFamily.RANK else value.T.ravel().tolist()
        if op.family is OpFamily.PAD:
            found["fill"] = ("reflect", "symmetric")[options["mode"]] if "mode" in options else "constant"
    return found
