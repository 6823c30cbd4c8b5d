"""Which head a detector has: by its metadata, and by the source's values for whatever that leaves open."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from paritop.config.schema import DetectionsTolerance
from paritop.core.layouts import show_shape
from paritop.core.tensors import Array
from paritop.data.data_set import Labelling
from paritop.data.ultralytics import HeadTask, UltralyticsHead
from paritop.errors import ModelError
from paritop.tasks.detection.heads import DeclaredHead, DetectorHead, DetrHead, RowHead, Scoring, are_shares
from paritop.tasks.detection.suppression import MAX_OBJECTS
from paritop.verdict.detections_rule import are_scores, has_columns_first

DETR_OUTPUTS = ("logits", "pred_boxes")
_BACKGROUND = 0.25
"""Most candidates show nothing, so a class's median score is under this. A keypoint's coordinate is not."""
_CONDITIONAL = 0.05
"""YOLOv5's class scores assume an object, so the best of them is above this even on the background."""


def find_head(
    outputs: Mapping[str, Array],
    name: str,
    recorded: UltralyticsHead | None,
    classes: int,
    labelling: Labelling,
    rule: DetectionsTolerance | None,
) -> DetectorHead:
    """Choose the head that decodes a detector's output.

    `outputs` are the source's on one sample. `classes` is 0 if the model's files name none.
    """
    values = outputs[name]
    if outputs.keys() >= {*DETR_OUTPUTS}:
        return _detr(outputs[DETR_OUTPUTS[0]], classes)
    if rule and (rule.boxes or not recorded):
        return DeclaredHead.of(rule, name, values, classes)
    if values.ndim != 3 or max(values.shape[1:]) < 5:
        raise ModelError(f"{name} ({show_shape(values.shape)}) holds no boxes. Correct `task`, or set `task_output`")
    head = (recorded and _recorded(outputs, name, recorded)) or _unrecorded(outputs, name, classes, labelling)
    return replace(head, threshold=rule.threshold, box_scale=rule.box_scale) if rule else head


def holds_boxes(values: Array) -> bool:
    """Whether an output can be read as a box and a score for each candidate."""
    if values.ndim != 3 or values.dtype.kind != "f" or not len(values):
        return False
    if min(values.shape[1:]) <= 4:
        return _is_list(values[0])
    return bool(are_scores(values[0, 4]).all() or are_scores(values[0, :, 4]).all())


def _detr(logits: Array, classes: int) -> DetrHead:
    """The head of a DETR-like model.

    A class for "no object" is recognised by having no name, or winning most queries.
    """
    columns = logits.shape[-1]
    last_wins = columns > 1 and (logits.argmax(axis=-1) == columns - 1).mean() > 1 / 2
    has_empty_class = bool(columns > classes if classes and columns - classes in (0, 1) else last_wins)
    return DetrHead(outputs=DETR_OUTPUTS, classes=columns - has_empty_class, has_empty_class=has_empty_class)


def _recorded(outputs: Mapping[str, Array], name: str, recorded: UltralyticsHead) -> RowHead | None:
    """The head that Ultralytics' metadata describes, or None if the output does not fit it.

    Older exports do not record whether they select the best boxes.
    """
    values, task = outputs[name][0], recorded.task
    raw = RowHead(outputs=(name,), classes=recorded.classes, scoring=Scoring.CLASS_SCORES, needs_nms=True)
    is_centred = recorded.is_detr or task is HeadTask.OBB or not (recorded.selects or _are_corners(values))
    listing = replace(
        raw, scoring=Scoring.SCORE_AND_CLASS, needs_nms=False, is_centred=is_centred, rounds_classes=False
    )
    # Older RT-DETR exports give each class's score, with normalised boxes.
    in_rows = replace(raw, needs_nms=not (recorded.is_detr or are_shares(values[:, :4])))
    if recorded.selects:
        options = [listing, in_rows] if _is_list(values) or not recorded.is_detr else [in_rows, listing]
    else:
        options = [replace(raw, columns_first=True), *[listing] * _is_list(values), in_rows]
        options.append(replace(raw, scoring=Scoring.OBJECTNESS))
    for head in options:
        extras = values.shape[not head.columns_first] - head.scoring.first_extra(head.classes)
        if recorded.classes and (found := _with_extras(head, extras, outputs, task, recorded.keypoints)):
            return found
    return None


def _with_extras(
    head: RowHead, extras: int, outputs: Mapping[str, Array], task: HeadTask, keypoints: tuple[int, int]
) -> RowHead | None:
    """The head with an angle, keypoints or masks. None unless `extras` further columns are what this task has."""
    match task:
        case HeadTask.DETECT if extras == 0:
            return head
        case HeadTask.OBB if extras == 1:
            return replace(head, has_angle=True)
        case HeadTask.POSE if extras == keypoints[0] * keypoints[1] > 0 and keypoints[1] in (2, 3):
            return replace(head, keypoints=keypoints)
        case HeadTask.SEGMENT:
            for name, maps in outputs.items():
                if maps.ndim == 4 and extras in (maps.shape[1], maps.shape[-1]):
                    return replace(head, outputs=(*head.outputs, name), prototype_axis=_prototype_axis(maps, extras))
    return None


def _prototype_axis(maps: Array, count: int) -> int:
    """The axis of the mask prototypes. If two have that size, it is the one along which neighbours differ more."""
    axes = [axis for axis in (1, -1) if maps.shape[axis] == count]
    return max(axes, key=lambda axis: float(np.abs(np.diff(maps, axis=axis)).sum()))


def _unrecorded(outputs: Mapping[str, Array], name: str, classes: int, labelling: Labelling) -> RowHead:
    values = outputs[name]
    columns_first = values.shape[2] < 5 or has_columns_first(values)
    rows = values[0].T if columns_first else values[0]
    if not columns_first and _is_list(rows):
        head = RowHead(outputs=(name,), scoring=Scoring.SCORE_AND_CLASS, is_centred=not _are_corners(rows))
    else:
        head = _unrecorded_grid(name, rows, columns_first, classes, len(labelling.names))
    if not are_scores(rows[:, 4 : 5 if head.scoring is Scoring.SCORE_AND_CLASS else 4 + head.classes]).all():
        return replace(head, unread=f"The scores in {name} are not from 0 to 1")
    if (extras := rows.shape[1] - head.scoring.first_extra(head.classes)) <= 0:
        return head
    tasks = HeadTask.POSE, HeadTask.SEGMENT
    found = (_with_extras(head, extras, outputs, task, labelling.keypoints) for task in tasks)
    columns = "column" if extras == 1 else f"{extras} columns"
    return next(filter(None, found), replace(head, unread=f"No metadata says what is in the last {columns} of {name}"))


def _unrecorded_grid(name: str, rows: Array, columns_first: bool, classes: int, labelled: int) -> RowHead:
    """Guess a raw head without metadata. The classes end where the columns cease to look like scores."""
    known, width, has_objectness = classes or labelled, rows.shape[1], False
    if not columns_first and width > 5 and width != 4 + known:
        has_objectness = width == 5 + known or bool(np.median(rows[:, 5:].max(axis=1)) > _CONDITIONAL)
    scores = rows[:, 4 + has_objectness :]
    fitting = are_scores(scores) & (has_objectness | (np.median(scores, axis=0) < _BACKGROUND))
    count = known if classes or known == scores.shape[1] else int(np.cumprod(fitting).sum())
    return RowHead(
        outputs=(name,),
        classes=min(count, scores.shape[1]) or 1,
        scoring=Scoring.OBJECTNESS if has_objectness else Scoring.CLASS_SCORES,
        needs_nms=True,
        columns_first=columns_first,
    )


def _is_list(rows: Array) -> bool:
    """Whether the rows are final objects, each with a score and a class number. A raw grid is long and unsorted."""
    if rows.shape[1] < 5 or not are_scores(rows[:, 4:5]).all() or (rows[:, 5:6] != np.rint(rows[:, 5:6])).any():
        return False
    return bool(len(rows) <= MAX_OBJECTS or rows[:, 5:6].max(initial=0) > 1 or (np.diff(rows[:, 4]) <= 0).all())


def _are_corners(rows: Array) -> bool:
    """Whether boxes are two corners, and not a centre and a size.

    The second corner lies right of and below the first, while a size is less than the centre in about half of all
    boxes.
    """
    return rows.shape[1] < 4 or bool(4 * (rows[:, 2:4] < rows[:, :2]).any(axis=1).sum() <= rows.any(axis=1).sum())
