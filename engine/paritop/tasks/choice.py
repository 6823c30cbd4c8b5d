"""Which task a model does, and which of its outputs hold the answer."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from paritop.config import schema
from paritop.core.layouts import show_shape
from paritop.core.tensors import Array
from paritop.core.waveforms import is_waveform
from paritop.data.data_set import DataKind, DataSet, Labelling
from paritop.data.labels import ClassLabels, ClassNames, are_names, class_labels
from paritop.data.model_card import ModelCard
from paritop.data.preprocessing.feeder import Placement
from paritop.data.vocabulary import Vocabulary
from paritop.data.yolo_labels import YoloLabels, label_file
from paritop.errors import ModelError
from paritop.results import TaskKind
from paritop.tasks.classification import ClassificationScorer, class_count, without_pixels
from paritop.tasks.dense import PictureScorer, SegmentationScorer
from paritop.tasks.detection.evaluation import Evaluation
from paritop.tasks.detection.head_choice import DETR_OUTPUTS, find_head, holds_boxes
from paritop.tasks.detection.scorer import DetectionScorer
from paritop.tasks.embedding import EmbeddingScorer
from paritop.tasks.scorer import TaskScorer
from paritop.tasks.transcription import TranscriptionScorer
from paritop.tasks.voice import VoiceScorer

_BY_ARCHITECTURE = {
    "ObjectDetection": TaskKind.DETECTION,
    "SemanticSegmentation": TaskKind.SEGMENTATION,
    "SuperResolution": TaskKind.PICTURES,
    **dict.fromkeys(("Classification", "ForMaskedLM"), TaskKind.CLASSIFICATION),
}
_BY_ULTRALYTICS = {"classify": TaskKind.CLASSIFICATION, "semantic": TaskKind.SEGMENTATION}
_FEATURES = re.compile("embed|feature|hidden|pool", re.IGNORECASE)
_SCORES = re.compile("logit|prob|score|class|softmax|label", re.IGNORECASE)
_MASKS = re.compile("mask|seg|logit", re.IGNORECASE)
_WRITES = re.compile("LMHead|CausalLM|ConditionalGeneration")
_USUAL_CLASS_COUNTS = (1000, 1001, 21841, 21843)
_SMALLEST_MAP, _SHORTEST_SOUND = 8, 2048
_CONFIDENT, _BELOW_BLACK = 0.1, -2.5
"""How near to 0 or 1 a confident probability is, and a value below any normalised picture's black.

A picture that is normalised by its mean and standard deviation reaches down to about -2.1.
"""


@dataclass(frozen=True, kw_only=True)
class TaskClues:
    data: DataSet
    card: ModelCard
    options: schema.SharedOptions
    outputs: Mapping[str, Array]
    """The source's real values on the first sample."""
    boxes_rule: schema.DetectionsTolerance | None
    channels_last: bool
    placement: Placement | None = None
    """Where the first sample lies in the model's input, if it is a picture."""

    @property
    def names(self) -> Sequence[str]:
        return self.options.labels or self.card.class_names or (self.data.labelling or Labelling()).names

    def class_axis(self, shape: Sequence[int]) -> int:
        """The class axis of a map of scores: the one that leaves the input's proportions, else the format's."""
        axes = [-1, 1] if self.channels_last else [1, -1]
        if len(shape) != 4:
            return axes[0]
        ratio = self.placement.input_width / self.placement.input_height if self.placement else 1
        sides = {1: shape[2:], -1: shape[1:3]}
        axes = [at for at in axes if abs(sides[at][1] - ratio * sides[at][0]) <= 1 + ratio < min(sides[at])] or axes
        return next((at for at in axes if shape[at] == len(self.names)), axes[0])

    def classes(self, count: int) -> ClassNames:
        if self.options.labels and len(self.options.labels) != count:
            raise ModelError(f"paritop.toml has {len(self.options.labels)} `labels` for {count} classes. Correct them")
        return ClassNames(self.names, count)


@dataclass(frozen=True)
class TaskChoice:
    scorer: TaskScorer
    outputs: list[str]
    is_certain: bool
    """Something besides the shape of an output says that this is the task."""
    note: str = ""


def choose_task(clues: TaskClues) -> TaskChoice | None:
    if clues.options.task == "none":
        return None
    name = clues.options.task_output or _main_output(clues)
    if name not in clues.outputs:
        raise ModelError(f"paritop.toml: the source has no output {name}, only {', '.join(clues.outputs)}")
    kind, is_certain = (TaskKind(clues.options.task), True) if clues.options.task else _inferred(clues, name)
    values = without_pixels(clues.outputs[name])
    is_share = bool(values.size and values.min() >= 0 and values.max() <= 1)
    if kind is None:
        return None
    if kind is TaskKind.DETECTION:
        return _detection(clues, name, is_certain)
    if kind is TaskKind.SEGMENTATION and values.ndim >= 3:
        axis, is_float = clues.class_axis(values.shape), values.dtype.kind == "f"
        count = len(clues.names) if not is_float else values.shape[axis] if values.ndim > 3 else 2
        classes = clues.classes(max(count, 2))
        return TaskChoice(SegmentationScorer(classes, axis, is_share), [name], is_certain)
    if kind is TaskKind.CLASSIFICATION and values.dtype.kind == "f":
        classes = clues.classes(class_count(values))
        has_one_answer = values[0:1].size <= classes.count
        labels, classes, note = class_labels(clues.data, classes) if has_one_answer else ClassLabels({}, classes)
        # Probabilities that do not add up to 1 are for several labels at once, which the best class does not tell.
        is_multi_label = is_share and values.shape[-1] > 1 and not np.allclose(values.sum(axis=-1), 1, atol=0.1)
        is_certain = (is_certain and not is_multi_label) or bool(labels or clues.options.task)
        return TaskChoice(ClassificationScorer(classes, labels, is_share), [name], is_certain, note)
    if kind is TaskKind.TRANSCRIPTION and values.ndim >= 2 and values.dtype.kind == "f":
        return TaskChoice(TranscriptionScorer(Vocabulary.of(clues.card, is_ctc=True)), [name], is_certain)
    if kind is TaskKind.VOICE and values.dtype.kind == "f":
        return TaskChoice(VoiceScorer(), [name], is_certain)
    if kind in (TaskKind.EMBEDDING, TaskKind.PICTURES):
        scorer = EmbeddingScorer(clues.card, clues.data.kind) if kind is TaskKind.EMBEDDING else PictureScorer()
        return TaskChoice(scorer, [name], is_certain)
    if not clues.options.task:  # paritop inferred it, and wrongly.
        return None
    raise ModelError(
        f"{name} ({show_shape(values.shape)}) is no answer of {kind}. Correct `task`, or set `task_output`"
    )


def _main_output(clues: TaskClues) -> str:
    floats = [name for name, values in clues.outputs.items() if values.dtype.kind == "f"] or list(clues.outputs)
    if clues.card.head or clues.data.labelling:  # A mask's prototypes may come before the boxes.
        floats.sort(key=lambda name: clues.outputs[name].ndim != 3)
    wanted = ("embed", "hidden") if clues.options.task == "embedding" else ("logits", "sentence_embed")
    return next((name for word in wanted for name in floats if word in name.lower()), floats[0])


def _inferred(clues: TaskClues, name: str) -> tuple[TaskKind | None, bool]:
    values, card, has_pictures = without_pixels(clues.outputs[name]), clues.card, clues.data.kind is DataKind.PICTURES
    if card.config.get("problem_type") in ("regression", "multi_label_classification"):
        return None, False
    if clues.boxes_rule or clues.outputs.keys() >= {*DETR_OUTPUTS}:
        return TaskKind.DETECTION, True
    # Metadata may be another model's, so it counts only if the output can be what it says.
    if card.head and values.ndim > 2:  # Its head may have been cut off.
        return (TaskKind.DETECTION, True) if holds_boxes(values) else (None, False)
    stated = _BY_ULTRALYTICS.get(str(card.ultralytics.get("task")))
    is_map = values.ndim == 4 or (values.ndim == 3 and values.dtype.kind != "f")
    if stated and (values.ndim <= 2 if stated is TaskKind.CLASSIFICATION else is_map):
        return stated, True
    if clues.data.labelling and holds_boxes(values):
        return TaskKind.DETECTION, True
    if not has_pictures and values.size >= _SHORTEST_SOUND and is_waveform(values):
        return TaskKind.VOICE, True
    if values.dtype.kind != "f" or values.ndim < 2 or not values.size:
        return (TaskKind.SEGMENTATION if has_pictures and values.ndim >= 3 and values.size else None), False
    if _FEATURES.search(name):
        return TaskKind.EMBEDDING, values.ndim < 4
    if "ForCTC" in card.architecture and values.ndim == 3:
        return TaskKind.TRANSCRIPTION, True
    if _WRITES.search(card.architecture) and _SCORES.search(name):  # A decoder that could not be stepped.
        return None, False
    named = next((kind for word, kind in _BY_ARCHITECTURE.items() if word in card.architecture), None)
    axis = clues.class_axis(values.shape)
    if values.ndim == 4 and min(values.shape[1:3] if axis == -1 else values.shape[2:]) >= _SMALLEST_MAP:
        if named in (TaskKind.SEGMENTATION, TaskKind.PICTURES):
            return named, True
        is_picture = values.shape[axis] in (1, 3) and not (_MASKS.search(name) or _holds_decisions(values, axis))
        return (TaskKind.PICTURES, False) if is_picture else (TaskKind.SEGMENTATION, bool(_MASKS.search(name)))
    if values.ndim == 3 and has_pictures and 4 < min(values.shape[1:]) < max(values.shape[1:]) / 8:
        return TaskKind.DETECTION, False
    width = values.shape[-1]
    has_names = len(clues.options.labels or card.class_names) == width > 1 and card.class_names[:1] != ["LABEL_0"]
    if width > 1 and (named is TaskKind.CLASSIFICATION or has_names or card.timm.get("num_classes") == width):
        return TaskKind.CLASSIFICATION, True
    if values.ndim > 2:
        return (
            TaskKind.EMBEDDING if values.ndim == 3 and "logit" not in name.lower() else None
        ), card.architecture.endswith("Model")
    if width > 1 and (
        _SCORES.search(name) or width in _USUAL_CLASS_COUNTS or np.allclose(values.sum(axis=1), 1, atol=0.02)
    ):
        return TaskKind.CLASSIFICATION, True
    if width >= 64 and width % 32 == 0:
        return TaskKind.EMBEDDING, card.architecture.endswith("Model")
    labels = {item.label or item.folders[-1:] for item in clues.data.items if item.label or item.folders}
    return (TaskKind.CLASSIFICATION if width > 1 or len(labels) == 2 else None), False


def _holds_decisions(values: Array, axis: int) -> bool:
    """Whether a map holds class scores, and not a picture.

    Those are logits below any picture's black, probabilities of several classes, or confident probabilities of one.
    """
    if values.min() >= 0 and values.max() <= 1:
        if values.shape[axis] > 1:
            return bool(np.allclose(values.sum(axis=axis), 1, atol=0.02))
        return bool(np.mean(np.minimum(values, 1 - values) < _CONFIDENT) > 1 - _CONFIDENT)
    return bool(np.mean(values < _BELOW_BLACK) > _CONFIDENT)


def _detection(clues: TaskClues, name: str, is_certain: bool) -> TaskChoice:
    own, stated = clues.options.labels or clues.card.class_names, clues.data.labelling or Labelling()
    head = find_head(clues.outputs, name, clues.card.head, len(own), stated, clues.boxes_rule)
    labels, count = YoloLabels.of(clues.data, clues.card, own), len(own) or head.classes or len(stated.names)
    classes = ClassNames(own if are_names(own) or len(stated.names) != count else stated.names, count)
    evaluation = Evaluation(labels, stated.sigmas) if any(map(label_file, clues.data.items)) else None
    lack = f"No picture of {clues.data.name} has a file of labels, so there are no scores."
    note = lack if clues.data.labelling and not evaluation else labels.note
    return TaskChoice(DetectionScorer(head, classes, evaluation), list(head.outputs), is_certain, note)
