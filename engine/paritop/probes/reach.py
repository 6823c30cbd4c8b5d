"""How large a probe may be. It goes by the models alone, so that a verdict is the same on every machine."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from paritop.core.signature import Signature, SizeThreshold
from paritop.verdict.evidence import Untested

USUAL_WORK_BYTES = 4 << 30
"""The budget for a run's time, as the model's bytes times the growth of its input."""
_MOST_WORK_BYTES = 64 << 30
"""A larger one, which is spent only to reach a threshold that one graph has and the other lacks."""
_MAX_OUTPUT_BYTES = 512 << 20
_USUAL_SCORE_BYTES, _MOST_SCORE_BYTES = 5 << 26, 5 << 28
"""Budgets for one layer's attention scores. A runtime holds about three such tensors at once."""
_MAX_RUNS_ALONE = 1024


@dataclass(frozen=True)
class Reach:
    signatures: tuple[Signature, Signature]
    model_bytes: int
    output_bytes: int
    """The size of the outputs on an ordinary sample."""
    source_weights: int = 0
    """The source's number of weights, or 0 if that is not known."""

    def growth(self, for_threshold: bool) -> float:
        """How many times larger than an ordinary sample a probe may be."""
        work = _MOST_WORK_BYTES if for_threshold else USUAL_WORK_BYTES
        return min(work / (self.model_bytes or 1), _MAX_OUTPUT_BYTES / (self.output_bytes or 1))

    def most_tokens(self, for_threshold: bool) -> float:
        """The longest sequence whose attention scores fit the budget."""
        scores, room = max(each.pair_scores for each in self.signatures), (_USUAL_SCORE_BYTES, _MOST_SCORE_BYTES)
        return math.sqrt(room[for_threshold] / (4 * scores)) if scores else math.inf

    @property
    def runs_alone(self) -> int:
        """The most probes that each get their own run. Beyond that, several share one."""
        return min(USUAL_WORK_BYTES // (self.model_bytes or 1), _MAX_RUNS_ALONE)

    def thresholds(self) -> Iterator[tuple[SizeThreshold, bool]]:
        """The size thresholds of both graphs, each with whether the other graph has it too."""
        seen = set()
        for own, other in (self.signatures, self.signatures[::-1]):
            named = {*other.named_sizes, *(each.value for each in other.size_thresholds)}
            compared = {(each.value, each.decides_branch) for each in other.size_thresholds}
            for each in own.size_thresholds:
                # Both refuse what lies beyond a table that they share.
                if each not in seen and not (each.is_table and each.value in named):
                    seen.add(each)
                    yield each, (each.value, each.decides_branch) in compared


def out_of_reach(words: str, is_shared: bool) -> Untested:
    """The gap for a threshold that is too large to probe.

    If only one graph has it, the models very likely differ there, so it rules out a pass.
    """
    if is_shared:
        return Untested(f"{words}, which is a threshold in both graphs and is too large to run")
    return Untested(
        f"{words}, which is a threshold in only one graph and is too large to run",
        "Say which sizes you use, as `shape` or `distribution` under `inputs` in paritop.toml",
    )
