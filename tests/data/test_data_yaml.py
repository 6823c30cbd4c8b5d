"""Ultralytics' data.yaml, and YOLO's labels."""

import numpy as np
import pytest

from data.support import picture, save_json
from paritop.config.schema import Columns
from paritop.data.data_set import DataItem, Labelling, UnreadableSampleError
from paritop.data.labels import model_classes
from paritop.data.loading import load_data
from paritop.data.yolo_labels import YoloLabels
from paritop.errors import ModelError
from paritop.live.planning.named_files import data_files


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("YOLO_CONFIG_DIR", str(tmp_path / "settings"))
    folder = tmp_path / "pets"
    for name in ("images/val/a", "images/val/b", "images/train/c", "valid/images/d"):
        picture(folder / f"{name}.png", (9, 9, 9))
    (folder / "labels/val").mkdir(parents=True)
    (folder / "labels/val/a.txt").write_text("0 0.5 0.5 0.2 0.2")
    (folder / "val.txt").write_text("./images/val/b.png\r\n\r\nimages\\train\\c.png\n")
    return folder


def load(folder, text):
    (folder / "data.yaml").write_text(text)
    return load_data(data_files(folder, "data.yaml", [Columns()]), Columns(), frozenset())


@pytest.mark.parametrize(
    ("text", "stems"),
    [
        ("train: images/train\nval: images/val", "ab"),
        ("validation: images\\val\\", "ab"),
        ("val: [images/val, valid/images, images/val]", "abd"),
        ("val: val.txt", "bc"),
        ("val: ../valid/images", "d"),
        ("path: images\nval: train", "c"),
        ("path: pets\nval: images/val", "ab"),
        ("path: {folder}/valid\nval: images", "d"),
        ("path:\nval: {folder}/images/train\ntest:", "c"),
    ],
)
def test_the_val_split_is_found(folder, text, stems):
    data = load(folder, text.format(folder=folder))
    assert "".join(item.content.stem for item in data.items) == stems and not data.notes


def test_a_relative_path_may_be_in_the_datasets_of_ultralytics(folder, tmp_path):
    save_json(tmp_path / "settings/Ultralytics/settings.json", datasets_dir=str(tmp_path))
    (elsewhere := tmp_path / "my/project").mkdir(parents=True)
    assert [item.name for item in load(elsewhere, "path: pets\nval: valid").items] == ["valid/images/d.png"]


def test_a_set_that_has_moved_is_found_beside_its_file(folder):
    data = load(folder, "path: /content/pets\nval: images/val")
    assert len(data.items) == 2 and "beside the file" in data.notes[0]


@pytest.mark.parametrize("names", ["[cat, 7]", "{1: 7, 0: cat}", "{'0': cat, '1': '7'}"])
def test_what_it_says_about_its_labels(folder, names):
    data = load(folder, f"val: images/val\nnc: '2'\nnames: {names}\nkpt_shape: [2, 3]\nkpt_oks_sigmas: [1e-1, 0.2]")
    assert data.labelling == Labelling(("cat", "7"), (2, 3), (0.1, 0.2))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("train: images/train", "has no `val`"),
        ("- a list", "has no `val`"),
        ("val: images/val\nnames:\n\t0: cat", "data.yaml:3 is not YAML"),
        ("val: 3", "at `val`"),
        ("val: labels", "has no pictures"),
        ("val: images/val\nnames: {1: cat, 2: dog}", "not numbered 0 to 1"),
        ("val: images/val\nnames:\n  0:", "not one name for each class"),
        ("val: images/val\nnames: [cat]\nnc: 2", "`nc` is 2"),
        ("val: images/val\nkpt_shape: [17]", "kpt_shape"),
        ("val: images/val\nkpt_shape: [2, 3]\nkpt_oks_sigmas: [1]", "1 `kpt_oks_sigmas` for 2 keypoints"),
        ("val: [images/val, gone]\ndownload: open('{folder}/ran', 'w')", "gone, which does not exist"),
    ],
)
def test_a_mistake_is_named(folder, text, words):
    with pytest.raises(ModelError, match=words):
        load(folder, text.replace("{folder}", folder.as_posix()))
    assert not (folder / "ran").exists()


def test_the_file_its_list_its_pictures_and_their_labels_are_watched(folder):
    (folder / "data.yaml").write_text("val: [val.txt, images/val]")
    seen = [data_files(folder, "data.yaml", [])]
    for name in (
        "data.yaml",
        "val.txt",
        "images/train/c.png",
        "images/val/new.png",
        "labels/val/a.txt",
        "labels/val/b.txt",
    ):
        with (folder / name).open("a") as file:
            file.write("\n")
        seen.append(data_files(folder, "data.yaml", []))
    (folder / "valid/images/d.png").unlink()
    assert len(set(seen)) == 7 and data_files(folder, "data.yaml", []) == seen[-1]


@pytest.mark.parametrize(
    ("stated", "own", "classes", "note"),
    [
        ("Cat dog", "cat dog", [0, 1], ""),
        ("cat", "cat dog", [0], ""),
        ("cat dog", "class0 class1", [0, 1], ""),
        ("", "cat dog", [0, 1], ""),
        ("cat hound", "cat dog", [0, 1], "class 1 is hound in data.yaml, and dog in the model"),
        ("dog cat", "N/A cat dog", [2, 1], "go by their names"),
    ],
)
def test_the_labels_classes_are_the_models(stated, own, classes, note):
    found, said = model_classes("data.yaml", stated.split(), own.split())
    assert list(found) == classes and note in said and bool(said) == bool(note)


@pytest.mark.parametrize(
    ("stated", "words"),
    [
        ("dog cat", "class 0 is dog in data.yaml, and cat in the model"),
        ("a b c", r"3 classes \(a, b, c\), and the model has 2"),
    ],
)
def test_names_that_contradict_the_models(stated, words):
    with pytest.raises(ModelError, match=words):
        model_classes("data.yaml", stated.split(), ["cat", "dog"])


def read(tmp_path, text, **known):
    (tmp_path / "a.txt").write_text(text)
    return YoloLabels(**known).read(DataItem("a", tmp_path / "a.png"))


def test_boxes_and_polygons(tmp_path):
    box, polygon = read(tmp_path, "\ufeff1 0.5 0.5 0.5 0.25\r\n\r\n0 0.1 0.2 0.5 0.2 0.3 0.75\r\n1 .5 .5 .5 .25")
    assert (box.kind, box.outline[::2].tolist()) == (1, [[0.25, 0.375], [0.75, 0.625]])
    assert polygon.is_polygon and polygon.outline.tolist() == [[0.1, 0.2], [0.5, 0.2], [0.3, 0.75]]
    assert YoloLabels().read(DataItem("b", tmp_path / "b.png")) == []


@pytest.mark.parametrize(
    ("points", "shape", "expected"),
    [
        ("0.1 0.2 2 0 0 0", (2, 3), [[0.1, 0.2, 1], [0, 0, 0]]),
        ("0.1 0.2 -1 -1", (2, 2), [[0.1, 0.2, 1], [-1, -1, 0]]),
        ("0.1 0.2 1 0 0 0", (0, 0), None),
    ],
)
def test_a_pose_with_an_even_count_is_no_polygon(tmp_path, points, shape, expected):
    (label,) = read(tmp_path, f"0 0.5 0.5 0.5 0.25 {points}", keypoints=shape)
    assert label.outline[0].tolist() == [0.25, 0.375] and np.asarray(label.keypoints).tolist() == expected


@pytest.mark.parametrize(
    ("line", "known", "words"),
    [
        ("1 320 240 50 50", {}, "is not `class x y width height`"),
        ("0 0.1 0.1 0.2 0.2 300 200", {}, "from 0 to 1"),
        ("0 0.5 0.5 0.2 0.2 0.1 0.1 2", {"keypoints": (2, 3)}, "and 2 keypoints"),
        ("2 0.5 0.5 0.2 0.2", {"classes": range(2)}, "has class 2, and the last is 1"),
    ],
)
def test_a_wrong_line_is_named(tmp_path, line, known, words):
    with pytest.raises(UnreadableSampleError, match=rf"line 2 of a\.txt .*{words}"):
        read(tmp_path, f"\n{line}", **known)
