"""The worst changed samples as small pictures that are part of the HTML page."""

import base64
import io
from collections.abc import Sequence
from typing import NamedTuple

from paritop.results import Cell, ChangedSample, Result
from paritop_tui.figures import overlay
from paritop_tui.figures.overlay import Tag, Window
from paritop_tui.figures.places import Place, places_of
from paritop_tui.formatting.task import worst_first

SAMPLES = 6
SAMPLES_OF_A_PASS = 2
MAX_BYTES = 3 << 20
"""The most bytes for all of a page's thumbnails."""
_PLACES = 6
_PANE_PIXELS, _PHOTO_PIXELS = 320, 200
_QUALITY = 80


class Pane(NamedTuple):
    uri: str
    width: int
    height: int
    tags: list[Tag]


class Thumbnail(NamedTuple):
    change: ChangedSample
    panes: list[Pane]
    """One for each side, or the picture alone where there is nothing to draw on it."""
    places: list[Place]
    more_places: int
    problem: str


def thumbnails_of(results: Sequence[Result]) -> dict[Cell, list[Thumbnail]]:
    """The thumbnails of each result, until `MAX_BYTES` is used up."""
    found: dict[Cell, list[Thumbnail]] = {}
    room = MAX_BYTES
    for result in results:
        changes = worst_first(result.task)[: SAMPLES_OF_A_PASS if result.passed else SAMPLES] if result.task else []
        for thumbnail in map(_thumbnail, filter(overlay.has_photo, changes)):
            if (room := room - sum(len(pane.uri) for pane in thumbnail.panes)) < 0:
                return found
            found.setdefault(result.cell, []).append(thumbnail)
    return found


def _thumbnail(change: ChangedSample) -> Thumbnail:
    photo, places = overlay.open_photo(change), places_of(change.objects) if change.objects else []
    pixels = _PANE_PIXELS if places else _PHOTO_PIXELS
    panes = []
    for side in range(len(places[0].objects) if places else not photo.problem):
        image, tags = overlay.draw(photo, places, side, overlay.fitted(photo, pixels, pixels), Window())
        image.save(file := io.BytesIO(), "JPEG", quality=_QUALITY, subsampling=0)
        uri = f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
        panes.append(Pane(uri, *image.size, [tag for tag in tags if tag.place.number <= _PLACES]))
    return Thumbnail(change, panes, places[:_PLACES], len(places[_PLACES:]), photo.problem)
