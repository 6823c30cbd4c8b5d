"""How often the task's rule fails a faithful file, and how often it passes a harmed one.

The outputs are simulated, and go through the real scorers and the real rule. Run `python benchmarks/task_rule.py`.
"""

import sys
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from paritop.config.schema import TaskTolerance
from paritop.core.tensors import Array
from paritop.data.data_set import DataItem
from paritop.data.labels import ClassNames
from paritop.results import Verdict
from paritop.tasks.classification import ClassificationScorer
from paritop.tasks.dense import SegmentationScorer
from paritop.tasks.detection.heads import RowHead, Scoring
from paritop.tasks.detection.scorer import DetectionScorer
from paritop.tasks.embedding import EmbeddingScorer
from paritop.tasks.scorer import ScoredSample, TaskScorer
from paritop.verdict.task_rule import TaskOutcome, judge_task

Random = np.random.Generator
Trial = tuple[TaskScorer, Iterable[Array], Iterable[Array]]


def rounded(random: Random, scores: Array, db: float) -> Array:
    """Noise that is new in each answer, and half as much that each class has in all of them, as weights give."""
    noise = random.normal(size=scores.shape) + random.normal(size=scores.shape[-1]) / 2
    return np.asarray(scores + noise * scores.std() * 10 ** (-db / 20) / noise.std())


def classifier(
    random: Random, classes: int, samples: int, db: float, rare: int = 0, lost: float = 1, labelled: bool = False
) -> Trial:
    """Classes differ in how hard they are. The last has `rare` samples, and the share `lost` of those is lost."""
    labels = random.integers(0, classes - bool(rare), samples)
    labels[:rare] = classes - 1
    source, lead = random.normal(size=(samples, classes)), np.sqrt(2 * np.log(classes)) + random.normal(1, 0.7, classes)
    source[:, -1] -= 2 * bool(rare)
    source[np.arange(samples), labels] += lead[labels] + 4 * (np.arange(samples) < rare)
    converted = rounded(random, source, db)
    converted[:rare, -1] -= 20 * (random.random(rare) < lost)
    names = {str(at): label for at, label in enumerate(labels)} if labelled else {}
    return ClassificationScorer(ClassNames((), classes), names, False), source, converted


def tagger(random: Random, db: float, rare: int = 0) -> Trial:
    """Fifty texts of 30 tokens, most of them of the first tag. The last tag is lost in its `rare` texts."""
    source = random.normal(size=(50, 30, 9))
    tags = random.integers(1, 8, (50, 30)) * (random.random((50, 30)) < 0.1)
    source += 4 * np.eye(9)[tags]
    source[:rare, :2, 8] = 8
    converted = rounded(random, source, db)
    converted[:rare, :2, 8] = 0
    return ClassificationScorer(ClassNames((), 9), {}, False), source, converted


def segmenter(random: Random, db: float, lesions: int = 0, lesion_class: int = 19) -> Trial:
    """22 scans with 20 classes, most of them tiny. The conversion misses a lesion of 9 pixels in `lesions` of them."""
    blur = np.exp(-(np.subtract.outer(np.arange(64), np.arange(64)) ** 2) / 32)
    fields = (blur @ random.normal(size=(22, 20, 64, 64)) @ blur).transpose(0, 2, 3, 1)
    source = fields / fields.std() + np.array([3, 2, 2, *np.linspace(0.5, -0.5, 17)])
    converted = rounded(random, source, db)
    source[:lesions, 2:5, 2:5, lesion_class] = 9
    return SegmentationScorer(ClassNames((), 20), -1, False), source, converted


def detector(random: Random, noise: float, rare: int = 0) -> Trial:
    """A hundred pictures with 8 candidates each, of 80 classes. The last is lost in its `rare` pictures."""
    corners = np.broadcast_to(np.arange(8)[:, None] * 20 + np.array([0, 0, 10, 10]), (100, 8, 4))
    source = np.dstack([corners, random.uniform(0, 1, (100, 8)), random.integers(0, 79, (100, 8))])
    source[:rare, 0, 4:] = 0.8, 79
    converted = source + random.normal(size=source.shape) * [0.3, 0.3, 0.3, 0.3, noise, 0]
    converted[:rare, 0, 4] = 0

    head = RowHead(outputs=("rows",), scoring=Scoring.SCORE_AND_CLASS, is_centred=False)
    return DetectionScorer(head, ClassNames((), 80)), source, converted


def embedder(random: Random, db: float, spread: float) -> Trial:
    """200 samples on 8 topics. With a small `spread`, those of a topic are nearly the same."""
    source = random.normal(size=(8, 64))[random.integers(0, 8, 200)] + spread * random.normal(size=(200, 64))
    return EmbeddingScorer(), source, rounded(random, source, db)


def judge(trial: Trial) -> TaskOutcome:
    scorer, sources, conversions = trial
    for at, (source, converted) in enumerate(zip(sources, conversions, strict=True)):
        scorer.add(
            ScoredSample(index=at, item=DataItem(str(at), at), source=[source[None]], converted=[converted[None]])
        )
    return judge_task(*scorer.result(), TaskTolerance())


FAITHFUL: dict[str, Callable[[Random], Trial]] = {
    "10 classes, 80 labelled samples, 60 dB": partial(classifier, classes=10, samples=80, db=60, labelled=True),
    "10 classes, 80 labelled samples, 25 dB": partial(classifier, classes=10, samples=80, db=25, labelled=True),
    "10 classes, 500 labelled samples, 25 dB": partial(classifier, classes=10, samples=500, db=25, labelled=True),
    "1,000 classes, 1,000 samples, 60 dB": partial(classifier, classes=1000, samples=1000, db=60),
    "1,000 classes, 1,000 samples, 20 dB": partial(classifier, classes=1000, samples=1000, db=20),
    "100 classes, 2,000 samples, 20 dB": partial(classifier, classes=100, samples=2000, db=20),
    "9 tags, 50 texts, 20 dB": partial(tagger, db=20),
    "20 classes of pixels, 22 scans, 60 dB": partial(segmenter, db=60),
    "20 classes of pixels, 22 scans, 35 dB": partial(segmenter, db=35),
    "80 classes of boxes, 100 pictures, scores off by 0.05": partial(detector, noise=0.05),
    "embeddings of near copies, 30 dB": partial(embedder, db=30, spread=0.03),
    "embeddings, 25 dB": partial(embedder, db=25, spread=2),
}
HARMED: dict[str, Callable[[Random], Trial]] = {
    "3 classes, one lost in its 6 of 200 samples": partial(classifier, classes=3, samples=200, db=30, rare=6),
    "10 classes, one lost in its 2 of 200": partial(classifier, classes=10, samples=200, db=30, rare=2),
    "10 classes, one lost in its 1 of 200": partial(classifier, classes=10, samples=200, db=30, rare=1),
    "10 classes, one loses half of its 20 of 1,000": partial(
        classifier, classes=10, samples=1000, db=30, rare=20, lost=0.5
    ),
    "1,000 classes, one lost in its 3 of 1,000": partial(classifier, classes=1000, samples=1000, db=25, rare=3),
    "10 classes, 200 samples, 8 dB": partial(classifier, classes=10, samples=200, db=8),
    "a tag lost in its 5 of 50 texts": partial(tagger, db=25, rare=5),
    "a lesion missed in all 22 scans": partial(segmenter, db=35, lesions=22),
    "the same, of a class that also has large regions": partial(segmenter, db=35, lesions=22, lesion_class=1),
    "a class of boxes lost in its 5 of 100 pictures": partial(detector, noise=0.03, rare=5),
    "embeddings, 12 dB": partial(embedder, db=12, spread=2),
    "embeddings of close samples, 10 dB": partial(embedder, db=10, spread=0.3),
}


def main(trials: int) -> None:
    print("| File | Outputs | Agreement | `pass` | `inconclusive` | `fail` |\n" + "| --- " * 6 + "|")
    for kind, cases in (("faithful", FAITHFUL), ("harmed", HARMED)):
        for name, make in cases.items():
            outcomes = [judge(make(np.random.default_rng(seed))) for seed in range(trials)]
            counts = Counter(each.verdict for each in outcomes)
            agreement = np.mean([each.task.agreement or 0 for each in outcomes])
            cells = " | ".join(str(counts[each]) for each in (Verdict.PASS, Verdict.INCONCLUSIVE, Verdict.FAIL))
            print(f"| {kind} | {name} | {agreement:.1%} | {cells} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100)
