"""Both sides' boxes, masks and keypoints on a changed picture, in the terminal and in the HTML report."""

import base64
import io
import re
from dataclasses import replace

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageColor

from paritop import Engine, Report, Result, Settings, Verdict
from paritop.results import ChangedSample, Mask, OutputResult, PictureObject, PictureObjects, TaskKind, TaskResult
from paritop_tui.dashboard.dialogs.changed_samples import ChangedSamplesDialog
from paritop_tui.dashboard.dialogs.sample_panes import PaneView, sample_lines
from paritop_tui.figures import overlay
from paritop_tui.figures.overlay import Photo, Window
from paritop_tui.figures.places import caption, places_of
from paritop_tui.reports import thumbnails
from paritop_tui.reports.files import write_reports

BLACK = Photo(Image.new("RGB", (1000, 1000)))
YELLOW, BLUE = map(ImageColor.getrgb, (overlay.DIFFERING, overlay.AGREEING))
MARKUP = "[b]<i>猫"


def box(name, confidence, left, top, right, bottom, **more):
    corners = (left, top), (right, top), (right, bottom), (left, bottom)
    return PictureObject(name=name, confidence=confidence, corners=corners, **more)


SCENE = PictureObjects(
    source=(box("dog", 0.9, 0.1, 0.1, 0.4, 0.4), box(MARKUP, 0.8, 0.6, 0.6, 0.9, 0.9, differs=True)),
    converted=(box("fox", 0.55, 0.6, 0.65, 0.9, 0.9, differs=True), box("dog", 0.85, 0.1, 0.1, 0.4, 0.4)),
    labels=(box("dog", None, 0.1, 0.1, 0.4, 0.4), box("bird", None, 0.7, 0.0, 0.9, 0.2)),
)


def change(file, objects=SCENE, **more):
    return ChangedSample(sample=file.name, source="a", converted="b", file=str(file), objects=objects, **more)


def task_of(*changes):
    return TaskResult(kind=TaskKind.DETECTION, samples=20, agreement=0.5, changed=changes)


def drawn(*objects, size=21, window=None):
    places = places_of(PictureObjects(source=objects, converted=()))
    return np.asarray(overlay.draw(BLACK, places, 0, (size, size), window or Window()).image)


def where(pixels, colour):
    return {(x, y) for y, x in np.argwhere((pixels == colour).all(axis=2)).tolist()}


def test_what_is_at_one_place_is_in_one_row_and_differences_come_first():
    assert [(place.tag, *map(caption, place.objects)) for place in places_of(SCENE)] == [
        ("≠1", f"{MARKUP} 0.80", "fox 0.55", "none here"),
        ("2", "dog 0.90", "dog 0.85", "dog"),
        ("3", "none here", "none here", "bird"),
    ]


def test_a_line_is_a_whole_pixel_however_far_the_picture_shrinks():
    square = {(x, y) for x in range(2, 9) for y in range(2, 9) if {x, y} & {2, 8}}
    assert where(drawn(SCENE.source[0]), BLUE) == square


def test_an_oriented_box_is_turned_and_keypoints_are_dots():
    turned = PictureObject(
        name="kite", corners=((0.5, 0), (1, 0.5), (0.5, 1), (0, 0.5)), keypoints=((0.5, 0.25),), differs=True
    )
    pixels = drawn(turned)
    assert where(pixels, YELLOW) == {(x, y) for x in range(21) for y in range(21) if abs(x - 10) + abs(y - 10) == 10}
    assert where(pixels, (255, 255, 255)) == {(10, 5)}


def test_a_mask_tints_its_own_cells():
    top_right = PictureObject(name="sky", mask=Mask(width=2, height=2, runs=(1, 1, 2)))
    tinted = drawn(top_right, size=20).any(axis=2)
    assert tinted[:7, 13:].all() and not tinted[10:].any() and not tinted[:, :10].any()


def test_a_close_up_shows_a_box_that_is_smaller_than_a_pixel():
    speck = box("ant", 0.5, 0.5, 0.5, 0.52, 0.52)
    (place,) = places_of(PictureObjects(source=(speck,), converted=()))
    assert (len(where(drawn(speck), BLUE)), len(where(drawn(speck, window=overlay.close_up(place)), BLUE))) == (1, 16)


@pytest.mark.parametrize("size", [(1, 1), (12, 5), (76, 17), (196, 40)])
@pytest.mark.parametrize("shape", [(1000, 3), (3, 1000), (640, 480)])
def test_a_broken_conversions_boxes_are_drawn_within_the_room(size, shape):
    wild = [box("x" * 99, 1.0, -1e30, np.nan, np.inf, 0.5, differs=True, keypoints=((np.nan, 1e30),))] * 30
    places, photo = places_of(replace(SCENE, converted=tuple(wild))), Photo(Image.new("RGB", shape))
    for view in PaneView(), PaneView(side=1), PaneView(close_up=0):
        lines = sample_lines(photo, places, view, *size, plain=False)
        assert size[0] < 76 or (len(lines) <= size[1] and max(line.cell_len for line in lines) <= size[0])


def test_without_colour_what_differs_is_marked_and_darker_lines_are_not():
    text = "\n".join(line.plain for line in sample_lines(BLACK, places_of(SCENE), PaneView(), 76, 17, plain=True))
    assert "█████" in text and "▓▓▓▓▓" in text and text.count("≠1") == 2 + 3


@pytest.mark.parametrize("size", [(80, 24), (200, 50)], ids=["80x24", "200x50"])
async def test_the_dialog_draws_each_side_with_names_and_confidences(dashboard, models, tmp_path, size):
    Image.new("RGB", (640, 480), "grey").save(tmp_path / "street.png")
    task = task_of(change(tmp_path / "gone.png"), change(tmp_path / "street.png", severity=1))
    async with dashboard(models.folder, size) as viewer:
        await viewer.app.push_screen(ChangedSamplesDialog("net.tflite", task))
        await viewer.sees(f"≠1 {MARKUP} 0.80", "≠1 fox 0.55", "2 dog 0.85", "3 bird", "labels")
        assert {overlay.DIFFERING, overlay.AGREEING} <= viewer.colours()
        await viewer.press("right", "right")
        await viewer.until(lambda: "fox 0.55" in viewer.text and "0.80" not in viewer.text)
        await viewer.press("enter", "n", "n")
        await viewer.sees("close-up 2 of 3", "dog 0.90")
        await viewer.press("down")
        await viewer.sees("The picture is no longer there", "≠1 fox 0.55")


async def page_of(folder, *changes, results=1):
    names = {"source": "a.onnx", "message": "lost", "verdict": Verdict.FAIL}
    output = OutputResult(**names, converted="y", shape=(), match="", headline="")
    result = Result(**names, converted="a.tflite", samples=20, outputs=(output,), task=task_of(*changes))
    report = Report(results=tuple(replace(result, converted=f"{number}.tflite") for number in range(results)))
    async with Engine(folder, Settings(devices=()), watch=False) as engine:
        await write_reports(engine, report, {kind: folder / kind for kind in ("html", "markdown", "junit")})
    page = (folder / "html").read_text("utf-8")
    return page, [base64.b64decode(each) for each in re.findall('src="data:image/jpeg;base64,([^"]+)', page)]


async def test_a_thumbnail_is_upright_and_only_in_the_page_that_says_so(tmp_path):
    exif = Image.Exif()
    exif.update({ExifTags.Base.Orientation: 6, ExifTags.Base.Artist: "private"})
    photo = Image.new("RGB", (400, 200))
    photo.paste("red", (0, 0, 200, 200))  # Turned a quarter to the right, this half is on top.
    photo.save(tmp_path / "turned.jpg", exif=exif, comment="private")
    page, files = await page_of(tmp_path, change(tmp_path / "turned.jpg"))
    assert len(files) == 3 and not any(b"private" in each for each in files)
    shown = Image.open(io.BytesIO(files[0]))
    assert shown.size == (160, 320) and shown.getpixel((120, 100))[0] > 100 > shown.getpixel((30, 250))[0]
    assert "thumbnails of pictures" in page and "[b]&lt;i&gt;猫 0.80" in page and "fox 0.55" in page
    assert not any("base64" in (tmp_path / kind).read_text("utf-8") for kind in ("markdown", "junit"))


async def test_the_thumbnails_of_a_page_are_bounded(tmp_path):
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (320, 320, 3), np.uint8)).save(tmp_path / "noise.png")
    page, files = await page_of(tmp_path, *[change(tmp_path / "noise.png")] * 10, results=60)
    assert len(files) >= 3 * thumbnails.SAMPLES and len(page) < thumbnails.MAX_BYTES + 400_000
