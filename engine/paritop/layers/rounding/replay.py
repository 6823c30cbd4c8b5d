"""Making the source round as the conversion does, where that can be done exactly: its kernels and its inputs."""

import asyncio
from collections.abc import Sequence
from functools import partial

import numpy as np

from paritop.core.concurrency import meanwhile
from paritop.core.graph import FloatType, Op, OpFamily
from paritop.core.reductions.kernel_parts import LARGE_KERNEL
from paritop.core.tensors import Array, Tensors
from paritop.layers.align.alignment import LayerAlignment, TensorMatch
from paritop.layers.models.graph_index import INERT, GraphIndex
from paritop.layers.models.inspected_model import InspectedModel
from paritop.layers.models.kernel_matches import KernelMatch
from paritop.layers.rounding.bias_correction import allow_shifted_bias, largest_shifts
from paritop.layers.rounding.declared import Grid
from paritop.layers.rounding.integer_noise import by_channel
from paritop.layers.rounding.kernels import accumulator_overflow, as_rounded
from paritop.layers.rounding.trial import Trial, compatible_groups, run_on

_MAX_KERNELS = 4
"""A longer segment is not yet aligned as finely as it can be."""
_HELD_KERNEL_BYTES = 16 << 20


def grid_in_source_layout(alignment: LayerAlignment, tensor: str, match: TensorMatch, values: Array) -> Grid:
    """The grid of a copy of the conversion's tensor in `match`, whose `values` are in the source's layout."""
    grid = Grid.of(alignment.converted.graph, tensor, values)
    if not grid.step.ndim:
        return grid
    sketches = alignment.converted.sketches
    shape = sketches[match.converted].shape
    if tensor in sketches and sketches[tensor].shape != shape:  # Its channels have moved since.
        return Grid(grid.low.min(), grid.high.max(), grid.step.max())
    return Grid(*(match.to_source(np.broadcast_to(each, shape), values.shape) for each in grid))


async def replay(
    source: InspectedModel, converted: InspectedModel, alignment: LayerAlignment, trials: Sequence[Trial]
) -> None:
    """Bring each trial's `expected` as near to the conversion as its declared roundings can."""
    waiting = iter(trials)

    async def next_batch() -> list[Trial]:
        batch: list[Trial] = []
        for trial in waiting:
            for name, way in trial.rounding.on_the_way.items():
                if trial.inputs[name].dtype.kind == "f":
                    trial.requantize[name] = partial(_requantized, alignment, alignment.matches[name], way)
            await _allow_for_offset(source, trial)
            await _find_kernels(source, converted, alignment, trial)
            batch.append(trial)
            if sum(kernel.values.nbytes for each in batch for kernel in each.kernels.values()) > _HELD_KERNEL_BYTES:
                break
        return batch

    batch = await next_batch()
    while batch:
        async with meanwhile(_run(source, batch)) as running:
            batch = await next_batch()
            await running


async def _run(source: InspectedModel, trials: Sequence[Trial]) -> None:
    for group in compatible_groups([trial for trial in trials if trial.kernels or trial.requantize]):
        given = {name: value for trial in group for name, value in trial.as_read(trial.inputs).items()}
        kernels = {op: kernel.values for trial in group for op, kernel in trial.kernels.items()}
        results = await run_on(source, [trial.name for trial in group], given, kernels)
        for trial in group:
            if trial.name in results and results[trial.name].shape == trial.actual.shape:
                trial.expected = results[trial.name]
                await asyncio.to_thread(_judge, trial)
                if trial.excess.within:
                    trial.kernels.clear()


def _requantized(alignment: LayerAlignment, match: TensorMatch, way: Sequence[str], values: Array) -> Array:
    for tensor in way:
        values = grid_in_source_layout(alignment, tensor, match, values).round(values)
    return values


def _judge(trial: Trial) -> None:
    if trial.bias_shifts is not None and trial.plain.dtype.kind == "f":
        allow_shifted_bias(trial, trial.bias_shifts)
    else:
        trial.judge()


async def _allow_for_offset(source: InspectedModel, trial: Trial) -> None:
    """A norm's offset may all but cancel what it is added to. Its rounding is then large beside the result.

    Only a last norm counts, since any operator after it may scale that rounding down.
    """
    last = next((op for op in reversed(trial.source_segment.ops) if op.family not in INERT), None)
    if not last or last.family is not OpFamily.NORM:
        return
    if (offset := (await source.weights(last)).get("offset")) is not None and offset.size:
        _allow_rounded_bias(trial, offset.ravel())
        await asyncio.to_thread(trial.judge)


def _allow_rounded_bias(trial: Trial, bias: Array) -> None:
    trial.allowance = trial.allowance.widened(trial.rounding.roundoff * by_channel(abs(bias), trial.actual))


async def _find_kernels(
    source: InspectedModel, converted: InspectedModel, alignment: LayerAlignment, trial: Trial
) -> None:
    graph = alignment.converted.graph
    rounded = [op for op in trial.converted_segment.ops if _has_rounded_kernel(op)]
    for op in rounded if len(rounded) <= _MAX_KERNELS else ():
        for own in trial.source_segment.ops:
            fits = own.weights == op.weights and own.name in alignment.source.graph.takes_kernels
            if fits and own.name not in trial.kernels and op.name not in trial.replayed:
                if not (match := source.kernel_matches.known.get((own.name, op.name))):
                    async with meanwhile(converted.weights(op)) as other:
                        constants = await source.weights(own), await other
                    match = await asyncio.to_thread(_match, graph, op, *constants)
                    source.kernel_matches.keep((own.name, op.name), match)
                _apply(match, trial, own, op)


def _match(graph: GraphIndex, op: Op, source: Tensors, converted: Tensors) -> KernelMatch:
    first, second = source.get("kernel"), converted.get("kernel")
    if first is None or second is None:
        return KernelMatch()
    if np.array_equal(first[:1], second[:1]) and np.array_equal(first, second):
        return KernelMatch(is_equal=True)
    if op.weights > LARGE_KERNEL:  # These are only some of its rows and columns.
        return KernelMatch()
    with np.errstate(all="ignore"):
        if not (rounded := as_rounded(first, second, op.numerics)):
            return KernelMatch()
    return KernelMatch(
        rounded=rounded,
        bias_shifts=largest_shifts(graph, op, source, converted),
        overflow=_overflow(graph, op, converted),
        bias=converted.get("bias", source.get("bias")),
    )


def _overflow(graph: GraphIndex, op: Op, constants: Tensors) -> Array | None:
    grid = next((graph.grids[name] for name in graph.copies_before(op.inputs[0]) if name in graph.grids), None)
    kernel, bias = constants["kernel"], constants.get("bias")
    if grid and op.numerics.per_channel and bias is not None and bias.size == len(kernel):
        return accumulator_overflow(kernel, bias, grid.scale)
    return None


def _apply(match: KernelMatch, trial: Trial, own: Op, op: Op) -> None:
    if match.is_equal or (match.rounded and match.rounded.whole):  # The rounding that both share excuses nothing.
        trial.replayed.add(op.name)
    if match.rounded:
        trial.kernels[own.name] = match.rounded
    if match.bias_shifts is not None:
        trial.bias_shifts = match.bias_shifts
    if match.overflow is not None:  # Like what a calibrated range cuts off, it is a cost of the operator's types.
        trial.allowance = trial.allowance.widened(by_channel(match.overflow, trial.actual))
    if match.bias is not None:  # It may be far larger than the result that it is added to, and so may its rounding.
        _allow_rounded_bias(trial, match.bias)


def _has_rounded_kernel(op: Op) -> bool:
    rounded = bool(op.numerics.kernel_step) or op.numerics.constants is not FloatType.FP32
    return rounded and op.weights > 0 and op.family in (OpFamily.CONV, OpFamily.DENSE)
