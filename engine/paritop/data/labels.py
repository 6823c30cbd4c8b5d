"""From the labels that people write to a model's classes."""

import re
from collections import defaultdict
from collections.abc import Sequence

from paritop.data.data_set import DataItem, DataSet
from paritop.errors import ModelError

_NUMBER = re.compile(r"\d{1,9}([.,]0*)?")
_LISTED = 6


def _plain(label: str) -> str:
    return re.sub(r"[\s_-]+", " ", label.casefold()).strip()


class ClassNames:
    def __init__(self, names: Sequence[str], count: int) -> None:
        """Names that do not fit the number of classes are those of another model."""
        self.names, self.count = names if len(names) == count else (), count
        self._whole: defaultdict[str, list[int]] = defaultdict(list)
        self._synonyms: defaultdict[str, list[int]] = defaultdict(list)
        for index, name in enumerate(self.names):
            self._whole[_plain(name)].append(index)
            for synonym in dict.fromkeys(map(_plain, name.split(","))):  # As in "tabby, tabby cat".
                self._synonyms[synonym].append(index)

    def name(self, index: int) -> str:
        return self.names[index] if 0 <= index < len(self.names) else str(index)

    def meanings(self, label: str) -> list[int]:
        if by_name := self._whole.get(_plain(label)) or self._synonyms.get(_plain(label)):
            return by_name
        number = int(re.split("[.,]", label)[0]) if _NUMBER.fullmatch(label) else self.count
        return [number] if number < self.count else []


def class_labels(data: DataSet, classes: ClassNames) -> tuple[dict[str, int], str]:
    """The class of each labelled sample by its name, and a note on how they were read if that is not plain."""
    if any(item.label for item in data.items):
        return _resolved([(item, item.label) for item in data.items if item.label], classes), ""
    levels = [[(item, item.folders[at]) for item in data.items if item.folders] for at in (0, -1)]
    if not levels[0]:
        return {}, ""
    for level in levels:
        if _mostly_known(sorted({label for _, label in level}), classes):
            return _resolved(level, classes), ""
    for level in reversed(levels):
        if len(names := sorted({label for _, label in level})) == classes.count:
            order = {name: index for index, name in enumerate(names)}
            return {item.name: order[label] for item, label in level}, "The subfolders are the classes in sorted order."
    return {}, (
        f"Its subfolders, such as {levels[0][0][1]}, name none of the model's classes, so there are no scores. "
        "Name each by its class or its number, or list the classes in paritop.toml as `labels`."
    )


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
            names = ", ".join(classes.names[:_LISTED]) + (", …" if len(classes.names) > _LISTED else "")
            raise ModelError(
                f"{item.name}: the label {label} is none of the model's classes{names and f' ({names})'}. "
                f"Write a class or its number from 0 to {classes.count - 1}, or list them in paritop.toml as `labels`"
            )
        found[item.name] = meanings[0]
    return found
