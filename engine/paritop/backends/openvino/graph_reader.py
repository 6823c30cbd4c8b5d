"""Reading an OpenVINO model as a `Graph`."""

import math
from collections.abc import Iterator

import numpy as np

from paritop.backends.openvino import model_file, operators
from paritop.backends.openvino.constants import IrConstants
from paritop.backends.openvino.folding import CONVERTS
from paritop.backends.openvino.layers import DTYPES, FLOATS, NARROW_FLOATS, IrLayer, IrPort, read_layers, with_bodies
from paritop.backends.openvino.quantizers import IrQuantizer, quantizer_of
from paritop.backends.openvino.startup import ov
from paritop.backends.shared.operator_families import family_of, kind_of
from paritop.backends.shared.unique_names import UniqueTensorNames, uniquely_named
from paritop.core.graph import Graph, NumberType, Op, OpFamily, coarsest

_VALUES_READ = {"ShapeOf": 0, "ConvertLike": 1, "RandomUniform": 0}
"""How many of its first operands a layer reads the values of, if not all."""
_BYTES = ("i8", "u8", "i4", "u4")


class IrGraph:
    """The graph, and the layer or port that each of its names stands for."""

    def __init__(self, opened: model_file.OpenedModel) -> None:
        self.layers = read_layers(opened.model)
        every = list(with_bodies(self.layers))
        self.stored = IrConstants(every)
        self.quantizers: dict[IrLayer, IrQuantizer] = {}
        """The quantizers on activations, if their rounding can be taken out."""
        self.code_casts: dict[IrLayer, NumberType] = {}
        """The Convert layers that put the codes of those quantizers into an integer type."""
        self._captured = dict(pair for layer in every for pair in _captured(layer))
        self.names = self._named(opened, every)
        self.decoders: set[IrLayer] = set()
        """The layers that hold or decode constants, and those that only these read."""
        for layer in reversed(every):
            if layer.is_stored and (IrPort(layer) in self.stored or self.decoders.issuperset(layer.readers)):
                self.decoders.add(layer)
        shown = [layer for layer in every if layer not in self.decoders and layer.type not in ("Parameter", "Result")]
        for layer in shown:
            self._note_quantizer(layer)
        top = set(self.layers)
        outer, inner = [each for each in shown if each in top], [each for each in shown if each not in top]
        first = [*(self._op(layer, is_readable=True) for layer in outer), *self.names.copies()]
        ops = uniquely_named([*first, *map(self._op, inner)])
        self.layer_of = {op.name: layer for op, layer in zip(ops, outer, strict=False)}
        self.layer_of |= {op.name: layer for op, layer in zip(ops[len(first) :], inner, strict=True)}
        read = (port for layer in (*shown, *(each for each in every if each.type == "Result")) for port in layer.reads)
        shapes = {name: port.shape for port, name in self.names.of.items()}
        self.graph = Graph(
            ops=ops[: len(first)],
            bodies=ops[len(first) :],
            constants={
                self.names.of[port]: self.stored.described(port) for port in dict.fromkeys(read) if port in self.stored
            },
            grids={
                self.names.of[IrPort(layer)]: grid for layer, each in self.quantizers.items() if (grid := each.grid())
            },
            state=self._state(shown),
            elements={} if None in shapes.values() else {name: math.prod(each or ()) for name, each in shapes.items()},
            has_float_copy=True,
        )

    def _named(self, opened: model_file.OpenedModel, every: list[IrLayer]) -> UniqueTensorNames[IrPort]:
        by_node = {layer.node.get_name(): layer for layer in self.layers if layer.type in ("Parameter", "Result")}
        starts, ends = opened.model.get_parameters(), opened.model.get_results()
        ports = [(IrPort(by_node[starts[at].get_name()]), name) for name, at in opened.inputs.items()]
        ports += [(by_node[ends[at].get_name()].reads[0], name) for name, at in opened.outputs.items()]
        inner = (
            port for layer in dict.fromkeys((*self.layers, *every)) if layer.type != "Result" for port in layer.ports
        )
        return UniqueTensorNames(ports, ((port, model_file.names(port.output)[0]) for port in inner))

    def _note_quantizer(self, layer: IrLayer) -> None:
        if (quantizer := quantizer_of(layer)) is None:
            return
        users = _users(layer) if quantizer.gives_codes else []
        casts = [each for each in users if each.type in CONVERTS and each.elements[0] not in FLOATS]
        if not all(_holds(cast, quantizer) and all(map(_takes_floats_too, _users(cast))) for cast in casts):
            return
        self.quantizers[layer] = quantizer
        self.code_casts |= dict.fromkeys(casts, quantizer.rounds_to)

    def _name(self, port: IrPort) -> str:
        while port in self._captured:
            port = self._captured[port]
        return self.names.of[port]

    def _op(self, layer: IrLayer, is_readable: bool = False) -> Op:
        family, operands = operators.family(layer), tuple(map(self._name, layer.reads))
        kernel = operators.kernel_place(layer, family)
        rows = operators.table_rows(layer) if family is OpFamily.LOOKUP and layer.type == "Gather" else None
        return Op(
            name=layer.node.get_friendly_name(),
            type=layer.type,
            kind=kind_of(layer.type),
            family=family,
            operands=operands,
            inputs=operands[: _VALUES_READ.get(layer.type)],
            outputs=tuple(self.names.of[port] for port in layer.ports),
            attributes=operators.attributes(layer, family),
            weights=0 if kernel is None else math.prod(layer.reads[kernel].shape or (0,)),
            ids=None if rows is None else (operands[1], rows),
            condition=model_file.names(layer.reads[0].output)[0] if layer.type == "If" and is_readable else "",
            arithmetic=self._arithmetic(layer),
        )

    def _arithmetic(self, layer: IrLayer) -> NumberType:
        if layer in self.quantizers:
            return self.quantizers[layer].rounds_to
        if kind_of(layer.type) == "fakequantize" or _computes_on_codes(layer):
            return NumberType.UNKNOWN
        elements = [*layer.elements, *(port.element for port in layer.reads[: _VALUES_READ.get(layer.type)])]
        inner = (self._arithmetic(each) for body in layer.bodies for each in body if not each.is_stored)
        own = (NARROW_FLOATS[each] for each in elements if each in NARROW_FLOATS)
        return coarsest([self.code_casts.get(layer, NumberType.FP32), *own, *inner])

    def _state(self, layers: list[IrLayer]) -> tuple[tuple[str, str], ...]:
        read = {each.given["variable_id"]: each for each in layers if each.type == "ReadValue"}
        pairs = ((each, read.get(each.given["variable_id"])) for each in layers if each.type == "Assign")
        return tuple((self._name(first.reads[0]), self._name(IrPort(then))) for first, then in pairs if then)


def _captured(layer: IrLayer) -> Iterator[tuple[IrPort, IrPort]]:
    """Each input of its bodies that is a tensor from outside, unchanged, with that tensor."""
    for at, body in enumerate(layer.bodies):
        place = (at,) if layer.type == "If" else ()
        starts, by_node = layer.node.get_function(*place).get_parameters(), {x.node.get_name(): x for x in body}
        for each in layer.node.get_input_descriptions(*place):
            if isinstance(each, ov.op.util.InvariantInputDescription):
                yield IrPort(by_node[starts[each.body_parameter_index].get_name()]), layer.reads[each.input_index]


def _holds(cast: IrLayer, quantizer: IrQuantizer) -> bool:
    """Whether the type that it converts to has room for all the codes."""
    grid, dtype = quantizer.grid(), np.dtype(DTYPES.get(cast.elements[0], "bool"))
    return bool(
        grid and dtype.kind in "iu" and np.iinfo(dtype).min <= grid.span[0] < grid.span[1] <= np.iinfo(dtype).max
    )


def _users(layer: IrLayer) -> list[IrLayer]:
    """The layers that read its values, perhaps once those have been moved about."""
    found: list[IrLayer] = []
    for each in layer.readers:
        moves = family_of(each.type) is OpFamily.MOVE and all(port.layer is not layer for port in each.reads[1:])
        found += _users(each) if moves else [each]
    return found


def _takes_floats_too(layer: IrLayer) -> bool:
    return layer.type in ("Result", "ShapeOf") or (layer.type in CONVERTS and layer.elements[0] in FLOATS)


def _computes_on_codes(layer: IrLayer) -> bool:
    """Whether it is an integer product, or a lookup of bytes that become floats, as a quantized ONNX file has."""
    if layer.type == "Gather" and layer.reads[0].layer.is_stored and layer.elements[0] in _BYTES:
        return any(each.type in CONVERTS and each.elements[0] in FLOATS for each in layer.readers)
    return family_of(layer.type) in (OpFamily.CONV, OpFamily.DENSE) and layer.elements[0] in ("i32", *_BYTES)
