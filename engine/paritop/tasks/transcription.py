"""Transcription: the words that both models hear, and their word error rates."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from paritop.data.data_set import DataItem
from paritop.data.vocabulary import Vocabulary
from paritop.metrics.shown import show_share
from paritop.results import Score, TaskKind, TaskResult, WrittenTexts
from paritop.tasks.generation import marked
from paritop.tasks.scorer import ChangedSamples, ScoredSample, TaskScorer, certainty, changed, too_few
from paritop.verdict.chance import Tally
from paritop.verdict.limits import CHANCE_WER, COMPETENT_WER
from paritop.verdict.task_rule import TaskTallies

_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
"""Thai, Lao, Burmese, Khmer, Japanese and Chinese put no spaces between words, so each character counts as one."""
_DASHES = "\u2010-\u2015-"
_WORD = re.compile(rf"\s*(?:[{_UNSPACED}]|[{_DASHES}]+|[^\s{_UNSPACED}{_DASHES}]+[{_DASHES}]*)")
_SCORE = "word accuracy"
_NO_VOCABULARY = "No tokenizer.json or vocab.json lies beside the source, so its transcripts are numbers of tokens."


class TranscriptionScorer(TaskScorer):
    """Scores transcripts. `add` reads the frames of a CTC model, and a decoder's tokens go to `add_tokens`."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._agreement: list[tuple[int, int]] = []
        """For each sample, how many words are the same, and of how many."""
        self._errors: list[tuple[int, int, int]] = []
        """For each sample that has a transcript, its number of words and each side's errors."""
        self._heard: set[str] = set()
        """The source's transcripts. Noise and silence all get the same one, which counts once."""
        self._changed = ChangedSamples()
        self.note = "" if vocabulary.is_known else _NO_VOCABULARY

    def add(self, sample: ScoredSample) -> None:
        best = (side[0].argmax(axis=-1).ravel().tolist() for side in (sample.source, sample.converted))
        tokens = [[token for token, _ in groupby(each) if token != self._vocabulary.blank] for each in best]
        self.add_tokens(sample.index, sample.item, tokens)

    def add_tokens(
        self, index: int, item: DataItem, tokens: Sequence[Sequence[int]], kl: Callable[[], tuple[float, ...]] = tuple
    ) -> None:
        texts = [self._vocabulary.text(each).strip() for each in tokens]
        source, converted = map(_words, texts)
        if self._vocabulary.is_known and (reference := _words(item.transcript)):
            self._errors.append((len(reference), _errors(reference, source), _errors(reference, converted)))
        errors, count = _errors(source, converted), max(len(source), len(converted))
        self._agreement.append((count - errors, count))
        self._heard.add(" ".join(source))
        if not errors:
            return

        def written() -> WrittenTexts:
            pieces = [_WORD.findall(each) for each in texts]
            sides = marked([list(map(_plain, each)) for each in pieces], pieces)
            return WrittenTexts(source=sides[0], converted=sides[1], reference=item.transcript, kl=kl())

        same = (at for at, pair in enumerate(zip(source, converted, strict=False)) if pair[0] != pair[1])
        position = next(same, min(len(source), len(converted)))
        self._changed.add(changed(index, item, texts[0], texts[1], errors / count, position), written=written)

    def result(self) -> tuple[TaskResult, TaskTallies]:
        same, counts = np.reshape(self._agreement, (-1, 2)).T
        tallies = TaskTallies(Tally.of(same, counts))
        result = TaskResult(
            kind=TaskKind.TRANSCRIPTION,
            samples=len(counts),
            agreement=tallies.agreement.share,
            changed=self._changed.all(),
            summary=f"{same.sum():.0f} of {counts.sum():.0f} words are the same",
        )
        self.too_few_samples = too_few(sum(len(each.split()) for each in self._heard), "words")
        if self._errors:
            result, tallies = self._scored(result, tallies)
        return replace(result, certainty=certainty(tallies, len(counts), "sounds", _SCORE)), tallies

    def _scored(self, result: TaskResult, tallies: TaskTallies) -> tuple[TaskResult, TaskTallies]:
        """Add the word error rates and the score to a result.

        A sound counts against the source for at most its number of words, but every error that the conversion adds
        counts.
        """
        words, source, converted = np.transpose(self._errors)
        right = np.maximum(words - source, 0)
        kept, total = right - (converted - source), int(words.sum())
        score = Score(
            name=_SCORE, source=float(right.sum() / total), converted=float(np.clip(kept.sum() / total, 0, 1))
        )
        figures = {"source_wer": float(source.sum() / total), "converted_wer": float(converted.sum() / total)}
        self.too_few_samples = too_few(total, "words")
        self.is_competent = 1 - score.source < COMPETENT_WER
        if 1 - score.source > CHANCE_WER:
            rate = show_share(figures["source_wer"])
            self.doubt = f"the source's own word error rate is {rate}, which is no better than chance"
        scored = replace(
            result,
            source_score=score.source,
            converted_score=score.converted,
            score_name=_SCORE,
            scores=(score,),
            figures=figures | {"words": total},
        )
        return scored, replace(tallies, scores=(Tally.of(kept, right, greatest_gain=float(words.max())),))


def _plain(word: str) -> str:
    return "".join(each for each in word.strip().lower() if not unicodedata.category(each).startswith("P"))


def _words(text: str) -> list[str]:
    """A text's words, in lower case and without punctuation. A hyphen parts two words, as a space does."""
    return list(filter(None, map(_plain, _WORD.findall(text))))


def _errors(reference: Sequence[str], heard: Sequence[str]) -> int:
    import jiwer

    if not (reference and heard):
        return len(reference) + len(heard)
    found = jiwer.process_words(" ".join(reference), " ".join(heard))
    return found.substitutions + found.deletions + found.insertions
