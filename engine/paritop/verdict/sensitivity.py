"""Whether an output responds to the inputs at all. If it does not, agreement proves nothing."""

from paritop.core.model import Precision
from paritop.metrics.accumulator import SampleError
from paritop.metrics.comparison import TensorComparison
from paritop.metrics.decibels import decibels, power
from paritop.verdict.limits import LEAST_RESPONSE_DB, RESPONSE_DB


class InputSensitivity:
    """Measures how much an output changes from one sample to the next."""

    def __init__(self) -> None:
        self._shapes: set[tuple[int, ...]] = set()
        self._previous: dict[tuple[int, ...], TensorComparison] = {}
        """The last sample, for each of the last two shapes."""
        self._change = self._change_in_error = 0.0
        self._repeated = self._varies = self._mirrored = False

    def add(self, comparison: TensorComparison, sample: SampleError) -> None:
        self._mirrored |= not sample.undefined
        if not sample.compared:
            return
        self._shapes.add(comparison.shape)
        if previous := self._previous.pop(comparison.shape, None):
            self._repeated = True
            for now, before in zip(comparison.blocks(), previous.blocks(), strict=True):
                self._change += power(now.expected - before.expected)
                self._change_in_error += power((now.actual - now.expected) - (before.actual - before.expected))
        elif not self._varies:
            first = next(comparison.blocks()).expected.flat[0]
            self._varies = any((block.expected != first).any() for block in comparison.blocks())
        self._previous = dict([*self._previous.items()][-1:]) | {comparison.shape: comparison}

    def lacking(self, precision: Precision | None) -> str:
        """Why the output does not respond enough to prove anything, or "" if it does.

        Give `precision` if the operators are untested, which raises the limit.
        """
        needed = RESPONSE_DB.get(precision, LEAST_RESPONSE_DB) if precision else LEAST_RESPONSE_DB
        if not self._previous:
            return "the reference is empty, NaN or infinite on every input tried"
        if not self._mirrored:
            return "on every input tried the reference has NaN or infinity where the conversion has not"
        # Inputs come in two sizes at most, so a third size of output comes from their values.
        if len(self._shapes) < 3 and not (self._change if self._repeated else self._varies):
            return "the reference is constant on every input tried"
        if decibels(self._change, self._change_in_error) < needed:
            return "the reference changes too little from input to input, compared with the conversion's error"
        return ""
