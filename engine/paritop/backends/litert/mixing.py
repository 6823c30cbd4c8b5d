"""Rewriting a TFLite subgraph so that some of its operators round less."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from paritop.backends.litert import integer_kernels
from paritop.backends.litert.forms import TfliteForms, same_form
from paritop.backends.litert.kernels import KERNELS, converts, copies_codes, is_rounded, variable_uses
from paritop.backends.litert.ranges import recalibrated, takes_other_ranges
from paritop.backends.litert.rewriting import blank, conversion, holding, in_float
from paritop.backends.litert.subgraph import TfliteOperator, TfliteSubgraph, TfliteTensor
from paritop.backends.shared.unique_names import fresh
from paritop.core.activations import Activations
from paritop.core.mapped_arrays import ArrayReader
from paritop.core.mixing import MixPlan


def mixed(top: TfliteSubgraph, plan: MixPlan, shares_variables: bool) -> TfliteSubgraph:
    """The subgraph with a plan's changes.

    `shares_variables` says that other signatures may use its variables, whose types must then stay.
    """
    listed = _listed(top, plan)
    for uses in variable_uses(top).values():
        if shares_variables or not all(operator in listed for operator, _ in uses):
            listed |= dict.fromkeys(operator for operator, _ in uses)
    result = _SubgraphMixer(top, plan, listed, in_float=False).mixed()
    _name_uniquely(result)
    return result


def _listed(top: TfliteSubgraph, plan: MixPlan) -> dict[TfliteOperator, Activations | None]:
    """The activation type of each operator of the plan, and of those in its bodies. None if it has to stay."""
    listed: dict[TfliteOperator, Activations | None] = {}

    def visit(subgraph: TfliteSubgraph, inherited: Activations | None) -> None:
        for operator in subgraph.operators:
            wanted = plan.activations.get(operator.name, inherited)
            if operator.calls and any(is_rounded(each) and each.name in plan.constants for each in operator.operands):
                wanted = wanted or Activations.FLOAT
            if operator.unknown:
                listed[operator] = wanted = None
            elif wanted:
                listed[operator] = wanted
            for body in operator.bodies:
                visit(body, wanted)

    visit(top, None)
    return listed


def _name_uniquely(top: TfliteSubgraph) -> None:
    """Give each tensor a unique name. A shared name stays with the first that an operator of the conversion writes."""
    operators = sorted(top.all_operators(), key=lambda each: not each.name)
    tensors = [*top.inputs, *top.outputs, *(each for one in operators for each in one.outputs)]
    tensors += [each for one in operators for each in one.operands]
    taken: set[str] = set()
    for tensor in dict.fromkeys(tensors):
        tensor.name = fresh(tensor.name or "constant", taken)


class _SubgraphMixer:
    """Applies a plan to one subgraph, without changing the conversion in place.

    Each operator writes one form of a tensor. Other forms, and the conversion's own quantizers and decoders, are
    written only once something reads them.
    """

    def __init__(
        self,
        subgraph: TfliteSubgraph,
        plan: MixPlan,
        listed: Mapping[TfliteOperator, Activations | None],
        in_float: bool,
    ) -> None:
        """`in_float` is for a body whose caller now hands it floats."""
        self._subgraph, self._plan, self._listed, self._ends_in_float = subgraph, plan, listed, in_float
        self._forms, self._read = TfliteForms(), ArrayReader()
        self._written: dict[TfliteTensor, TfliteTensor] = {}
        self._rounded_forms: dict[TfliteTensor, TfliteTensor] = {}
        self._freed = set(subgraph.inputs if in_float else ())
        """The tensors that are no longer rounded where they are written."""
        self._replaced = {each for one in subgraph.operators for each in one.operands if each.name in plan.constants}
        """The constants of the plan, and the tensors that merely rearrange them."""
        self._kernels: dict[TfliteOperator, Activations] = {}
        """The types of the operators that get another kernel."""
        self._choose_kernels()
        self._ranged = recalibrated(subgraph, plan.ranges, set(subgraph.operators) - self._kernels.keys())
        for operator in subgraph.operators:
            if takes_other_ranges(operator) and not integer_kernels.holds_bias(operator, self._ranged):
                self._kernels.setdefault(operator, Activations.FLOAT)

    def _choose_kernels(self) -> None:
        tables: set[TfliteTensor] = set()
        for operator in self._subgraph.operators:
            wanted, rounded = self._listed.get(operator), list(filter(is_rounded, operator.operands))
            if operator.decodes or (operator in self._listed and not wanted):
                continue
            if converts(operator):
                if wanted or operator.operands[0] in self._freed:
                    self._freed.update(operator.outputs)
                continue
            has_new_constants = not self._replaced.isdisjoint(rounded)
            selects = operator.type in KERNELS and KERNELS[operator.type].copies and bool(rounded)
            if selects and all(each.is_constant or each in tables for each in rounded):
                tables.update(operator.outputs)  # It rounds nothing, and is far cheaper before DEQUANTIZE than after.
                wanted = Activations.FLOAT if has_new_constants or not self._freed.isdisjoint(rounded) else None
                if has_new_constants and all(each.is_constant or each in self._replaced for each in operator.operands):
                    self._replaced.update(operator.outputs)
            if wanted:
                self._freed.update(operator.outputs)
            if wanted is Activations.INT16 and not has_new_constants and integer_kernels.has_int16_kernel(operator):
                if any(each.coding and each.dtype != "int16" for each in operator.outputs):
                    self._kernels[operator] = wanted
            elif wanted or has_new_constants:
                self._kernels[operator] = Activations.FLOAT

    def mixed(self) -> TfliteSubgraph:
        subgraph = self._subgraph
        inputs = [self._written.setdefault(each, self._end(each)) for each in subgraph.inputs]
        for operator in subgraph.operators:
            if not operator.decodes and not converts(operator):
                self._write(operator)
        outputs: dict[TfliteTensor, TfliteTensor] = {}
        for tensor in dict.fromkeys(subgraph.outputs):
            outputs[tensor] = self._output(tensor, [*inputs, *outputs.values()])
        results = [outputs[each] for each in subgraph.outputs]
        return replace(subgraph, inputs=inputs, outputs=results, operators=self._forms.operators, tensors=[])

    def _end(self, tensor: TfliteTensor) -> TfliteTensor:
        return _unrounded(tensor) if self._ends_in_float else replace(tensor)

    def _output(self, tensor: TfliteTensor, other_ends: list[TfliteTensor]) -> TfliteTensor:
        end = self._end(tensor)
        result = self._finest(tensor) if tensor in self._freed else self._rounded(tensor)
        result = self._forms.converted(result, end)
        if result.name == tensor.name:
            return result
        if result.is_constant or result in other_ends:
            self._forms.add(conversion(result, result := blank(end, end.dtype, end.coding)))
        result.name = tensor.name
        return result

    def _write(self, operator: TfliteOperator) -> None:
        kernel = self._kernels.get(operator)
        body = partial(self._body, in_float=kernel is Activations.FLOAT)
        if kernel is Activations.FLOAT:
            is_freed = bool(self._listed.get(operator)) or not self._freed.isdisjoint(operator.outputs)
            inputs = [each and self._real(each, is_freed) for each in operator.inputs]
            *before, made = in_float(operator, inputs, list(map(_unrounded, operator.outputs)), body)
            self._forms.operators += before
        elif kernel:
            made = self._in_int16(operator)
        elif takes_other_ranges(operator):
            made = self._in_own_type(operator)
        else:
            inputs = [each and self._forms.converted(self._rounded(each), each) for each in operator.inputs]
            calls = {key: list(map(body, bodies)) for key, bodies in operator.calls.items()}
            made = replace(operator, inputs=inputs, outputs=[replace(each) for each in operator.outputs], calls=calls)
        ends = list(zip(operator.outputs, made.outputs, strict=True))
        clips = [None if same_form(old, new) else self._plan.clips.get(old.name) for old, new in ends]
        self._forms.add(made, *clips[:1])
        for (old, new), limits in zip(ends, clips, strict=True):
            self._written[old] = self._forms.clipped(new, limits)

    def _body(self, body: TfliteSubgraph, in_float: bool) -> TfliteSubgraph:
        return _SubgraphMixer(body, self._plan, self._listed, in_float).mixed()

    def _in_own_type(self, operator: TfliteOperator) -> TfliteOperator:
        inputs = [each and self._rounded(each) for each in operator.inputs]
        outputs = [replace(self._ranged.get(each, each)) for each in operator.outputs]
        return self._on_integers(operator, inputs, outputs)

    def _in_int16(self, operator: TfliteOperator) -> TfliteOperator:
        places = integer_kernels.weighted_sum(operator)
        sources = {
            at: self._finest(each)
            for at, each in enumerate(operator.inputs)
            if each and each.coding and (not places or at == places.data)
        }
        outputs = [integer_kernels.int16_result(operator, self._ranged.get(each, each)) for each in operator.outputs]
        inputs: list[TfliteTensor | None] = []
        for at, tensor in enumerate(operator.inputs):
            if not tensor or not (source := sources.get(at)):
                inputs.append(tensor and self._rounded(tensor))
                continue
            like = integer_kernels.widened(source if source.coding else self._ranged.get(tensor, tensor))
            if copies_codes(operator) and len(sources) > 1:
                like = blank(source, "int16", outputs[0].coding)
            elif copies_codes(operator):
                outputs = [blank(each, "int16", like.coding) for each in outputs]
            inputs.append(self._forms.converted(source, like))
        return self._on_integers(operator, inputs, outputs)

    def _on_integers(
        self, operator: TfliteOperator, inputs: list[TfliteTensor | None], outputs: list[TfliteTensor]
    ) -> TfliteOperator:
        if copies_codes(operator):
            dtype, coding = outputs[0].dtype, outputs[0].coding
            inputs = [
                self._forms.converted(each, blank(each, dtype, coding)) if each and each.coding else each
                for each in inputs
            ]
            outputs = [blank(each, dtype, coding) if each.coding else each for each in outputs]
        return integer_kernels.on_tensors(operator, inputs, outputs)

    def _real(self, tensor: TfliteTensor, is_freed: bool) -> TfliteTensor:
        """The form of a tensor that a float kernel reads."""
        if tensor.table.isVariable:
            return self._written.setdefault(tensor, _unrounded(tensor))
        source = self._finest(tensor) if is_freed or tensor in self._replaced else self._rounded(tensor)
        return self._forms.in_float(source) if is_rounded(source) else source

    def _finest(self, tensor: TfliteTensor) -> TfliteTensor:
        """The form of a tensor as it was computed, before any quantizer."""
        if tensor not in self._written:
            writer = self._subgraph.writers.get(tensor)
            if tensor.name in self._plan.constants:
                self._written[tensor] = holding(tensor, partial(self._read, self._plan.constants[tensor.name]))
            elif not writer:
                self._written[tensor] = replace(tensor)
            elif writer.decodes:
                self._written[tensor] = replace(tensor)
                inputs = [each and self._finest(each) for each in writer.inputs]
                self._forms.add(replace(writer, inputs=inputs, outputs=[self._written[tensor]]))
            else:
                source = self._finest(writer.operands[0])
                self._written[tensor] = self._forms.clipped(source, self._plan.clips.get(tensor.name))
        return self._written[tensor]

    def _rounded(self, tensor: TfliteTensor) -> TfliteTensor:
        """The form of a tensor in the type that it has in the conversion."""
        if tensor not in self._rounded_forms:
            like, writer = self._ranged.get(tensor, tensor), self._subgraph.writers.get(tensor)
            if not writer or writer.decodes or not converts(writer):
                result = self._forms.converted(self._finest(tensor), like)
            elif tensor in self._freed:
                result = self._forms.converted(self._finest(tensor), like, tensor.name)
            else:
                source = self._rounded(writer.operands[0])
                self._forms.add(replace(writer, inputs=[source], outputs=[result := replace(like)]))
                if tensor in self._ranged or not (tensor.coding or same_form(source, writer.operands[0])):
                    result = self._forms.clipped(result, self._plan.clips.get(tensor.name))
            self._rounded_forms[tensor] = result
        return self._rounded_forms[tensor]


def _unrounded(tensor: TfliteTensor) -> TfliteTensor:
    return blank(tensor) if is_rounded(tensor) else replace(tensor)
