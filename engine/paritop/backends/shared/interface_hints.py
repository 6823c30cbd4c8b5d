"""What a graph reveals about its inputs and outputs: valid ids, calibrated ranges, pixel scale, dead ends."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace

from paritop.backends.shared import edge_hints
from paritop.backends.shared.hint_nodes import HintNode, HintRole
from paritop.backends.shared.operator_families import family_of, plain_type
from paritop.core.graph import OpFamily
from paritop.core.model import Signature
from paritop.core.tensors import TensorSpec

_SPATIAL = (OpFamily.CONV, OpFamily.POOL, OpFamily.RESIZE)
_KEEP_AXES = (OpFamily.ACTIVATION, OpFamily.ARITHMETIC, OpFamily.CAST, OpFamily.CONCAT, OpFamily.NORM, OpFamily.SOFTMAX)


class HintGraph:
    def __init__(self, nodes: Iterable[HintNode]) -> None:
        self._readers: dict[Hashable, list[HintNode]] = defaultdict(list)
        self._writer: dict[Hashable, HintNode] = {}
        self._nodes = list(nodes)
        for node in self._nodes:
            for tensor in node.inputs:
                self._readers[tensor].append(node)
            self._writer.update(dict.fromkeys(node.outputs, node))

    def signature(
        self, name: str, inputs: Sequence[tuple[Hashable, TensorSpec]], outputs: Sequence[tuple[Hashable, TensorSpec]]
    ) -> Signature:
        """The specs, with all that the graph adds to them."""
        varying = self._downstream([tensor for tensor, _ in inputs], values_only=True)
        ends = {tensor for tensor, _ in outputs}
        reached = self._downstream([tensor for tensor, _ in inputs], values_only=False)
        nodes = [node for node in self._nodes if not reached.isdisjoint(node.inputs)]
        return Signature(
            name=name,
            inputs=tuple(self._input(tensor, spec, ends) for tensor, spec in inputs),
            outputs=tuple(self._output(tensor, spec, tensor in varying) for tensor, spec in outputs),
            named_sizes=edge_hints.named_sizes(nodes, varying),
            largest_clip=edge_hints.largest_clip(nodes, varying),
            has_pooling=any(family_of(node.operator) is OpFamily.POOL for node in nodes),
            has_attention=self._has_attention(nodes),
            branches=edge_hints.branches(nodes, varying),
        )

    def _has_attention(self, nodes: Sequence[HintNode]) -> bool:
        """It is fused, or else a product follows a softmax."""
        weights = [each for node in nodes if family_of(node.operator) is OpFamily.SOFTMAX for each in node.outputs]
        after = self._downstream(weights, values_only=True)
        return any(
            "attention" in node.operator.lower()
            or (family_of(node.operator) is OpFamily.DENSE and not after.isdisjoint(node.inputs))
            for node in nodes
        )

    def _input(self, tensor: Hashable, spec: TensorSpec, ends: set[Hashable]) -> TensorSpec:
        users = list(self._users(tensor, {HintRole.MOVE}))
        limits = [int(node.number) for node in users if node.role is HintRole.LOOKUP]
        arithmetic = list(self._users(tensor, {HintRole.MOVE, HintRole.SHIFT}))
        pixels = any(
            (node.role is HintRole.SCALE and 1 / 300 < node.number < 1 / 50)
            or (node.role is HintRole.SHIFT and -140 < node.number < -90)
            for node in arithmetic
        )
        connected = bool(self._downstream([tensor], values_only=False) & ends)
        copies = [tensor, *(output for node in users if node.role is HintRole.MOVE for output in node.outputs)]
        readers = [node for copy in copies for node in self._readers[copy]]
        spec = replace(
            spec,
            id_limit=min(limits, default=None),
            pixels=pixels,
            connected=connected,
            thresholds=edge_hints.thresholds(tensor, self._readers),
            is_selector=edge_hints.is_selector(readers),
            is_length=edge_hints.is_length(readers),
            sets_sizes=edge_hints.sets_sizes(self._downstream([tensor], values_only=True), self._readers),
        )
        return _with_grid(spec, users, float_side=HintRole.QUANTIZE)

    def _output(self, tensor: Hashable, spec: TensorSpec, connected: bool) -> TensorSpec:
        writer, seen = self._writer.get(tensor), {tensor}
        while writer and writer.role is HintRole.MOVE and len(writer.data) == 1 and writer.data[0] not in seen:
            seen.add(writer.data[0])
            writer = self._writer.get(writer.data[0])
        spec = replace(spec, connected=connected, in_formats_layout=self._follows_spatial_operator(tensor))
        return _with_grid(spec, [writer] if writer else [], float_side=HintRole.DEQUANTIZE)

    def _follows_spatial_operator(self, tensor: Hashable) -> bool:
        pending, seen = [tensor], {tensor}
        while pending:
            if writer := self._writer.get(pending.pop()):
                if (family := family_of(writer.operator)) in _SPATIAL:
                    return True
                if family in _KEEP_AXES or writer.operator == "Result":
                    pending += set(writer.inputs) - seen
                    seen.update(writer.inputs)
        return False

    def _users(self, start: Hashable, through: set[HintRole]) -> Iterator[HintNode]:
        """The nodes that get the values of `start`, directly or through nodes of these roles."""
        pending, seen = [start], {start}
        while pending:
            tensor = pending.pop()
            for node in self._readers[tensor]:
                if tensor in node.data:
                    yield node
                    if node.role in through:
                        pending += set(node.outputs) - seen
                        seen.update(node.outputs)

    def _downstream(self, starts: list[Hashable], values_only: bool) -> set[Hashable]:
        pending, seen = list(starts), set(starts)
        while pending:
            for node in self._readers[pending.pop()]:
                if not (node.role is HintRole.SHAPE if values_only else _keeps_alive(node)):
                    pending += set(node.outputs) - seen
                    seen.update(node.outputs)
        return seen


def _keeps_alive(node: HintNode) -> bool:
    """Exporters drop an input that nothing reads, so people multiply it by zero and add that to an output."""
    return plain_type(node.operator) in ("mul", "multiply") and list(node.constants) == [0]


def _with_grid(spec: TensorSpec, neighbours: list[HintNode], float_side: HintRole) -> TensorSpec:
    """Take the grid of the operator beside a tensor, which is quantized if it is on the integer side."""
    is_float = spec.dtype.startswith("float")
    grids = [node.grid for node in neighbours if node.grid and (node.role in (float_side, HintRole.ROUND)) == is_float]
    if spec.grid or not grids:
        return spec
    widest = max(grids, key=lambda grid: grid.span[1] - grid.span[0])
    return replace(spec, grid=widest, quantized=not is_float)
