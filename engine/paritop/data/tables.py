"""Tables of texts or of paths, as people save them: CSV, TSV, JSON lines and plain lines."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from paritop.config.schema import Columns
from paritop.data.data_set import LABEL_NAMES, DataItem, DataKind, DataSet, kind_of_file
from paritop.errors import ModelError

SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".txt")
MAX_BYTES = 64 << 20
_HEADER_WITHIN = 20
_CONTENT = "text sentence review prompt content comment tweet message document input question path file filename "
_CONTENT_NAMES = (_CONTENT + "file_name filepath file_path image image_path img picture photo audio audio_path").split()
_PAIRS = (("sentence1", "sentence2"), ("premise", "hypothesis"), ("question", "context"), ("query", "passage"))
_MESSAGES = "messages"
_LABELS = (*LABEL_NAMES, "sentiment")
_TRANSCRIPTS = ("text", "sentence", "transcription", "transcript", "normalized_text", "reference")


class _Row(NamedTuple):
    line: int
    cells: dict[str, str]
    problem: str = ""
    doubt: str = ""
    """How it was read, if there is another way."""


class _Record(NamedTuple):
    line: int
    cells: list[str]
    lines: list[str]
    """As they are in the file."""
    is_sound: bool
    """Whether its quotes are valid CSV. Otherwise they were taken as text."""


def read_table(path: Path, columns: Columns) -> DataSet:
    text, suffix = _text(path), path.suffix.lower()
    if suffix == ".txt":
        names, rows = ["text"], [_Row(at, {"text": line.strip()}) for at, line in _lines(text)]
        columns = Columns()
    elif suffix in (".jsonl", ".ndjson"):
        rows = [_json_row(at, line) for at, line in _lines(text)]
        names = list(dict.fromkeys(name for row in rows for name in row.cells))
    else:
        names, rows = _delimited(path, text, columns)
    label = _label_column(path, names, columns)
    sounds = [name for name in names if rows and kind_of_file(_first(rows, name)) is DataKind.SOUNDS]
    said = next(
        (name for name in (_key(columns.label), *_TRANSCRIPTS) if name and name in names and name not in sounds), ""
    )
    content = (
        sounds if said and len(sounds) == 1 and not columns.texts else _content_columns(path, names, columns, label)
    )
    items, unreadable = [], []
    for row in rows:
        name, values = f"{path.name}:{row.line}", tuple(row.cells.get(each, "") for each in content)
        if problem := row.problem or next((f"its {key} is empty" for key in content if not row.cells.get(key)), ""):
            unreadable.append(f"{name}: {problem}")
        else:
            items.append(
                DataItem(
                    name, values, row.cells.get(label, ""), transcript=row.cells.get(said, "") * (content[0] in sounds)
                )
            )
    kinds = [kind_of_file(item.content[0]) if isinstance(item.content, tuple) else None for item in items]
    if (kind := max(dict.fromkeys(kinds), key=kinds.count, default=None)) is not None:
        is_common_voice = "client_id" in names and (path.parent / "clips").is_dir()
        items = [_as_file(item, path.parent / ("clips" * is_common_voice)) for item in items]
    doubts = [row.doubt for row in rows if row.doubt]
    notes = [f"{first}. {path.name} has {len(doubts)} of those." for first in doubts[:1]]
    are_chats = content == [_MESSAGES] and _first(rows, _MESSAGES).startswith("[")
    return DataSet(
        name=path.name,
        kind=kind or DataKind.TEXTS,
        items=items,
        unreadable=unreadable,
        notes=notes,
        are_chats=are_chats,
    )


def _first(rows: Sequence[_Row], column: str) -> str:
    return next(filter(None, (row.cells.get(column, "").strip() for row in rows)), "")


def _as_file(item: DataItem, folder: Path) -> DataItem:
    assert isinstance(item.content, tuple)
    return replace(item, content=folder / item.content[0].strip().replace("\\", "/"))


def _text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ModelError(f"{path.name} is past the limit of {MAX_BYTES >> 20} MB. Save a part of it")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ModelError(f'{path.name} is not UTF-8 text. Save it as UTF-8, which Excel calls "CSV UTF-8"') from None
    except OSError as problem:
        raise ModelError(f"{path.name} cannot be read: {problem.strerror}. Check its permissions") from None


def _lines(text: str) -> Iterator[tuple[int, str]]:
    return ((number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip())


def _json_row(line: int, text: str) -> _Row:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return _Row(line, {}, "it is no JSON")
    fields = {"text": value} if isinstance(value, str) else value
    if not isinstance(fields, dict):
        return _Row(line, {}, "it is no JSON object")
    cells = {
        key: json.dumps(each, ensure_ascii=False) if isinstance(each, list) else each for key, each in fields.items()
    }
    return _Row(line, {_key(key): "" if each is None else str(each) for key, each in cells.items()})


def _key(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().casefold())


def _records(
    lines: Sequence[str], delimiter: str, start: int = 0, is_one_row: Callable[[_Record], bool] = lambda record: True
) -> Iterator[_Record]:
    """Parse the non-empty records. `is_one_row` decides on each whose quotes hold several lines together."""
    while start < len(lines):
        following = (lines[at] for at in range(start, len(lines)))
        reader = csv.reader(following, delimiter=delimiter, skipinitialspace=delimiter != "\t", strict=True)
        record = None
        with suppress(csv.Error):
            cells = [cell.strip() for cell in next(reader)]
            record = _Record(start + 1, cells, list(lines[start : start + reader.line_num]), True)
        if record is None or (len(record.lines) > 1 and not is_one_row(record)):
            record = _Record(start + 1, _split(lines[start], delimiter), [lines[start]], False)
        if any(record.cells):
            yield record
        start += len(record.lines)


def _split(line: str, delimiter: str) -> list[str]:
    return [cell.strip() for cell in line.split(delimiter)]


def _delimited(path: Path, text: str, columns: Columns) -> tuple[list[str], list[_Row]]:
    """Parse a CSV or TSV file into its column names and rows.

    The header is the early row with the most known names, under the delimiter that gives it those.
    """
    known = {*_CONTENT_NAMES, _MESSAGES, *_LABELS, *_TRANSCRIPTS[:4], *(name for pair in _PAIRS for name in pair)}
    known |= {_key(name) for name in (*columns.texts, columns.label) if name}
    declared, lines = re.match(r'"?sep=(.)', text), io.StringIO(text, newline="\n").readlines()
    candidates = [
        (delimiter, record)
        for delimiter in (declared[1] if declared else "\t;," if path.suffix.lower() == ".tsv" else ",;\t")
        for record in islice(_records(lines, delimiter), _HEADER_WITHIN)
    ]
    if not candidates:
        return ["text"], []

    def merit(record: _Record) -> tuple[int, bool, bool, int]:
        count = len(known.intersection(map(_key, record.cells)))
        is_only_column = record.line == candidates[0][1].line and count == len(record.cells) == 1
        return count, is_only_column, len(record.cells) > 1, -record.line

    delimiter, header = max(candidates, key=lambda each: merit(each[1]))
    if not merit(header)[0]:
        raise ModelError(
            f"{path.name} has no header that paritop knows: line {header.line} has {', '.join(header.cells)[:80]}. "
            f'Head its columns "text" or "path", and "label", or name them in paritop.toml: {_EXAMPLE}'
        )
    names, start = [_key(cell) for cell in header.cells], header.line - 1 + len(header.lines)
    shape = _RowShape(names, _label_column(path, names, columns), delimiter, list(_records(lines, delimiter, start)))
    return names, [shape.row(record) for record in _records(lines, delimiter, start, shape.is_one_row)]


class _RowShape:
    """What a table's rows look like. That tells a text of several lines from rows between two stray quotes."""

    def __init__(self, names: Sequence[str], label: str, delimiter: str, records: Sequence[_Record]) -> None:
        self._names, self._label, self._delimiter = names, label, delimiter
        self._width = len(names) - next((at for at, name in enumerate(reversed(names)) if name), 0)
        self._labels = {self._cells(each.cells).get(label, "").casefold() for each in records if each.is_sound} - {""}
        # No CSV writer leaves broken quotes or extra cells, so in such a file a quote is as likely to be text.
        self._is_unquoted = any(not each.is_sound or self._has_excess(each.cells) for each in records)
        self._plain_rows = sum(len(each.lines) == 1 for each in records)
        self._has_one_long_row = len(records) == self._plain_rows + 1 > 1

    def is_one_row(self, record: _Record) -> bool:
        if self._has_excess(record.cells):
            return False
        lines = [_split(line, self._delimiter) for line in record.lines if line.strip()]
        if self._label and sum(map(self._is_labelled, lines)) > 1:  # A text of several lines has one label.
            return False
        if any(len(cells) < self._width for cells in lines):
            return True
        are_paths = all(any(kind_of_file(cell.strip('"')) for cell in cells) for cells in lines)
        is_most_of_it = self._has_one_long_row and len(lines) > max(self._plain_rows, 2)
        has_tabs = self._delimiter == "\t" and self._width > 1
        return not (self._is_unquoted or are_paths or is_most_of_it or has_tabs)

    def row(self, record: _Record) -> _Row:
        cells, problem, doubt = record.cells, "", ""
        if self._width == 1 and self._has_excess(cells):
            cells = [record.lines[0].strip()]
        elif self._has_excess(cells):
            problem = f"it has {len(cells)} cells for {self._width} columns. Put quotes around its text"
        elif not record.is_sound and self._label and self._delimiter != "\t" and not self._is_labelled(cells):
            problem = "one of its quotes is never closed"
        elif len(record.lines) > 1 and sum(line.count(self._delimiter) >= self._width - 1 for line in record.lines) > 1:
            last = record.line + len(record.lines) - 1
            doubt = f"Lines {record.line} to {last} are one sample, since they are within quotes"
        return _Row(record.line, self._cells(cells), problem, doubt)

    def _cells(self, cells: Sequence[str]) -> dict[str, str]:
        return dict(zip(self._names, cells, strict=False))

    def _has_excess(self, cells: Sequence[str]) -> bool:
        return any(cells[self._width :])

    def _is_labelled(self, cells: Sequence[str]) -> bool:
        """Whether it is a whole row, with a class's number or with a label that the table has elsewhere."""
        label = self._cells(cells).get(self._label, "").casefold()
        is_whole = len(cells) >= self._width and not self._has_excess(cells)
        return is_whole and (label in self._labels or (label.isdecimal() and any(map(str.isdecimal, self._labels))))


_EXAMPLE = 'columns = { text = "...", label = "..." }'


def _label_column(path: Path, names: Sequence[str], columns: Columns) -> str:
    """The name of the column with the labels, or "" if there is none."""
    content, label = [_key(name) for name in columns.texts], _key(columns.label)
    if lacking := [name for name in (*content, label) if name and name not in names]:
        raise _refusal(path, f"has no column {lacking[0]}, only {', '.join(names)}")
    labels = [label] if label else [name for name in names if name in _LABELS and name not in content]
    if len(labels) > 1:
        raise _refusal(path, f"has the columns {' and '.join(labels)}, and either may hold the labels")
    return "".join(labels)


def _content_columns(path: Path, names: Sequence[str], columns: Columns, label: str) -> list[str]:
    content = [_key(name) for name in columns.texts]
    content = content or [_MESSAGES] * (_MESSAGES in names)
    content = content or next((list(pair) for pair in _PAIRS if set(pair) <= set(names)), [])
    if not content:
        others = [name for name in names if name not in (label, "", "id", "idx", "index")]
        content = [name for name in others if name in _CONTENT_NAMES] or others
        if len(content) > 1:
            raise _refusal(path, f"has the columns {' and '.join(content)}, and any may hold the samples")
    if not content and names:
        raise _refusal(path, f"has no column of texts or of paths, only {', '.join(names)}")
    if twice := [name for name in (*content, label) if name and names.count(name) > 1]:
        raise _refusal(path, f"has two columns named {twice[0]}")
    return content


def _refusal(path: Path, problem: str) -> ModelError:
    return ModelError(f"{path.name} {problem}. Name the right one in paritop.toml: {_EXAMPLE}")
