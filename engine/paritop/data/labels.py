"""From the labels that people write to a model's classes."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from paritop.data.data_set import DataItem, DataSet
from paritop.errors import ModelError

_NUMBER = re.compile(r"\d{1,9}([.,]0*)?")
_LISTED = 6
_PLACEHOLDER = re.compile(r"(label|class|item)?_?\d+", re.IGNORECASE)


def _plain(label: str) -> str:
    return re.sub(r"[\s_-]+", " ", label.casefold()).strip()


class ClassNames:
    def __init__(self, names: Sequence[str], count: int) -> None:
        """`names` are ignored unless there are `count` of them, since they would be those of another model."""
        self.names, self.count = names if len(names) == count else (), count
        self._by_full_name: defaultdict[str, list[int]] = defaultdict(list)
        self._synonyms: defaultdict[str, list[int]] = defaultdict(list)
        for index, name in enumerate(self.names):
            self._by_full_name[_plain(name)].append(index)
            for synonym in dict.fromkeys(map(_plain, name.split(","))):  # As in "tabby, tabby cat".
                self._synonyms[synonym].append(index)

    def name(self, index: int) -> str:
        return self.names[index] if 0 <= index < len(self.names) else str(index)

    def with_confidence(self, index: int, confidence: float) -> str:
        is_named = self.name(index) != str(index)
        return f"{self.name(index)} {confidence:.2f}" if is_named else f"class {index} ({confidence:.2f})"

    def meanings(self, label: str) -> list[int]:
        if by_name := self._by_full_name.get(_plain(label)) or self._synonyms.get(_plain(label)):
            return by_name
        number = int(re.split("[.,]", label)[0]) if _NUMBER.fullmatch(label) else self.count
        return [number] if number < self.count else []


def are_names(names: Sequence[str]) -> bool:
    """Whether these are real class names, and not the numbered placeholders that libraries make up."""
    return not all(map(_PLACEHOLDER.fullmatch, names))


def model_classes(file: str, stated: Sequence[str], own: Sequence[str]) -> tuple[Sequence[int], str]:
    """The model's number for each class that a file states, and a note if that is not plain."""
    classes, same = ClassNames(own, len(own)), range(len(stated) or len(own))
    meanings = [classes.meanings(name) for name in stated] if are_names(stated) and are_names(own) else []
    odd = [at for at, found in enumerate(meanings) if at not in found]
    if not own or (not odd and len(stated) <= len(own)):
        return same, ""
    if len(stated) != len(own) and meanings and all(len(each) == 1 for each in meanings):
        return [each[0] for each in meanings], f"{file} numbers its classes in another way, so they go by their names."
    step = "Give it the data that the model was trained for, or list the model's classes in paritop.toml as `labels`"
    if len(stated) != len(own):
        raise ModelError(f"{file} has {_some(stated)}, and the model has {_some(own)}. {step}")
    at = next((at for at in odd if meanings[at]), odd[0])
    difference = f"class {at} is {stated[at]} in {file}, and {own[at]} in the model"
    if meanings[at]:
        raise ModelError(f"{difference}, whose {stated[at]} is class {meanings[at][0]}. Correct the order of `names`")
    return same, f"Classes go by their numbers, though {difference}."


def _some(names: Sequence[str]) -> str:
    return f"{len(names)} class{'es' * (len(names) != 1)} ({_listed(names)})"


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:_LISTED]) + (", …" if len(names) > _LISTED else "")


class ClassLabels(NamedTuple):
    by_sample: dict[str, int]
    """The class of each labelled sample, by its name."""
    classes: ClassNames
    """The model's, or the subfolders if it names none."""
    note: str = ""
    """How they were read, if that is not plain."""


def class_labels(data: DataSet, classes: ClassNames) -> ClassLabels:
    if any(item.label for item in data.items):
        return ClassLabels(_resolved([(item, item.label) for item in data.items if item.label], classes), classes)
    levels = [[(item, item.folders[at]) for item in data.items if item.folders] for at in (0, -1)]
    if not levels[0]:
        return ClassLabels({}, classes)
    for level in levels:
        if _mostly_known(sorted({label for _, label in level}), classes):
            return ClassLabels(_resolved(level, classes), classes)
    for level in reversed(levels):
        if len(names := sorted({label for _, label in level})) == classes.count:
            order = {name: index for index, name in enumerate(names)}
            return ClassLabels(
                {item.name: order[label] for item, label in level},
                classes if are_names(classes.names) else ClassNames(names, classes.count),
                "The subfolders are the classes in sorted order.",
            )
    note = (
        f"Its subfolders, such as {levels[0][0][1]}, name none of the model's classes, so there are no scores. "
        "Name each by its class or its number, or list the classes in paritop.toml as `labels`."
    )
    return ClassLabels({}, classes, note)


def _mostly_known(labels: Sequence[str], classes: ClassNames) -> bool:
    return 2 * sum(bool(classes.meanings(label)) for label in labels) >= len(labels)


def _resolved(labelled: Sequence[tuple[DataItem, str]], classes: ClassNames) -> dict[str, int]:
    found = {}
    for item, label in labelled:
        meanings = classes.meanings(label)
        if len(meanings) > 1:
            options = " or ".join(f"{index} ({classes.name(index)})" for index in meanings[:_LISTED])
            raise ModelError(f"{item.name}: the label {label} may be class {options}. Write its number")
        if not meanings:
            names = _listed(classes.names)
            raise ModelError(
                f"{item.name}: the label {label} is none of the model's classes{names and f' ({names})'}. "
                f"Write a class or its number from 0 to {classes.count - 1}, or list them in paritop.toml as `labels`"
            )
        found[item.name] = meanings[0]
    return found
