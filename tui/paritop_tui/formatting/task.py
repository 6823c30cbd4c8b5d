"""What was fed, and what the task makes of it, as labels and sentences."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from paritop.results import ChangedSample, ClassChange, HarmedClass, Result, TaskResult
from paritop_tui.formatting.text import count, printable
from paritop_tui.formatting.units import share

_Item = TypeVar("_Item")
_LISTED = 3
_MAX_ANSWER = 60


def what_was_fed(result: Result) -> str:
    probes = f", and {count(result.probes, 'probe')}" if result.probes > 0 else ""
    if data := result.data:
        used = f"{result.samples} of {data.available}" if result.samples < data.available else str(result.samples)
        return printable(f"{used} {data.kind} from {data.name}: {data.preprocessing}{probes}")
    values = list(dict.fromkeys(each.values for each in result.inputs))
    listed = "; ".join(values[:_LISTED]) + ("; …" if len(values) > _LISTED else "")
    return printable(f"{count(result.samples, 'sample')} ({listed}){probes}") if result.samples else ""


def task_rows(result: Result) -> Iterator[tuple[str, str]]:
    if (data := result.data) and data.unreadable_count:
        more = f"; and {data.unreadable_count - _LISTED} more" if data.unreadable_count > _LISTED else ""
        yield (
            "left out",
            printable("; ".join(data.unreadable[:_LISTED]) + more if data.unreadable else f"{data.unreadable_count}"),
        )
    if not (task := result.task):
        return
    yield "task", printable(f"{task.kind}: {task_line(task)}")
    if task.certainty:
        yield "how sure", task.certainty
    yield from _listed("classes", task.harmed_classes, _class_line)
    yield from _listed("changed", worst_first(task), change_line)


def _listed(label: str, items: Sequence[_Item], line: Callable[[_Item], str]) -> Iterator[tuple[str, str]]:
    for position, each in enumerate(items[:_LISTED]):
        yield "" if position else label, line(each)
    if len(items) > _LISTED:
        yield "", f"and {len(items) - _LISTED} more"


def _class_line(harmed: HarmedClass) -> str:
    side = "source" if harmed.change is ClassChange.LOST else "conversion"
    name = harmed.name + ", in small regions" * harmed.small_regions
    where = f"in the {count(harmed.samples, 'sample')} where the {side} finds it"
    return printable(f"{name}: {share(1 - harmed.agreement)} {harmed.change}, {where}")


def task_line(task: TaskResult) -> str:
    if task.source_score is None:
        return task.summary
    return f"{task.summary}; {task.score_name} {share(task.converted_score)}, the source's {share(task.source_score)}"


def worst_first(task: TaskResult) -> list[ChangedSample]:
    return sorted(task.changed, key=lambda each: -each.severity)


def change_line(change: ChangedSample) -> str:
    source, converted = (
        text if len(text) <= _MAX_ANSWER else f"{text[:_MAX_ANSWER]}…" for text in (change.source, change.converted)
    )
    where = "" if change.position is None else f", from token {change.position}"
    answers = f": {source.strip()} → {converted.strip()}" if source or converted else ""  # The history keeps none.
    return printable(f"{change.sample}{where}{answers}")
