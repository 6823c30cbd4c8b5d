"""Classification: whether both models choose the same class, and how often each chooses the label."""

import math
from array import array
from collections.abc import Mapping

import numpy as np

from paritop.core.tensors import Array
from paritop.data.labels import ClassNames
from paritop.results import ChangedSample, ClassChange, Score, TaskKind, TaskResult
from paritop.tasks.class_counts import ClassCounts, NearTies
from paritop.tasks.scorer import ScoredSample, TaskScorer, certainty, changed, too_few
from paritop.verdict.chance import Tally
from paritop.verdict.task_rule import TaskTallies

_FEWEST_LABELS = 8
_CHANCE_SIGMAS, _COMPETENT_SIGMAS = 1.5, 3.0
"""Margins above chance, in standard deviations of the accuracy of random guessing."""
_LISTED_POSITIONS = 4


def without_pixels(scores: Array) -> Array:
    """Drop the two spatial axes of size 1 that a head has if it ends in a convolution."""
    is_pooled = scores.ndim > 3 and scores[:1].size == max(scores.shape[1:])
    return scores.reshape(len(scores), -1) if is_pooled else scores


def class_count(scores: Array) -> int:
    """The number of classes. A single score chooses between two."""
    return max(int(scores.shape[-1]) if scores.ndim else 1, 2)


class ClassificationScorer(TaskScorer):
    def __init__(self, classes: ClassNames, labels: Mapping[str, int], outputs_probability: bool) -> None:
        """With a single score, `outputs_probability` says whether the classes part at 0.5 and not at 0."""
        self._classes, self._labels, self._outputs_probability = classes, labels, outputs_probability
        self._answers, self._equal = array("I"), array("I")
        self._right = array("B"), array("B")
        """For each labelled sample, whether the source is right, and whether the conversion is."""
        self._labelled = array("I")
        """The true class of each labelled sample."""
        self._by_class, self._ties = ClassCounts(classes), NearTies()
        self._chosen: set[int] = set()
        self._changed: list[ChangedSample] = []

    def add(self, sample: ScoredSample) -> None:
        scores = [self._rows(without_pixels(side[0]), sample.kept_tokens) for side in (sample.source, sample.converted)]
        source, converted = (np.where(np.isnan(each).any(axis=1), -1, each.argmax(axis=1)) for each in scores)
        differing = np.flatnonzero(source != converted)
        self._chosen.update(source.tolist())
        self._answers.append(len(source))
        self._equal.append(len(source) - len(differing))
        tied = self._ties.find(scores[0], source, converted)
        for change, answers in zip(ClassChange, (source, converted), strict=True):
            self._by_class.add(sample.index, change, answers, source != converted, tied)
        if (label := self._labels.get(sample.item.name)) is not None and len(source) == 1:
            self._labelled.append(label)
            for right, answers in zip(self._right, (source, converted), strict=True):
                right.append(int(answers[0] == label))
        if differing.size:
            own, other = (
                ", ".join(self._answer(each[at], scores[0][at]) for at in differing[:_LISTED_POSITIONS])
                for each in scores
            )
            # The surer the source was of its own class over the other, the worse.
            margin = scores[0][differing, source[differing]] - scores[0][differing, converted[differing]]
            position = int(differing[0]) if len(source) > 1 else None
            self._changed.append(
                changed(sample.index, sample.item, own, other, float(np.nan_to_num(margin).max()), position)
            )

    def _answer(self, scores: Array, source: Array) -> str:
        """The best class with its confidence. The source's scores say whether they are probabilities or logits."""
        if np.isnan(scores).any():
            return "NaN"
        best = int(scores.argmax())
        if self._outputs_probability and source.min() >= 0 and source.max() <= 1:
            return self._classes.with_confidence(best, scores[best])
        with np.errstate(invalid="ignore"):
            return self._classes.with_confidence(best, np.exp(scores[best] - np.logaddexp.reduce(scores)))

    def _rows(self, scores: Array, kept_tokens: Array | None) -> Array:
        """A row for each answer of the batch's first item: one, or one for each token or frame."""
        first = np.atleast_1d(scores[0] if scores.ndim > 1 else scores).astype(np.float64)
        rows = first.reshape(-1, first.shape[-1])
        if kept_tokens is not None and len(rows) == len(kept_tokens) > 1:
            rows = rows[kept_tokens]
        if rows.shape[1] > 1:
            return rows
        return np.hstack([1 - rows if self._outputs_probability else np.zeros_like(rows), rows])

    def result(self) -> tuple[TaskResult, TaskTallies]:
        samples, count = len(self._answers), len(self._right[0])
        accuracy = (Tally.of(self._right[1], self._right[0], greatest_gain=1),) if count else ()
        tallies = TaskTallies(Tally.of(self._equal, self._answers), accuracy, self._by_class.tallies())
        sure = certainty(tallies, samples, "samples", "accuracy")
        own, other = (sum(right) / max(count, 1) for right in self._right)
        self.too_few_samples = too_few(sum(self._answers), "answers")
        if len(self._chosen) == 1 and not self.too_few_samples:
            only = self._classes.name(min(self._chosen))
            self.too_few_samples = (
                f"The source answers {only} on every sample. Give it other samples, or preprocess them another way"
            )
        if count:
            sure += f". Only {count} of them have labels" if count < samples else ""
            self._judge_source(own, count)
        result = TaskResult(
            kind=TaskKind.CLASSIFICATION,
            samples=samples,
            agreement=tallies.agreement.share,
            source_score=own if count else None,
            converted_score=other if count else None,
            changed=tuple(self._changed),
            summary=f"{sum(self._equal)} of {sum(self._answers)} answers are the same",
            score_name="accuracy" if count else "",
            certainty=sure,
            scores=(Score(name="accuracy", source=own, converted=other),) if count else (),
            classes=self._by_class.figures(self._accuracies()),
        )
        return result, tallies

    def _accuracies(self) -> dict[int, tuple[float, float]]:
        labels = np.array(self._labelled, np.int64)
        counts, own, other = (np.bincount(labels, weights).tolist() for weights in (None, *self._right))
        return {kind: (own[kind] / count, other[kind] / count) for kind, count in enumerate(counts) if count}

    def _judge_source(self, accuracy: float, count: int) -> None:
        chance = 1 / self._classes.count
        luck = math.sqrt(chance * (1 - chance) / count)
        self.is_competent = count >= _FEWEST_LABELS and accuracy > max(chance + _COMPETENT_SIGMAS * luck, 0.5)
        self.doubt = ""
        if count >= _FEWEST_LABELS and accuracy <= chance + _CHANCE_SIGMAS * luck:
            self.doubt = (
                f"The source itself is right on {accuracy:.1%} of {count} samples, where guessing gives {chance:.1%}"
            )
