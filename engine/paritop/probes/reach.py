"""How large a probe may be. It goes by the models alone, so that a verdict is the same on every machine."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from paritop.core.signature import Signature, SizeThreshold
from paritop.verdict.evidence import Untested

_USUAL_WORK_BYTES, _MOST_WORK_BYTES = 4 << 30, 64 << 30
"""The model's size times how much larger its input gets, which stands for the time of a run. The second is spent only
to reach a threshold that one graph has and the other lacks.
"""
_MAX_OUTPUT_BYTES = 512 << 20
_USUAL_SCORE_BYTES, _MOST_SCORE_BYTES = 5 << 26, 5 << 28
"""Of one layer's attention scores. A runtime holds about three such tensors at once."""
_MAX_RUNS_ALONE = 1024


@dataclass(frozen=True)
class Reach:
    signatures: tuple[Signature, Signature]
    model_bytes: int
    output_bytes: int
    """On an ordinary sample."""
    source_weights: int = 0
    """How many the source has, where that is known."""

    def growth(self, for_threshold: bool) -> float:
        """How many times larger than an ordinary sample a probe may be."""
        work = _MOST_WORK_BYTES if for_threshold else _USUAL_WORK_BYTES
        return min(work / (self.model_bytes or 1), _MAX_OUTPUT_BYTES / (self.output_bytes or 1))

    def most_tokens(self, for_threshold: bool) -> float:
        """That may attend to each other."""
        scores, room = max(each.pair_scores for each in self.signatures), (_USUAL_SCORE_BYTES, _MOST_SCORE_BYTES)
        return math.sqrt(room[for_threshold] / (4 * scores)) if scores else math.inf

    @property
    def runs_alone(self) -> int:
        """Of more probes than this, several share a run."""
        return min(_USUAL_WORK_BYTES // (self.model_bytes or 1), _MAX_RUNS_ALONE)

    def thresholds(self) -> Iterator[tuple[SizeThreshold, bool]]:
        """Those of both graphs, and whether the other graph has it too."""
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
    """For a threshold that no probe can pass. Where only one graph has it, the two very likely differ there."""
    if is_shared:
        return Untested(f"{words}, which both graphs name and which is too large to run")
    return Untested(
        f"{words}, which only one graph names and which is too large to run",
        "Say which sizes you use, as `shape` or `distribution` under `inputs` in paritop.toml",
    )
