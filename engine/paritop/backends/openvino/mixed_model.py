"""An OpenVINO model in which some layers are in float32.

Every quantizer stays where it is. The layers that are listed read past it, and saving leaves out what nothing reads.
"""

from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

import numpy as np

from paritop.backends.openvino.folding import CONVERTS, as_constant
from paritop.backends.openvino.graph_reader import IrGraph
from paritop.backends.openvino.layers import FLOATS, NARROW_FLOATS, IrLayer, IrPort, bodies_of, with_bodies
from paritop.backends.openvino.rewriting import counterparts, float_constant, is_packed, unrounded, widen
from paritop.backends.openvino.shortcuts import GROUP_SIZE
from paritop.backends.openvino.startup import ov
from paritop.backends.shared.mix_plans import carries_grid, is_needless, regridded
from paritop.backends.shared.operator_families import family_of, kind_of
from paritop.core.graph import NumberType, OpFamily
from paritop.core.mixing import MixPlan
from paritop.core.tensors import Array, Tensors

_OF_STATE = ("Assign", "ReadValue")


class MixedModel:
    def __init__(self, model: Any, found: IrGraph, names: Mapping[IrLayer, str], plan: MixPlan, constants: Tensors):
        """`found` was read from the model, whose layers have unique names by now. `names` are those in its file."""
        self._found, self._plan = found, plan
        self._listed = set(with_bodies([found.layer_of[name] for name in plan.activations]))
        self._grids = regridded(plan, found.graph.grids)
        given = {found.names.keys[name]: values for name, values in constants.items()}
        self._given = {port: values for port, values in given.items() if not is_packed(port)}
        self.model = model.clone()
        self._nodes = counterparts(self.model, found.layers)
        self._spare = cache(lambda: counterparts(model.clone(), found.layers))
        """Gives a second copy of each layer, for those that are needed twice. The binding cannot copy one alone."""
        self._stored: dict[IrPort, Any] = {}
        """Where a tensor now is in the type that it had, if not where it was."""
        self._floats: dict[IrPort, Callable[[], Any]] = {}
        """For each tensor that can be had without the file's rounding, what adds the layers that give it."""
        self._made: dict[IrPort, Any] = {}
        """The float tensors of `_floats` that have been added, because something reads them."""
        self._stand_ins: list[tuple[IrLayer, Any]] = []
        for port, values in self._given.items():
            self._floats[port] = partial(self._stand_in, port, values)
        self._rewrite(found.layers, in_float=False)
        for layer, node in self._nodes.items():
            if layer.type == "ShapeOf" and layer.reads[0] in self._made:  # No quantizer is kept for this alone.
                node.input(0).replace_source_output(self._made[layer.reads[0]])
        self._name(names)
        if any(map(self._meets_compressed_weights, self._listed)):
            self.model.set_rt_info("0", GROUP_SIZE)

    def _rewrite(self, layers: list[IrLayer], in_float: bool) -> None:
        """Rewrite these layers. `in_float` says that they are the body of a layer that takes and gives float32."""
        for layer in (each for each in layers if each not in self._found.decoders):
            node = self._nodes[layer]
            if layer.type == "Parameter":
                if in_float:
                    self._put_in_float(layer, node)
            elif layer.type == "Result":
                self._end(layer, node, in_float)
            elif self._passes_on(layer):
                self._keep(layer, node)
                self._bypass(layer, node)
            elif layer.type in (*_OF_STATE, "ShapeOf") or not (
                layer in self._listed or self._reads_new_constant(layer)
            ):
                self._keep(layer, node)
            else:
                self._put_in_float(layer, node)

    def _reads_new_constant(self, layer: IrLayer) -> bool:
        return any(port in self._given for port in layer.reads)

    def _passes_on(self, layer: IrLayer) -> bool:
        """Whether it computes nothing. NNCF puts a kernel's quantizer before the layers that only move its input."""
        if layer in self._found.quantizers or layer in self._found.code_casts:
            return True
        is_light = layer.type in CONVERTS or carries_grid(kind_of(layer.type), family_of(layer.type))
        return is_light and not self._reads_new_constant(layer)

    def _keep(self, layer: IrLayer, node: Any) -> None:
        for at, port in enumerate(layer.reads):
            if port in self._given and layer.type in _OF_STATE:
                node.input(at).replace_source_output(_as_type(self._real(port), port.element))
            elif port in self._stored:
                node.input(at).replace_source_output(self._stored[port])
        for body in layer.bodies:
            self._rewrite(body, in_float=False)
        if grid := self._grids.get(self._found.names.of.get(IrPort(layer), "")):
            self._calibrate(layer, node, np.array(grid.span))

    def _calibrate(self, layer: IrLayer, node: Any, span: Any) -> None:
        """Give a quantizer its new range. One that gives codes keeps its range, which is that of their type."""
        quantizer = self._found.quantizers[layer]
        if not quantizer.gives_codes:
            factor, shift = quantizer.line or (1, 0)
            for at, limit in enumerate([*((each - shift) / factor for each in span), *span], 1):
                node.input(at).replace_source_output(_as_type(as_constant(limit).output(0), layer.elements[0]))

    def _put_in_float(self, layer: IrLayer, node: Any) -> None:
        for at, port in enumerate(layer.reads):
            is_unrounded = layer in self._listed or port in self._given
            node.input(at).replace_source_output(self._real(port) if is_unrounded else self._widened(port))
        for body in layer.bodies:
            self._rewrite(body, in_float=True)
        widen(layer, node)
        for port in (each for each in layer.ports if each.element in NARROW_FLOATS):
            self._floats[port] = partial(node.output, port.at)
            self._stored[port] = _as_type(node.output(port.at), port.element)

    def _bypass(self, layer: IrLayer, node: Any) -> None:
        is_widened = layer.elements[0] == "f32" and layer.reads[0] in self._floats
        is_narrowed = layer.elements[0] in NARROW_FLOATS or layer in self._found.code_casts
        if layer in self._found.quantizers:
            self._floats[IrPort(layer)] = partial(self._without_quantizer, layer, node)
        elif layer.type in CONVERTS and (is_widened or is_narrowed):
            self._floats[IrPort(layer)] = lambda: _as_type(self._real(layer.reads[0]), "f32")
        elif any(port in self._floats for port in layer.reads):
            twin = cache(partial(self._twin, layer))
            self._floats |= {port: partial(lambda at: twin().output(at), port.at) for port in layer.ports}

    def _without_quantizer(self, layer: IrLayer, node: Any) -> Any:
        quantizer, source = self._found.quantizers[layer], layer.reads[0]
        clip = self._plan.clips.get(self._found.names.of[IrPort(layer)])
        clip = None if not clip or is_needless(clip, kind_of(source.layer.type)) else clip
        real = unrounded(self._real(source), layer, quantizer, clip)
        if clip and not quantizer.line:  # One clip serves all readers, as in the source.
            node.input(0).replace_source_output(_as_type(real, source.element))
        return real

    def _twin(self, layer: IrLayer) -> Any:
        twin = self._spare()[layer]
        for at, port in enumerate(layer.reads):
            twin.input(at).replace_source_output(self._real(port))
        widen(layer, twin)
        self._stand_ins.append((layer, twin))
        return twin

    def _stand_in(self, port: IrPort, values: Array) -> Any:
        self._stand_ins.append((port.layer, node := float_constant(port, values)))
        return node.output(0)

    def _end(self, layer: IrLayer, result: Any, in_float: bool) -> None:
        (port,), names = layer.reads, result.output(0).get_names()
        if in_float:
            value = self._real(port)
        elif port.element in FLOATS and (port in self._given or self._is_written_by_listed(port)):
            value = _as_type(self._real(port), port.element)
        else:
            value = self._as_stored(port)
        if value != (own := result.input_value(0)):
            own.set_names(own.get_names() - names)
            if value.get_node().get_type_name() == "Parameter":  # It cannot take the output's names as well.
                value = ov.opset13.convert(value, value.get_element_type()).output(0)
            result.input(0).replace_source_output(value)
            result.validate_and_infer_types()
            result.output(0).set_names(names or {self._found.names.of[port]})
        result.validate_and_infer_types()

    def _is_written_by_listed(self, port: IrPort) -> bool:
        layer = port.layer
        if layer in self._found.quantizers or layer.type in CONVERTS:
            return self._is_written_by_listed(layer.reads[0])
        return layer in self._listed

    def _real(self, port: IrPort) -> Any:
        if port not in self._floats:
            return self._widened(port)
        if port not in self._made:
            self._made[port] = self._floats[port]()
        return self._made[port]

    def _widened(self, port: IrPort) -> Any:
        return _as_type(self._as_stored(port), "f32" if port.element in NARROW_FLOATS else port.element)

    def _as_stored(self, port: IrPort) -> Any:
        return self._stored[port] if port in self._stored else self._nodes[port.layer].output(port.at)

    def _name(self, names: Mapping[IrLayer, str]) -> None:
        """Restore the layers' names. A layer that stands in for one that is no longer read takes its names."""
        live = {node.get_name() for node in _all_nodes(self.model)}
        for layer, node in self._nodes.items():
            node.set_friendly_name(names[layer])
        outputs = {name for port in self.model.outputs for name in port.get_names()}
        for layer, node in self._stand_ins:
            suffix = "/float" if self._nodes[layer].get_name() in live else ""
            node.set_friendly_name(names[layer] + suffix)
            for port in layer.ports:
                own, given = node.output(port.at), port.output.get_names() - outputs
                own.set_names({name + suffix for name in given} | (own.get_names() & outputs))

    def _meets_compressed_weights(self, layer: IrLayer) -> bool:
        """Whether it is a product with int8 or int4 weights.

        OpenVINO's CPU rounds the activations of such a product on the fly, unless the file tells it not to.
        """
        kept = (self._found.names.of[port] for port in layer.reads if port not in self._given)
        stored = map(self._found.graph.constants.get, kept)
        is_compressed = any(each and each.stored_as in (NumberType.INT8, NumberType.INT4) for each in stored)
        return is_compressed and family_of(layer.type) in (OpFamily.CONV, OpFamily.DENSE)


def _as_type(value: Any, element: str) -> Any:
    is_there = value.get_element_type().to_string() == element
    return value if is_there else ov.opset13.convert(value, element).output(0)


def _all_nodes(model: Any) -> list[Any]:
    nodes = model.get_ops()
    return [*nodes, *(inner for node in nodes for body in bodies_of(node) for inner in _all_nodes(body))]
