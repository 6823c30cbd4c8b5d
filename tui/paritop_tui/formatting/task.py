"""What was fed, and what the task makes of it, as labels and sentences."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from enum import StrEnum
from functools import partial
from typing import TypeVar

from paritop.results import ChangedSample, ClassChange, ClassFigures, HarmedClass, Result, Score, TaskResult
from paritop_tui.formatting.language import WORD_ERRORS, is_stepped
from paritop_tui.formatting.text import count, printable
from paritop_tui.formatting.units import share
from paritop_tui.formatting.written import from_the_difference

_Item = TypeVar("_Item")
_LISTED = 3
_MAX_ANSWER, _MAX_WRITTEN = 60, 40
_DRIFTS = (
    ("box_drift", "boxes move by {:.1f} px", "box_drift_p95", "over {:.1f}"),
    ("angle_drift", "boxes turn by {:.1f}°", "angle_drift_p95", "over {:.1f}°"),
    ("keypoint_drift", "keypoints move by {:.1f} px", "keypoint_drift_p95", "over {:.1f}"),
    ("mask_iou", "masks have an IoU of {:.2f}", "mask_iou_p5", "under {:.2f}"),
)
"""The keys in `TaskResult.figures` of a mean and of a percentile, each with its words."""


class TaskRow(StrEnum):
    """What can be said of a task. The values are the labels."""

    LEFT_OUT = "left out"
    SCORES = "score"
    ANSWERS = "answers"
    DRIFT = "drift"
    CLASSES = "classes"
    CHANGED = "changed"
    CERTAINTY = "how sure"


def what_was_fed(result: Result) -> str:
    probes = f", and {count(result.probes, 'probe')}" if result.probes > 0 else ""
    if result.data:
        return data_fed(result) + probes
    if is_stepped(result):
        return printable(f"{count(result.samples, 'sample')}: {result.inputs[0].values}")
    values = list(dict.fromkeys(each.values for each in result.inputs))
    listed = "; ".join(values[:_LISTED]) + ("; …" if len(values) > _LISTED else "")
    return printable(f"{count(result.samples, 'sample')} ({listed}){probes}") if result.samples else ""


def data_fed(result: Result) -> str:
    """The data and its preprocessing. Empty without data."""
    return f"{data_used(result)}: {printable(result.data.preprocessing)}" if result.data else ""


def data_used(result: Result) -> str:
    """Such as "64 of 80 pictures from val". Empty without data."""
    if not (data := result.data):
        return ""
    used = f"{result.samples} of {data.available}" if result.samples < data.available else str(result.samples)
    return printable(f"{used} {data.kind} from {data.name}")


def task_rows(
    result: Result, rows: Collection[TaskRow] = tuple(TaskRow), *, said: str = "", listed: int = _LISTED
) -> Iterator[tuple[str, str]]:
    """A label and a line for each of `rows` that the task has. A row's further lines have no label.

    A figure that is in `said`, such as the result's message above them, is left out. `listed` is how many classes and
    samples are named.
    """
    for row in rows:
        for position, line in enumerate(_lines(result, row, said, listed)):
            yield "" if position else row.value, printable(line)


def _lines(result: Result, row: TaskRow, said: str, listed: int) -> list[str]:
    if row is TaskRow.LEFT_OUT:
        return _left_out(result)
    if not (task := result.task):
        return []
    match row:
        case TaskRow.SCORES:
            return [score_line(each) for each in scores_of(task) if not _is_said(each, said)]
        case TaskRow.ANSWERS:
            return [task.summary] * (task.summary not in said)
        case TaskRow.DRIFT:
            return list(_drifts(task.figures))
        case TaskRow.CLASSES:
            return _first(worst_classes(task), partial(_class_line, score_name(task)), listed)
        case TaskRow.CHANGED:
            return _first(worst_first(task), change_line, listed)
        case TaskRow.CERTAINTY:
            return [task.certainty] * bool(task.certainty)


def _left_out(result: Result) -> list[str]:
    if not (data := result.data) or not data.unreadable_count:
        return []
    more = f"; and {data.unreadable_count - _LISTED} more" if data.unreadable_count > _LISTED else ""
    return ["; ".join(data.unreadable[:_LISTED]) + more if data.unreadable else str(data.unreadable_count)]


def _drifts(figures: Mapping[str, float]) -> Iterator[str]:
    """A phrase for each drift of the objects, unless it is too small to show."""
    for mean, words, tail, tail_words in _DRIFTS:
        if mean in figures and words.format(figures[mean]) != words.format(mean == "mask_iou"):
            worst = f", the worst 5% {tail_words.format(figures[tail])}" if tail in figures else ""
            yield f"{words.format(figures[mean])} on average{worst}"


def _first(items: Sequence[_Item], line: Callable[[_Item], str], listed: int) -> list[str]:
    lines = [line(each) for each in items[:listed]]
    return lines + [f"and {len(items) - listed} more"] * (len(items) > listed)


def scores_of(task: TaskResult) -> tuple[Score, ...]:
    """A task's scores, the main one first.

    A result of an earlier release has only that, and speech has its WER instead.
    """
    if WORD_ERRORS.key in task.figures:
        return ()
    if task.scores or task.source_score is None or task.converted_score is None:
        return task.scores
    return (Score(name=task.score_name, source=task.source_score, converted=task.converted_score),)


def score_name(task: TaskResult) -> str:
    """The name of the main score, which is also each class's."""
    return next((each.name for each in scores_of(task)), "")


def _is_said(score: Score, said: str) -> bool:
    return all(part in said for part in (f"{score.name} ", share(score.source), share(score.converted)))


def score_line(score: Score) -> str:
    return f"{score.name} {_both(score.source, score.converted)}"


def _both(source: float, converted: float) -> str:
    if share(source) == share(converted):
        return f"{share(source)} for both"
    return f"{share(source)} → {share(converted)} ({points(source, converted)})"


def points(source: float, converted: float) -> str:
    """The difference of two shares as they are shown, so that the three figures add up."""
    before, after = (float(share(each).removesuffix("%")) for each in (source, converted))
    return f"{after - before:+.1f}" if after != before else "0"


def classes_by_loss(task: TaskResult) -> list[ClassFigures]:
    """All classes: first those that miss the rule's limit, then by the score that they lose, then by agreement."""
    ranks = {each.index: rank for rank, each in reversed(list(enumerate(task.harmed_classes)))}
    return sorted(task.classes, key=lambda each: (ranks.get(each.index, len(task.harmed_classes)), *_standing(each)))


def _standing(figures: ClassFigures) -> tuple[float, float]:
    """A class's change in score and in agreement. Each is negative if it is visibly worse in the conversion."""
    gain = (figures.converted_score or 0) - (figures.source_score or 0)
    return min(round(gain, 3), 0), 0 if figures.agreement is None else figures.agreement - 1


def worst_classes(task: TaskResult) -> list[HarmedClass | ClassFigures]:
    """The classes that fare worse in the conversion, each once. A loss of score says more than a missed limit."""
    worst: dict[int, HarmedClass | ClassFigures] = {}
    for harmed in task.harmed_classes:
        worst.setdefault(harmed.index, harmed)
    for each in classes_by_loss(task):
        score, agreement = _standing(each)
        if score < 0 or (agreement < 0 and each.index not in worst):
            worst[each.index] = each
    return list(worst.values())


def class_name(figures: HarmedClass | ClassFigures) -> str:
    """A class's name, or "class N" if it has none. A model may name none, and the history keeps no names."""
    return f"class {figures.index}" if figures.name in ("", str(figures.index)) else figures.name


def _class_line(score: str, figures: HarmedClass | ClassFigures) -> str:
    name = class_name(figures)
    if isinstance(figures, HarmedClass):
        side = "source" if figures.change is ClassChange.LOST else "conversion"
        where = f"in the {count(figures.samples, 'sample')} where the {side} finds it"
        name += ", in small regions" * figures.small_regions
        return f"{name}: {share(1 - figures.agreement)} {figures.change}, {where}"
    if figures.source_score is not None and figures.converted_score is not None and _standing(figures)[0] < 0:
        return f"{name}: {score} {_both(figures.source_score, figures.converted_score)}"
    return f"{name}: {share(figures.agreement)} of its answers are the same"


def worst_first(task: TaskResult) -> list[ChangedSample]:
    return sorted(task.changed, key=lambda each: -each.severity)


def change_line(change: ChangedSample) -> str:
    texts, most = [change.source, change.converted], _MAX_ANSWER
    if written := change.written:
        texts = [each.plain for each in from_the_difference(written)]
        most = _MAX_WRITTEN
    source, converted = (text if len(text) <= most else f"{text[:most]}…" for text in texts)
    where = "" if change.position is None or written else f", from token {change.position}"
    answers = f": {source.strip()} → {converted.strip()}" if source or converted else ""  # The history keeps none.
    return printable(f"{change.sample}{where}{answers}")
