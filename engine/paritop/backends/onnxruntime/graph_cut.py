"""Cutting an ONNX graph at some tensors, so that real values go in and come out there."""

from collections.abc import Mapping

import numpy as np

from paritop.backends.onnxruntime.model_file import CODES, OnnxFile, make_constant, make_node, make_value
from paritop.backends.onnxruntime.quantization import TensorQuantization
from paritop.core.onnx_schema import schema
from paritop.core.tensors import Tensors


class GraphCut:
    def __init__(self, file: OnnxFile, coded: Mapping[str, TensorQuantization]) -> None:
        self._file, self._coded = file, coded
        self._own: dict[str, str] = {}
        self.writers = dict(file.writers)
        self.inputs = dict(file.inputs)

    def resume_from(self, values: Tensors) -> None:
        """Make inputs of these tensors, as they are stored."""
        for name, array in values.items():
            del self.writers[name]
            self.inputs[name] = make_value(name, array.dtype.name)

    def own(self, name: str) -> str:
        """Where the value that the graph itself gives a tensor now is."""
        return self._own.get(name, name)

    def feed(self, name: str, dtype: str, fed_dtype: str) -> str:
        """Make a new input, of `fed_dtype`, from which the readers of this tensor get their values."""
        fed, coding, writer = f"{name}#fed", self._coded.get(name), self.writers.get(name)
        dynamic = writer is not None and writer.op_type == "DynamicQuantizeLinear" and name == writer.output[0]
        replaced = list(writer.output) if writer and dynamic else [name]
        self._own |= {one: f"{one}#own" for one in replaced}
        if writer:
            moved = schema.NodeProto()
            moved.CopyFrom(writer)
            moved.output[:] = [self.own(one) for one in writer.output]
            self.add(moved)
        else:
            self.inputs[self.own(name)] = schema.ValueInfoProto(name=self.own(name), type=self.inputs.pop(name).type)
        self.inputs[fed] = make_value(fed, fed_dtype)
        if dynamic:
            self.add(make_node("DynamicQuantizeLinear", [fed], *replaced))
        elif not coding:
            self.add(make_node("Cast", [fed], name, to=CODES[dtype]))
        elif coding.accumulator:
            self.add(make_node("Div", [fed, coding.scale], f"{name}#steps"))
            self.add(make_node("Round", [f"{name}#steps"], f"{name}#whole"))
            self.add(make_node("Cast", [f"{name}#whole"], name, to=CODES[dtype]))
        else:
            if not coding.zero:
                self.add(make_constant(f"{name}#zero", np.zeros((), dtype)))
            self._recode("QuantizeLinear", [fed, self._scale(name, coding.scale), coding.zero or f"{name}#zero"], name)
        return fed

    def feed_constant(self, result: str, constant: str, dtype: str) -> str:
        """Make a new float32 input, which only the node that writes `result` reads in place of a constant."""
        fed, typed, node = f"{result}#kernel", f"{result}#typed kernel", schema.NodeProto()
        node.CopyFrom(self.writers[result])
        self.inputs[fed] = make_value(fed, "float32")
        if dtype == "float32":  # Even then a cast would copy it.
            typed = fed
        else:
            self.add(make_node("Cast", [fed], typed, to=CODES[dtype]))
        node.input[:] = [typed if name == constant else name for name in node.input]
        self.add(node)
        return fed

    def real(self, name: str) -> str:
        """The tensor that holds the real value which the graph gives this one."""
        own, real, coding = self.own(name), f"{name}#real", self._coded.get(name)
        if not coding:
            return own
        if coding.accumulator:
            self.add(make_node("Cast", [own], f"{name}#float", to=CODES["float32"]))
            self.add(make_node("Mul", [f"{name}#float", coding.scale], real))
        else:
            operands = [own, self._scale(name, self.own(coding.scale)), self.own(coding.zero)]
            self._recode("DequantizeLinear", [one for one in operands if one], real, name)
        return real

    def add(self, node: schema.NodeProto) -> None:
        self.writers |= {name: node for name in node.output if name}

    def _scale(self, name: str, scale: str) -> str:
        self.add(make_node("Cast", [scale], wide := f"{name}#{scale}", to=CODES["float32"]))
        return wide

    def _recode(self, kind: str, operands: list[str], result: str, name: str = "") -> None:
        coding = self._coded[name or result]
        axis = {} if coding.axis is None else {"axis": coding.axis}
        self.add(make_node(kind, operands, result, domain=coding.domain, **axis))
