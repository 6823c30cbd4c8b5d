"""Two decoders' logits, reduced to the tokens that have any weight. The others would drown them."""

from dataclasses import replace

import numpy as np

from paritop.frontend import Array, compare_logits
from paritop.values import Compared
from paritop_tui.figures.summary import LISTED, PositionFigures, TensorFigures, summarise

LIKELIEST = 16


@np.errstate(all="ignore")
def summarise_logits(tensor: Compared) -> TensorFigures:
    """Summarise logits as log-probabilities. Those that are misshapen or NaN are summarised as any tensor is."""
    source, converted = tensor.source, tensor.converted
    if converted is None or converted.shape != source.shape or source.ndim < 2 or not source.size:
        return summarise(tensor)
    if not all(np.isfinite(side.max(-1)).all() for side in (source, converted)):
        return summarise(tensor)
    ours, theirs = (side.reshape(-1, side.shape[-1]) for side in (source, converted))
    found, kept = compare_logits(ours, theirs, [0] * len(ours)), min(LIKELIEST, source.shape[-1])
    likeliest = np.array([np.argpartition(row, -kept)[-kept:].copy() for row in ours])
    totals = [np.array([_log_total(row) for row in side]) for side in (ours, theirs)]
    expected, actual = (
        np.take_along_axis(side, likeliest, 1) - total[:, None]
        for side, total in zip((ours, theirs), totals, strict=True)
    )

    def choice(row: Array, total: float) -> tuple[int, float]:
        return int(row.argmax()), float(np.exp(row.max() - total))

    worst = np.argsort(-found.kl, kind="stable")[:LISTED].tolist()
    positions = PositionFigures(
        shape=source.shape,
        kl=found.kl.tolist(),
        same_top=float(found.same_top.mean()),
        worst=[(at, choice(ours[at], totals[0][at]), choice(theirs[at], totals[1][at])) for at in worst],
    )
    figures = summarise(Compared(name=tensor.name, source=expected, converted=actual, channel_axis=None))
    return replace(figures, positions=positions, heat_map=None)


def _log_total(row: Array) -> float:
    top = float(row.max())
    return top + float(np.log(np.exp(row - top, dtype=np.float32).sum(dtype=np.float64)))
