"""Cutting an ONNX graph at some tensors, so that real values go in and come out there."""

from collections.abc import Mapping

from paritop.backends.onnxruntime.reading.model_file import OnnxFile
from paritop.backends.onnxruntime.reading.narrow_types import NARROW_FLOATS
from paritop.backends.onnxruntime.reading.nodes import CODES, Node, Tensor, make_node, make_value, rewired
from paritop.backends.onnxruntime.rounding.coding import Coding, Recoder
from paritop.core.onnx_schema import schema
from paritop.core.tensors import Tensors
from paritop.core.wire import ELEMENT_TYPES


class GraphCut:
    def __init__(self, file: OnnxFile, coded: Mapping[str, Coding], recoder: Recoder) -> None:
        self.coded, self._recoder = coded, recoder
        self._renamed: dict[str, str] = {}
        self.writers = dict(file.writers)
        self.inputs = dict(file.inputs)

    def resume_from(self, values: Tensors) -> None:
        """Make inputs of these tensors, as they are stored."""
        for name, array in values.items():
            del self.writers[name]
            self.inputs[name] = make_value(name, CODES[array.dtype.name])

    def own(self, name: str) -> str:
        """The current name of the value that the graph itself computes for a tensor."""
        return self._renamed.get(name, name)

    def feed(self, name: str, code: int, fed_code: int) -> str:
        """Make a new input, of the type `fed_code`, from which the readers of this tensor get their values."""
        fed, writer = f"{name}#fed", self.writers.get(name)
        is_dynamic = writer is not None and writer.op_type == "DynamicQuantizeLinear" and name == writer.output[0]
        self._set_aside(replaced := list(writer.output) if writer and is_dynamic else [name])
        self.inputs[fed] = make_value(fed, fed_code)
        if is_dynamic:
            self.add(make_node("DynamicQuantizeLinear", [fed], *replaced))
        elif name in self.coded:
            self.add(*self._recoder.quantizing(name, self.coded[name], fed, name, str))
        else:
            self.add(make_node("Cast", [fed], name, to=code))
        return fed

    def real(self, name: str) -> str:
        """The tensor that holds the real value which the graph gives this one, in a type that NumPy has."""
        own, real, code = self.own(name), f"{name}#real", self._recoder.types.get(name)
        if name in self.coded:
            self.add(*self._recoder.dequantizing(self.coded[name], own, real, self.own))
        elif code in NARROW_FLOATS and code not in ELEMENT_TYPES:
            self.add(make_node("Cast", [own], real, to=Tensor.FLOAT))
        else:
            return own
        return real

    def relay(self, name: str) -> str:
        """As `real`, for a model that is to be optimised.

        On x86, ONNX Runtime gives int8 Q/DQ groups their integer kernels only where a quantizer has one reader. So
        the real value is taken out on the way, and quantized again for the readers, which gives the same codes.
        """
        writer, coding = self.writers.get(name), self.coded.get(name)
        is_quantizer = writer is not None and writer.op_type == "QuantizeLinear" and name not in self._renamed
        if not (coding and is_quantizer and self._recoder.code(name, coding) == Tensor.INT8):
            return self.real(name)
        self._set_aside([name])
        self.add(make_node("Sum", [self.real(name)], relayed := f"{name}#relayed"))
        self.add(*self._recoder.quantizing(name, coding, relayed, name, str))
        return relayed

    def add(self, *nodes: Node) -> None:
        self.writers |= {name: node for node in nodes for name in node.output if name}

    def _set_aside(self, names: list[str]) -> None:
        """Let the writer of these tensors give them other names."""
        self._renamed |= {one: f"{one}#own" for one in names}
        if writer := self.writers.get(name := names[0]):
            self.add(rewired(writer, writer.input, [self.own(one) for one in writer.output]))
        elif name in self.inputs:
            self.inputs[self.own(name)] = schema.ValueInfoProto(name=self.own(name), type=self.inputs.pop(name).type)
