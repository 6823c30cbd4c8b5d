"""Finding out which inputs are padding masks, and whether their 0 or their 1 is the padding.

Libraries disagree on that, and names do not tell. So the source is asked: a few positions get other contents, once
under each value of the mask. The padding is the value under which no other position notices.
"""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from paritop.core.tensors import Array, Tensors
from paritop.errors import RefusedError
from paritop.inputs.samples import InputPlan, PaddingMask
from paritop.metrics.tensor_error import agreement_db
from paritop.verdict.limits import BEYOND_CHANCE_DB, EXACT_DB, SAME_TENSOR_DB

Run = Callable[[Tensors], Awaitable[Tensors]]
_FEWEST_TOKENS = 3
_MAX_TRIED = 4
"""How many candidate masks are tried, and how many content inputs for each."""


async def find_padding_masks(plans: Sequence[InputPlan], inputs: Tensors, run: Run) -> dict[str, PaddingMask]:
    """Find the padding masks among the inputs, by running the source. `inputs` is a sample that it accepts."""
    masks = [plan for plan in plans if _may_be_mask(plan, inputs[plan.name])]
    others = sorted((plan for plan in plans if plan not in masks), key=lambda plan: -_table_rows(plan))
    found = {}
    for mask in masks[:_MAX_TRIED]:
        tokens = inputs[mask.name].shape[1]
        for content in [plan for plan in others if tokens in inputs[plan.name].shape][:_MAX_TRIED]:
            with suppress(RefusedError):
                if meaning := await _as_padding_mask(mask.name, content.name, inputs, run):
                    found[mask.name] = meaning
                    break
    return found


def _table_rows(plan: InputPlan) -> int:
    return plan.input_mapping.source.id_limit or 0


def _may_be_mask(plan: InputPlan, values: Array) -> bool:
    is_read = plan.input_mapping.source.connected and not _table_rows(plan)
    return is_read and values.ndim == 2 and values.shape[1] >= _FEWEST_TOKENS and bool(np.isin(values, (0, 1)).all())


async def _as_padding_mask(mask: str, content: str, inputs: Tensors, run: Run) -> PaddingMask | None:
    """Which value of `mask` hides positions of `content`, or None if neither does.

    The changed positions come right after the first, so that a causal model notices them and still has something to
    attend to.
    """
    tokens, usual = inputs[mask].shape[1], inputs[content]
    marked = np.isin(np.arange(tokens), range(1, tokens // 3 + 1))
    other = 0.5 - usual if usual.dtype.kind == "f" else np.where(usual > 0, usual - 1, 1)
    along = marked.reshape(-1, *[1] * (usual.ndim - 1 - usual.shape.index(tokens)))
    changed = np.where(along, other, usual).astype(usual.dtype)
    unmoved: list[dict[str, tuple[float, int | None]]] = []
    outputs = []
    for value in (0, 1):
        given = inputs | {
            mask: np.resize(np.where(marked, value, 1 - value), inputs[mask].shape).astype(inputs[mask].dtype)
        }
        before, after = await run(given), await run(given | {content: changed})
        outputs.append(before)
        unmoved.append({name: _unmoved(before[name], after[name], marked) for name in before})
    gains = [
        {name for name in own if own[name][0] > rival[name][0] + BEYOND_CHANCE_DB}
        for own, rival in (unmoved, unmoved[::-1])
    ]
    if bool(gains[0]) == bool(gains[1]):
        return None
    padding = int(bool(gains[1]))
    token_axes = dict(_token_axes(unmoved[padding], gains[padding]))
    answers = (each for name, each in outputs[padding].items() if name not in token_axes)
    return PaddingMask(padding, tuple(token_axes.items()), any(_fills_in(each, usual, marked) for each in answers))


def _unmoved(before: Array, after: Array, marked: Array) -> tuple[float, int | None]:
    """How well an output stays the same, in dB, and the axis along which the marked positions are left out for that."""
    if before.shape != after.shape:
        return -np.inf, None
    best: tuple[float, int | None] = min(agreement_db(before, after), EXACT_DB), None
    for axis in (axis for axis, size in enumerate(before.shape) if size == len(marked)):
        elsewhere = partial(np.compress, ~marked, axis=axis)
        if (found := min(agreement_db(elsewhere(before), elsewhere(after)), EXACT_DB)) > best[0] + BEYOND_CHANCE_DB:
            best = found, axis
    return best


def _token_axes(unmoved: dict[str, tuple[float, int | None]], shielded: set[str]) -> Iterator[tuple[str, int]]:
    for name, (agreement, axis) in unmoved.items():
        if axis is not None and (name in shielded or agreement >= SAME_TENSOR_DB):
            yield name, axis


def _fills_in(output: Array, content: Array, marked: Array) -> bool:
    """Whether an output has varying values at the masked positions, as a model that fills in blanks does."""
    if len(marked) not in output.shape or (
        output.ndim < 3 and (output.shape, output.dtype) != (content.shape, content.dtype)
    ):
        return False
    return np.unique(output.compress(marked, output.shape.index(len(marked)))).size > 1
