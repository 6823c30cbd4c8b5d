"""An ONNX model's operators in the common vocabulary."""

import math
import re
from dataclasses import replace
from typing import Any

from paritop.backends.onnxruntime.model_file import OnnxFile, operand, reads, settings
from paritop.backends.onnxruntime.model_info import inner_graphs
from paritop.backends.onnxruntime.quantization import TensorQuantization
from paritop.backends.onnxruntime.weights import kernel_name
from paritop.backends.shared.graph_walk import trimmed
from paritop.backends.shared.operator_families import activation, clipping, family_of, is_recurrence
from paritop.core.graph import Op, OpFamily
from paritop.core.onnx_schema import schema
from paritop.core.origin import CodeOrigin, code_origin

_DEFAULTS: dict[str, dict[str, Any]] = {
    "ArgMax": {"axis": 0}, "ArgMin": {"axis": 0}, "AveragePool": {"count_include_pad": 0}, "Elu": {"alpha": 1.0},
    "BatchNormalization": {"epsilon": 1e-5}, "Flatten": {"axis": 1}, "Gather": {"axis": 0}, "Split": {"axis": 0},
    "GroupNormalization": {"epsilon": 1e-5}, "HardSigmoid": {"alpha": 0.2, "beta": 0.5}, "TopK": {"axis": -1},
    "InstanceNormalization": {"epsilon": 1e-5}, "LayerNormalization": {"epsilon": 1e-5, "axis": -1},
    "LeakyRelu": {"alpha": 0.01}, "LpNormalization": {"axis": -1}, "RMSNormalization": {"epsilon": 1e-5, "axis": -1},
}  # fmt: skip
_PADDINGS = {"SAME_UPPER": "same", "SAME_LOWER": "same_lower", "VALID": "valid"}


def operators(file: OnnxFile, coded: dict[str, TensorQuantization]) -> list[Op]:
    outlines = [_outline(node) for node in file.nodes]
    ops = trimmed(outlines, file.inputs, [value.name for value in file.model.graph.output])
    return [_detailed(op, file, coded) for op in ops]


def _outline(node: schema.NodeProto) -> Op:
    kind, outputs = node.op_type, tuple(name for name in node.output if name)
    inputs = [] if kind in ("Shape", "Size") else reads(node)[: 1 if kind == "CastLike" else None]
    return Op(
        name=node.name or "".join(outputs[:1]),
        type=kind,
        family=OpFamily.ARITHMETIC if kind in ("Max", "Mean", "Min", "Sum") else family_of(kind),
        inputs=tuple(inputs),
        outputs=outputs[:1] if kind == "DynamicQuantizeLinear" else outputs,
        origin=_origin(node),
    )


def _origin(node: schema.NodeProto) -> CodeOrigin | None:
    """PyTorch's default exporter records the modules around a node, as lists that end with the node itself."""
    recorded = {entry.key.removeprefix("pkg.torch.onnx."): entry.value for entry in node.metadata_props}
    paths, types = (
        re.findall(r"'([^']*)'", recorded.get(key, ""))[-2:-1] for key in ("name_scopes", "class_hierarchy")
    )
    if not paths and "stack_trace" not in recorded:
        return None
    return code_origin("".join(paths), "".join(types), recorded.get("stack_trace", ""))


def _detailed(op: Op, file: OnnxFile, coded: dict[str, TensorQuantization]) -> Op:
    node, family = file.writers[op.outputs[0]], op.family
    if op.type == "Gather" and node.input[0] not in op.inputs:
        family = OpFamily.LOOKUP
    elif op.type == "Mul" and node.input[0] in coded:
        family = OpFamily.CAST
    elif op.type in ("Loop", "Scan") and is_recurrence([one.op_type for g in inner_graphs(node) for one in g.node]):
        family = OpFamily.RECURRENT
    shape = file.stored_shape(name) if (name := kernel_name(node, file)) else None
    if op.type == "MatMulNBits":
        shape = [settings(node)[key] for key in "NK"]
    attributes = _attributes(node, family, file, shape or [])
    return replace(op, family=family, attributes=attributes, weights=math.prod(shape) if shape else 0)


def _attributes(node: schema.NodeProto, family: OpFamily, file: OnnxFile, kernel: list[int]) -> dict[str, Any]:
    kind = node.op_type.removeprefix("QLinear")
    found = _DEFAULTS.get(kind, {}) | settings(node)

    def given(key: str, at: int) -> Any:
        """What older operator sets have as an attribute, and newer ones as an input."""
        value = file.constant(operand(node, at)) if kind == node.op_type else None
        return found.pop(key, None) if value is None else value.ravel().tolist()

    if family in (OpFamily.CONV, OpFamily.POOL):
        size = found.pop("kernel_shape", kernel[2:])
        pads = found.pop("pads", [0, 0] * len(size))
        found = {"kernel": size, "strides": [1] * len(size), "dilations": [1] * len(size)} | found
        found["padding"] = _PADDINGS.get(found.pop("auto_pad", ""), pads)
        if family is OpFamily.CONV:
            found["groups"] = found.pop("group", 1)
        elif "count_include_pad" in found:
            found["count_include_pad"] = bool(found["count_include_pad"])
    elif kind == "Clip":
        limits = [given("min", 1), given("max", 2)]
        found |= clipping(*(limit[0] if isinstance(limit, list) else limit for limit in limits))
    elif family is OpFamily.ACTIVATION:
        found |= activation(kind)
    elif family is OpFamily.SOFTMAX:
        found.setdefault("axis", -1 if file.opset >= 13 else 1)
    elif kind.startswith("Reduce") and (axes := given("axes", 1)):
        found["axis"] = [int(axis) for axis in axes]
    elif family is OpFamily.PAD:
        found["fill"] = found.pop("mode", "constant")
        if pads := given("pads", 1):
            found["padding"] = [int(pad) for pad in pads]
            if axes := given("axes", 3):
                found["axes"] = [int(axis) for axis in axes]
    elif family is OpFamily.RESIZE:
        modern = kind == "Resize" and file.opset >= 11
        coordinates = found.pop("coordinate_transformation_mode", "half_pixel" if modern else "asymmetric")
        rounding = found.pop("nearest_mode", "round_prefer_floor" if modern else "floor")
        found["mode"] = found.get("mode", "nearest").removeprefix("bi")
        found["coordinates"] = coordinates.removeprefix("pytorch_")
        if found["mode"] == "nearest":
            found["rounding"] = rounding
    if family is not OpFamily.ACTIVATION:
        found |= activation(found.pop("activation", ""))
    return found
