"""Task-level results: how both models' answers to the user's data compare."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum

from paritop.core.privacy import Private, Public
from paritop.results.verdicts import Verdict

SPEEDS = ("source_tokens_per_second", "converted_tokens_per_second")
"""The keys of a decoder's speeds in `TaskResult.figures`."""


class TaskKind(StrEnum):
    """The tasks that paritop can score. Later releases may add more."""

    CLASSIFICATION = "classification"
    EMBEDDING = "embedding"
    DETECTION = "detection"
    SEGMENTATION = "segmentation"
    PICTURES = "pictures"
    GENERATION = "generation"
    TRANSCRIPTION = "transcription"
    VOICE = "voice"


@dataclass(frozen=True, kw_only=True)
class Mask:
    """A region on a coarse grid that covers the whole picture."""

    width: int
    height: int
    runs: tuple[int, ...]
    """Row by row, how many cells lie outside it, then inside it, then outside it, and so on."""


@dataclass(frozen=True, kw_only=True)
class PictureObject:
    """What a model finds in a picture, or a label marks. Points are shares of the picture's own width and height."""

    name: str
    """The name of its class."""
    confidence: float | None = None
    corners: tuple[tuple[float, float], ...] = ()
    """The four corners of its box, in order around it. An oriented box may be rotated, and a semantic mask has none."""
    keypoints: tuple[tuple[float, float], ...] = ()
    """Its visible keypoints."""
    mask: Mask | None = None
    differs: bool = False
    """The other model has nothing like it."""


@dataclass(frozen=True, kw_only=True)
class PictureObjects:
    source: tuple[PictureObject, ...]
    converted: tuple[PictureObject, ...]
    labels: tuple[PictureObject, ...] = ()


@dataclass(frozen=True, kw_only=True)
class WrittenToken:
    """A token of a text that a decoder writes, or a word of a transcript."""

    text: str
    """Joined with nothing between them, a side's tokens give its text."""
    differs: bool = False
    """The other side has nothing equal in its place."""


@dataclass(frozen=True, kw_only=True)
class WrittenTexts:
    """What each of two decoders writes by itself after one prompt."""

    source: tuple[WrittenToken, ...]
    converted: tuple[WrittenToken, ...]
    reference: str = ""
    """The transcript that the data gives."""
    kl: tuple[float, ...] = ()
    """The KL divergence after each token of the prompt, and then after each that the source writes."""
    prompt_tokens: int = 0


@dataclass(frozen=True, kw_only=True)
class ChangedSample:
    """A sample to which the two models give different answers."""

    sample: Public[str]
    """A file's path, or FILE:LINE."""
    source: str
    converted: str
    position: int | None = None
    """The first token or step that differs, counted from 0."""
    index: int = 0
    """The sample's index for `Engine.values`."""
    severity: float = 0.0
    """Larger is worse, among the samples of one result."""
    text: str = ""
    file: Public[str] = ""
    """The sample itself: its text, or where its file is."""
    objects: Private[PictureObjects | None] = None
    """What there is to draw on a picture. Only the worst hundred samples have it."""
    written: Private[WrittenTexts | None] = None
    """For a decoder. Only the worst hundred samples have it."""


class ClassChange(StrEnum):
    LOST = "lost"
    """The source gives the class, and the conversion does not."""
    NEW = "new"
    """The conversion gives it, and the source does not."""


@dataclass(frozen=True, kw_only=True)
class HarmedClass:
    """A class that misses the task rule's limit for a class."""

    index: int
    name: str
    change: ClassChange
    small_regions: bool = False
    """This is about its small regions in a mask, and not the rest of it."""
    samples: int
    """The number of samples in which the source gives the class, or the conversion does if it is `NEW`."""
    agreement: float
    """The share of those answers that the other side gives too. Each sample weighs the same."""
    verdict: Verdict
    examples: tuple[int, ...] = ()
    """The indices of a few samples in which half of it or more changes."""


@dataclass(frozen=True, kw_only=True)
class Score:
    """One measure of both models on the labels, as a share."""

    name: Public[str]
    """Such as "accuracy", "mAP50-95", "mAP50" or "pose mAP50-95"."""
    source: float
    converted: float


@dataclass(frozen=True, kw_only=True)
class ClassFigures:
    """How one class fares."""

    index: int
    name: str
    answers: int
    """How often the source gives this class."""
    agreement: float | None
    """The share of its answers, on either side, that the other side gives too."""
    source_score: float | None = None
    converted_score: float | None = None
    """The task's main score for this class alone. None if no label has it."""


@dataclass(frozen=True, kw_only=True)
class TaskResult:
    """What the task makes of both models' outputs. docs/data.md defines each kind's figures."""

    kind: TaskKind
    samples: int
    agreement: float | None
    """The share of equal answers. None if there were none to compare."""
    source_score: float | None = None
    converted_score: float | None = None
    """None without labels."""
    changed: tuple[ChangedSample, ...] = ()
    """In the data's order."""
    summary: Public[str] = ""
    score_name: Public[str] = ""
    """Such as "accuracy" or "mAP"."""
    figures: Public[Mapping[str, float]] = field(default_factory=dict)
    """The figures that only this kind of task has, such as "cosine" or "psnr_db"."""
    certainty: Public[str] = ""
    """How sure the figures are, in a sentence."""
    outputs: Public[tuple[str, ...]] = ()
    """The source's names for the outputs that hold the answer."""
    harmed_classes: tuple[HarmedClass, ...] = ()
    """The worst first."""
    samples_needed: int | None = None
    """About how many samples would settle a miss that chance could explain."""
    scores: tuple[Score, ...] = ()
    """Every score that the labels allow. The first is the main one, which `source_score` and `converted_score` give."""
    classes: tuple[ClassFigures, ...] = ()
    """Each class that a side gives or a label has, in the model's order."""
    kl_by_position: Public[tuple[float, ...]] = ()
    """For a decoder: the mean KL divergence after the first token of each sample, after the second, and so on."""

    def without_times(self) -> "TaskResult":
        """A copy without the speeds, which differ from run to run."""
        return replace(self, figures={key: each for key, each in self.figures.items() if key not in SPEEDS})


@dataclass(frozen=True, kw_only=True)
class DataUsed:
    """The data that a check was given."""

    name: Public[str]
    kind: Public[str]
    """One of "pictures", "texts", "sounds" and "arrays"."""
    available: int
    """How many samples it has, used or not."""
    preprocessing: Public[str]
    unreadable: tuple[str, ...] = ()
    """The first hundred samples that could not be read, each with the reason."""
    unreadable_count: int = 0
