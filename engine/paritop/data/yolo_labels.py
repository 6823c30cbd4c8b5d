"""Boxes in YOLO's text files."""

from pathlib import Path

import numpy as np

from paritop.core.tensors import Array
from paritop.data.data_set import UnreadableSampleError


def box_folders(pictures: Path) -> list[Path]:
    """Where YOLO's text files may be: beside the pictures, or in `labels` where those are in `images`."""
    parts = pictures.parts
    places = [at for at, part in enumerate(parts) if part.lower() == "images"][-1:]
    return [pictures, *(Path(*parts[:at], "labels", *parts[at + 1 :]) for at in places)]


def box_file(picture: Path) -> Path | None:
    candidates = [folder / f"{picture.stem}.txt" for folder in box_folders(picture.parent)]
    return next((each for path in candidates for each in (path, path.with_suffix(".TXT")) if each.is_file()), None)


def read_boxes(path: Path) -> Array:
    """A row for each box: its class, and its corners as shares of the picture's width and height."""
    rows = []
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except (OSError, UnicodeDecodeError):
        raise UnreadableSampleError(f"{path.name} cannot be read as UTF-8 text") from None
    for number, line in ((number, line) for number, line in enumerate(lines, 1) if line.strip()):
        try:
            kind, *values = map(float, line.replace(",", ".").split())
        except ValueError:
            kind, values = -1, []
        if kind < 0 or kind % 1 or len(values) < 4 or not all(-0.1 <= each <= 1.1 for each in values[:4]):
            raise UnreadableSampleError(f"line {number} of {path.name} is not `class x y width height`, from 0 to 1")
        if len(values) >= 6 and len(values) % 2 == 0:  # A polygon.
            points = np.reshape(values, (-1, 2))
            rows.append([kind, *points.min(axis=0), *points.max(axis=0)])
        else:
            x, y, width, height = values[:4]
            rows.append([kind, x - width / 2, y - height / 2, x + width / 2, y + height / 2])
    return np.array(rows, np.float64).reshape(-1, 5)
