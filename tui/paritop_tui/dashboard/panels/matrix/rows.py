"""The rows of the matrix, and the cursor on them."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from posixpath import dirname

from paritop.events import Planned
from paritop.results import HOST, Cell, Pair, Unpaired
from paritop_tui.formatting.text import model_name


@dataclass(frozen=True)
class MatrixRow:
    """A model, or with no `item` a heading or a gap."""

    label: str = ""
    branch: str = ""
    """The piece of tree that hangs it under its heading."""
    item: Pair | Unpaired | None = None

    @property
    def path(self) -> str | None:
        """The model's file, by which the cursor knows it from one plan to the next."""
        if self.item is None:
            return None
        return self.item.converted if isinstance(self.item, Pair) else self.item.path


def arrange(plan: Planned, *, gaps: bool) -> list[MatrixRow]:
    """Conversions under their sources, in the order of the plan, then the unpaired models."""
    groups = []
    for source, group in groupby(plan.pairs, lambda pair: pair.source):
        pairs = list(group)
        if pairs == [Pair(source, source)]:
            groups.append([MatrixRow(model_name(source), item=pairs[0])])
        else:
            groups.append(_group(model_name(source), _conversions(source, pairs)))
    if plan.unpaired:
        groups.append(_group("Unpaired", [(model.path, model) for model in plan.unpaired]))
    return [row for index, rows in enumerate(groups) for row in ([MatrixRow()] if gaps and index > 0 else []) + rows]


def _conversions(source: str, pairs: list[Pair]) -> list[tuple[str, Pair | Unpaired]]:
    """Labels for one source's pairs, without the folder that they all share with it. Its check of itself is first."""
    folder = f"{dirname(source)}/"
    inside = folder != "/" and all(pair.converted.startswith(folder) for pair in pairs)
    return [
        (
            "(the same file)" if pair.converted == source else model_name(pair.converted.removeprefix(folder * inside)),
            pair,
        )
        for pair in sorted(pairs, key=lambda pair: pair.converted != source)
    ]


def _group(heading: str, models: list[tuple[str, Pair | Unpaired]]) -> list[MatrixRow]:
    branches = ["├ "] * (len(models) - 1) + ["└ "]
    return [
        MatrixRow(heading),
        *(MatrixRow(label, branch, item) for branch, (label, item) in zip(branches, models, strict=True)),
    ]


class MatrixCursor:
    """The selection.

    It stays on the model and target that the user chose, and returns to them if they vanish a while.
    """

    def __init__(self) -> None:
        self.rows: list[MatrixRow] = []
        self.targets: tuple[str, ...] = (HOST,)
        self.row = 0
        self.column = 0
        self._models: list[int] = []
        self._by_item: dict[Pair | Unpaired, int] = {}
        self._chosen_row: MatrixRow | None = None
        self._chosen_target = HOST

    @property
    def selection(self) -> Cell | Unpaired | None:
        item = self.rows[self.row].item if self.rows else None
        return Cell(item, self.targets[self.column]) if isinstance(item, Pair) else item

    def replan(self, rows: list[MatrixRow], targets: tuple[str, ...]) -> None:
        self.rows, self.targets = rows, targets
        self._by_item = {row.item: index for index, row in enumerate(rows) if row.item is not None}
        self._models = list(self._by_item.values())
        self.column = targets.index(self._chosen_target) if self._chosen_target in targets else 0
        chosen = self._chosen_row or MatrixRow()
        self.row = min(
            self._models,
            key=lambda index: (rows[index].item != chosen.item, rows[index].path != chosen.path, abs(index - self.row)),
            default=0,
        )
        if self._chosen_row is None and rows:
            self._chosen_row = rows[self.row]

    def move(self, rows: int = 0, columns: int = 0) -> None:
        """Move by so many models and targets, and stop at the edges."""
        if models := self._models:
            place = max(0, min(bisect_left(models, self.row) + rows, len(models) - 1))
            self.choose(models[place], max(0, min(self.column + columns, len(self.targets) - 1)))

    def choose(self, row: int, column: int) -> None:
        if 0 <= row < len(self.rows) and self.rows[row].item is not None:
            self.row, self.column = row, column
            self._chosen_row, self._chosen_target = self.rows[row], self.targets[column]

    def place_of(self, cell: Cell) -> tuple[int, int] | None:
        """Its row and column, if it is listed."""
        listed = cell.pair in self._by_item and cell.target in self.targets
        return (self._by_item[cell.pair], self.targets.index(cell.target)) if listed else None

    def onward(self, step: int) -> Iterator[tuple[tuple[int, int], Cell]]:
        """The cells after this one, or before it, in reading order and round again."""
        columns = len(self.targets)
        here, total = self.row * columns + self.column, len(self.rows) * columns
        for distance in range(1, total + 1):
            row, column = divmod((here + distance * step) % total, columns)
            if isinstance(pair := self.rows[row].item, Pair):
                yield (row, column), Cell(pair, self.targets[column])
