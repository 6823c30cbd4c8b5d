"""Pairing the rows of two lists of detections, each sorted by its score.

Scores that all but tie may come in either order. A list of 300 has many, which would swamp any real difference.
"""

import numpy as np

from paritop.core.tensors import Array

_BOX, SCORE_COLUMN, _CLASS = slice(0, 4), 4, 5
_MOST_ROWS = 2000
_PREFER_SAME_PLACE = 1e-9
_TIE = 1e-5
"""Two runtimes' scores differ by about this share in float32, and their sigmoids by a tenth of it near zero."""


def in_same_order(source: Array, converted: Array) -> Array:
    """For each of the source's rows, the index of the matching row in the conversion.

    Both hold real values of one shape, [batch, rows, 6 or more]. A list that is not sorted keeps its order, since
    programs rely on that.
    """
    order = np.tile(np.arange(source.shape[1]), (len(source), 1))
    for at, sides in enumerate(zip(source, converted, strict=True)):
        is_sorted = all(np.isfinite(each).all() and (np.diff(each[:, SCORE_COLUMN]) <= 0).all() for each in sides)
        if is_sorted and 0 < len(sides[0]) <= _MOST_ROWS:
            order[at] = _partners(*sides)
    return order


def tied_with_the_last(source: Array) -> Array | None:
    """The values, other than the score, of the rows that could as well have been left off the list for others.

    None if that is true only of the last.
    """
    scores = source[..., SCORE_COLUMN]
    tied = np.isclose(scores, scores[:, -1:], rtol=_TIE, atol=_TIE / 10) & source.any(axis=-1)  # Zeros are padding.
    if tied.sum() <= len(tied):
        return None
    return np.asarray(tied[..., None] & (np.arange(source.shape[-1]) != SCORE_COLUMN))


def _partners(source: Array, converted: Array) -> Array:
    """Match rows by repeatedly pairing mutual nearest neighbours. A different class weighs as much as a far box."""
    weights = np.ones(source.shape[1])
    weights[[SCORE_COLUMN, _CLASS]] = np.abs(source[:, _BOX]).max() or 1
    own, other = source * weights, converted * weights
    distances = np.square(own).sum(1)[:, None] + np.square(other).sum(1) - 2 * own @ other.T
    rows = columns = np.arange(len(source))
    distances += _PREFER_SAME_PLACE * np.abs(rows[:, None] - columns)
    partners = np.empty_like(rows)
    while rows.size:
        left = distances[np.ix_(rows, columns)]
        nearest = left.argmin(axis=1)
        is_mutual = left.argmin(axis=0)[nearest] == np.arange(len(rows))
        partners[rows[is_mutual]] = columns[nearest[is_mutual]]
        rows, columns = rows[~is_mutual], np.delete(columns, nearest[is_mutual])
    return partners
