"""What a graph reveals about its inputs and outputs: valid ids, calibrated ranges, pixel scale, dead ends."""

import math
import statistics
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from paritop.backends.shared.interface import edges
from paritop.backends.shared.interface.flow import QUANTIZERS, Codings, DataFlow
from paritop.backends.shared.interface.windows import Windows
from paritop.core.graph import Graph, Op, OpFamily
from paritop.core.signature import Signature
from paritop.core.tensors import TensorSpec

_SPATIAL = (OpFamily.CONV, OpFamily.POOL, OpFamily.RESIZE)
_KEEP_AXES = (OpFamily.ACTIVATION, OpFamily.ARITHMETIC, OpFamily.CAST, OpFamily.CONCAT, OpFamily.NORM, OpFamily.SOFTMAX)
_NARROW_HEAD, _FEWEST_HEADS = 8, 4
_WHITES = (255, 256, 127.5, 128)
"""What pixels are divided by, unless their mean is taken off first."""


def signature_of(
    graph: Graph, name: str, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec], codings: Codings | None = None
) -> Signature:
    """The specs, with all that the graph adds to them."""
    flow, starts, ends = DataFlow(graph, codings), [spec.name for spec in inputs], {spec.name for spec in outputs}
    varying, reached = flow.downstream(starts, values_only=True), flow.downstream(starts, values_only=False)
    ops = [op for op in flow.ops if not reached.isdisjoint(op.operands)]
    windows = Windows.of(ops, varying)
    contents = flow.downstream((spec.name for spec in inputs if not _may_hold_positions(flow, spec)), values_only=True)
    return Signature(
        name=name,
        inputs=tuple(_input(flow, spec, ends) for spec in inputs),
        outputs=tuple(_output(flow, spec, spec.name in varying) for spec in outputs),
        named_sizes=edges.named_sizes(flow, ops, varying),
        cuts=edges.cuts(flow, ops),
        size_thresholds=edges.size_thresholds(flow, ops, varying, contents, windows),
        windows=windows.sizes(),
        largest_clip=edges.largest_clip(flow, ops, varying),
        has_attention=_has_attention(flow, ops),
        pair_scores=_pair_scores(ops, varying),
        branches=edges.branches(flow, ops, starts, varying),
        counts_its_mask=any(op.type == "GroupQueryAttention" for op in ops),
        windowed_caches=tuple(
            (past, op.attributes["local_window_size"])
            for op in ops
            if op.attributes.get("sliding_window_cache") and op.attributes.get("local_window_size", 0) > 0
            for past in op.operands[3:5]
        ),
    )


def _may_hold_positions(flow: DataFlow, spec: TensorSpec) -> bool:
    """Whether an input may be position ids: integers of any length that index no table."""
    if spec.dtype.startswith("float") or spec.quantized or not spec.shape or isinstance(spec.shape[-1], int):
        return False
    reached = flow.downstream([spec.name], values_only=True)
    return not any(op.ids and op.ids[0] in reached for op in flow.ops)


def _has_attention(flow: DataFlow, ops: Sequence[Op]) -> bool:
    """Whether the graph has attention: a fused operator, or a matrix product after a softmax."""
    weights = [name for op in ops if op.family is OpFamily.SOFTMAX for name in op.outputs]
    after = flow.downstream(weights, values_only=True)
    return any(
        op.kind == "attention" or (op.family is OpFamily.DENSE and not after.isdisjoint(op.operands)) for op in ops
    )


def _pair_scores(ops: Sequence[Op], varying: set[str]) -> int:
    products = (op for op in ops if op.family is OpFamily.DENSE)
    if not any(op.kind == "attention" for op in ops) and all(
        sum(name in varying for name in op.inputs) < 2 for op in products
    ):
        return 0
    width = math.isqrt(
        statistics.median_low([op.weights for op in ops if op.family is OpFamily.DENSE and op.weights] or [0])
    )
    return max(width // _NARROW_HEAD, _FEWEST_HEADS)


def _first_steps(flow: DataFlow, tensor: str) -> Iterator[tuple[str, float, float]]:
    """An input, and each tensor that is only that input moved, scaled and shifted, with the factor and the offset."""
    factor, offset = 1.0, 0.0
    while factor:
        yield tensor, factor, offset
        if len(readers := [op for op in flow.readers[tensor] if tensor in op.inputs]) != 1 or not readers[0].outputs:
            return
        if line := flow.codings.get(tensor):
            factor, offset = factor * line[0], offset * line[0] + line[1]
        if line := flow.line(readers[0], tensor):
            factor, offset = factor * line[0], offset * line[0] + line[1]
        elif tensor not in flow.moved(readers[0]) and readers[0].kind not in QUANTIZERS:
            return
        tensor = readers[0].outputs[0]


def _standardises_unit_range(flow: DataFlow, start: str) -> bool:
    """Whether its first steps take about 0.5 to zero and widen the rest, as (x - 0.485) / 0.229 and 2x - 1 do."""
    *_, (_, factor, offset) = _first_steps(flow, start)
    return 1.9 < factor < 6 and 0.35 < -offset / factor < 0.6


def _calibrated_span(flow: DataFlow, start: str) -> tuple[float, float] | None:
    """The first calibrated range after an input, in the input's units. Quantizers may leave its scaling in float."""
    for tensor, factor, offset in _first_steps(flow, start):
        if grid := flow.graph.grids.get(tensor):
            low, high = sorted((end - offset) / factor for end in grid.span)
            return low, high
    return None


def _input(flow: DataFlow, spec: TensorSpec, ends: set[str]) -> TensorSpec:
    def moves(op: Op, tensor: str) -> bool:
        return tensor in flow.moved(op)

    def moves_or_shifts(op: Op, tensor: str) -> bool:
        return moves(op, tensor) or (flow.line(op, tensor) or (0, 0))[0] == 1

    reads = list(flow.users(spec.name, moves))
    users = [op for op, tensor in reads if not moves(op, tensor)]
    lines = filter(None, (flow.line(*read) for read in flow.users(spec.name, moves_or_shifts)))
    moved, connected = flow.downstream([spec.name], values_only=True), flow.downstream([spec.name], values_only=False)
    spec = replace(
        spec,
        id_limit=min((op.ids[1] for op, tensor in reads if op.ids and op.ids[0] == tensor), default=None),
        pixels=any(_is_for_pixels(*line) for line in lines),
        scaling=abs([*_first_steps(flow, spec.name)][-1][1]),
        is_tested_for_nan=any(op.kind in ("isnan", "nantonum", "isfinite") for op in users),
        calibrated_span=_calibrated_span(flow, spec.name),
        unit_pixels=_standardises_unit_range(flow, spec.name),
        connected=bool(connected & ends),
        moves_outputs=bool(connected & moved & ends),
        is_ignored_on_purpose=bool(users) and all(map(flow.keeps_alive, users)),
        thresholds=edges.thresholds(flow, spec.name),
        is_selector=edges.is_selector(flow, users),
        is_length=edges.is_length(flow, users),
        sets_sizes=edges.sets_sizes(flow, moved),
    )
    return _with_grid(flow, spec, users, float_side="quantize")


def _is_for_pixels(factor: float, offset: float) -> bool:
    is_white = any(math.isclose(factor * white, 1, rel_tol=1e-3) for white in _WHITES)
    return is_white or (factor == 1 and -140 < offset < -90)


def _output(flow: DataFlow, spec: TensorSpec, connected: bool) -> TensorSpec:
    writer, seen = flow.writers.get(spec.name), {spec.name}
    while writer and len(moved := flow.moved(writer)) == 1 and moved[0] not in seen:
        seen.add(moved[0])
        writer = flow.writers.get(moved[0])
    spec = replace(spec, connected=connected, in_formats_layout=_follows_spatial_operator(flow, spec.name))
    return _with_grid(flow, spec, [writer] if writer else [], float_side="dequantize")


def _follows_spatial_operator(flow: DataFlow, tensor: str) -> bool:
    pending, seen = [tensor], {tensor}
    while pending:
        if writer := flow.writers.get(pending.pop()):
            if writer.family in _SPATIAL:
                return True
            if writer.family in _KEEP_AXES:
                pending += set(writer.inputs) - seen
                seen.update(writer.inputs)
    return False


def _with_grid(flow: DataFlow, spec: TensorSpec, neighbours: Iterable[Op], float_side: str) -> TensorSpec:
    """Take the grid of the quantizer beside a tensor, which is quantized if it is on the integer side."""
    is_float, known = spec.dtype.startswith("float"), flow.graph.grids
    beside = (
        op for op in neighbours if op.kind in QUANTIZERS and (op.kind in (float_side, "fakequantize")) == is_float
    )
    found = (known.get(op.outputs[0]) or known.get(op.operands[0]) for op in beside)
    grids = [grid for grid in found if grid and not grid.channel_spans]
    if spec.grid or not grids:
        return spec
    widest = max(grids, key=lambda grid: grid.span[1] - grid.span[0])
    return replace(spec, grid=widest, quantized=not is_float)
