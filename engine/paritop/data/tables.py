"""Tables of texts or of paths, as people save them: CSV, TSV, JSON lines and plain lines."""

import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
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
_LABELS = (*LABEL_NAMES, "sentiment")


class _Row(NamedTuple):
    line: int
    cells: dict[str, str]
    problem: str = ""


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
    content, label = _choose_columns(path, names, columns)
    items, unreadable = [], []
    for row in rows:
        name, values = f"{path.name}:{row.line}", tuple(row.cells.get(each, "") for each in content)
        if problem := row.problem or next((f"its {key} is empty" for key in content if not row.cells.get(key)), ""):
            unreadable.append(f"{name}: {problem}")
        else:
            items.append(DataItem(name, values, row.cells.get(label, "")))
    kinds = [kind_of_file(item.content[0]) if isinstance(item.content, tuple) else None for item in items]
    if (kind := max(dict.fromkeys(kinds), key=kinds.count, default=None)) is None:
        return DataSet(name=path.name, kind=DataKind.TEXTS, items=items, unreadable=unreadable)
    return DataSet(name=path.name, kind=kind, items=[_as_file(item, path) for item in items], unreadable=unreadable)


def _as_file(item: DataItem, table: Path) -> DataItem:
    assert isinstance(item.content, tuple)
    return DataItem(item.name, table.parent / item.content[0].strip().replace("\\", "/"), item.label)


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
    return _Row(line, {_key(key): "" if each is None else str(each) for key, each in fields.items()})


def _key(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().casefold())


def _records(text: str, delimiter: str) -> Iterator[tuple[int, list[str], bool]]:
    """Those that hold anything, with the line on which each starts and whether its quotes are sound."""
    lines, start = io.StringIO(text, newline="\n").readlines(), 0
    while start < len(lines):
        following = (lines[at] for at in range(start, len(lines)))
        reader = csv.reader(following, delimiter=delimiter, skipinitialspace=delimiter != "\t", strict=True)
        try:
            cells, length, is_sound = next(reader), reader.line_num, True
        except csv.Error:  # A stray quote must not swallow the lines after it.
            cells, length, is_sound = lines[start].split(delimiter), 1, False
        if any(cell.strip() for cell in cells):
            yield start + 1, [cell.strip() for cell in cells], is_sound or delimiter == "\t"
        start += length


def _delimited(path: Path, text: str, columns: Columns) -> tuple[list[str], list[_Row]]:
    """The header is the early row with the most known names, under the delimiter that gives it those."""
    known = {*_CONTENT_NAMES, *_LABELS, *(name for pair in _PAIRS for name in pair)}
    known |= {_key(name) for name in (*columns.texts, columns.label) if name}
    declared = re.match(r'"?sep=(.)', text)
    candidates = [
        (len(known.intersection(map(_key, cells))), len(cells), -line, delimiter, cells)
        for delimiter in (declared[1] if declared else "\t;," if path.suffix.lower() == ".tsv" else ",;\t")
        for line, cells, _ in islice(_records(text, delimiter), _HEADER_WITHIN)
    ]
    if not candidates:
        return ["text"], []
    best = max(candidates, key=lambda each: (each[0], each[1] > 1, each[2]))
    if not best[0]:
        raise ModelError(
            f"{path.name} has no header that paritop knows: line {-best[2]} has {', '.join(best[4])[:80]}. "
            f'Head its columns "text" or "path", and "label", or name them in paritop.toml: {_EXAMPLE}'
        )
    names, rows = [_key(cell) for cell in best[4]], []
    for line, cells, is_sound in (each for each in _records(text, best[3]) if each[0] > -best[2]):
        problem = "" if is_sound else "one of its quotes is never closed"
        if len(names) == 1 and len(cells) > 1:
            cells = [text.split("\n")[line - 1].strip()]
        elif any(cells[len(names) :]):
            problem = f"it has {len(cells)} cells for {len(names)} columns. Put quotes around its text"
        rows.append(_Row(line, dict(zip(names, cells, strict=False)), problem))
    return names, rows


_EXAMPLE = 'columns = { text = "...", label = "..." }'


def _choose_columns(path: Path, names: Sequence[str], columns: Columns) -> tuple[list[str], str]:
    """Those with the content, and the one with the label if there is one."""

    def refuse(problem: str) -> ModelError:
        return ModelError(f"{path.name} {problem}. Name the right one in paritop.toml: {_EXAMPLE}")

    content, label = [_key(name) for name in columns.texts], _key(columns.label)
    if lacking := [name for name in (*content, label) if name and name not in names]:
        raise refuse(f"has no column {lacking[0]}, only {', '.join(names)}")
    labels = [label] if label else [name for name in names if name in _LABELS and name not in content]
    if len(labels) > 1:
        raise refuse(f"has the columns {' and '.join(labels)}, and either may hold the labels")
    content = content or next((list(pair) for pair in _PAIRS if set(pair) <= set(names)), [])
    if not content:
        others = [name for name in names if name not in (*labels, "", "id", "idx", "index")]
        content = [name for name in others if name in _CONTENT_NAMES] or others
        if len(content) > 1:
            raise refuse(f"has the columns {' and '.join(content)}, and any may hold the samples")
    if not content and names:
        raise refuse(f"has no column of texts or of paths, only {', '.join(names)}")
    if twice := [name for name in (*content, *labels) if names.count(name) > 1]:
        raise refuse(f"has two columns named {twice[0]}")
    return content, "".join(labels)
