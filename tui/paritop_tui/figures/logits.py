"""Two decoders' logits, reduced to the tokens that have any weight. The others would drown them."""

from dataclasses import replace

import numpy as np

from paritop.frontend import Array
from paritop.values import Compared
from paritop_tui.figures.summary import LISTED, PositionFigures, TensorFigures, summarise

LIKELIEST = 16


@np.errstate(all="ignore")
def summarise_logits(tensor: Compared) -> TensorFigures:
    """Its values are log-probabilities. Logits that are misshapen or NaN are summarised as any tensor is."""
    source, converted = tensor.source, tensor.converted
    if converted is None or converted.shape != source.shape or source.ndim < 2 or not source.size:
        return summarise(tensor)
    kept = min(LIKELIEST, source.shape[-1])
    pairs, kl, choices = [], [], []
    for rows in zip(*(side.reshape(-1, side.shape[-1]) for side in (source, converted)), strict=True):
        ours, theirs = map(_log_softmax, rows)
        if np.isnan(ours + theirs).any():
            return summarise(tensor)
        likeliest = np.argpartition(rows[0], -kept)[-kept:]
        pairs.append((ours[likeliest], theirs[likeliest]))
        weights = np.exp(ours)
        kl.append(max(float(np.sum(weights * (ours - theirs), where=weights > 0)), 0.0))
        choices.append([(int(side.argmax()), float(np.exp(side.max()))) for side in (ours, theirs)])
    ours, theirs = np.moveaxis(np.array(pairs), 1, 0)
    figures = summarise(Compared(name=tensor.name, source=ours, converted=theirs, channel_axis=None))
    worst = np.argsort(kl, kind="stable")[::-1][:LISTED].tolist()
    positions = PositionFigures(
        shape=source.shape,
        kl=kl,
        same_top=float(np.mean([ours[0] == theirs[0] for ours, theirs in choices])),
        worst=[(at, choices[at][0], choices[at][1]) for at in worst],
    )
    return replace(figures, positions=positions, heat_map=None)


def _log_softmax(row: Array) -> Array:
    shifted = row.astype(np.float64) - row.max()
    return np.asarray(shifted - np.log(np.exp(shifted).sum()))
