"""Each task's figures, on outputs that are made by hand."""

import contextlib
import io

import numpy as np
import pytest

from configured import expect, noise
from data.support import in_fp16, picture, with_data
from paritop.config.schema import SharedOptions
from paritop.data.data_set import DataItem, DataKind, DataSet
from paritop.data.labels import ClassNames
from paritop.data.model_card import ModelCard
from paritop.data.preprocessing.feeder import Placement
from paritop.results import ClassFigures, Mask, Score
from paritop.tasks.choice import TaskClues, choose_task
from paritop.tasks.dense import PictureScorer, SegmentationScorer
from paritop.tasks.detection.average_precision import AveragePrecision
from paritop.tasks.detection.objects import Objects
from paritop.tasks.detection.similarity import box_similarity
from paritop.tasks.embedding import EmbeddingScorer
from paritop.tasks.scorer import ScoredSample, certainty
from paritop.verdict.chance import Tally
from paritop.verdict.task_rule import TaskTallies
from tiny import write


def scored(scorer, *pairs):
    for index, (source, converted) in enumerate(pairs):
        sides = {"source": [np.float32([source])], "converted": [np.float32([converted])]}
        scorer.add(ScoredSample(index=index, item=DataItem(f"s{index}", index), **sides))
    return scorer.result()[0]


def test_nearly_all_never_reads_as_all():
    assert "between 99.9% and 100.0%" in certainty(TaskTallies(Tally.of(*np.ones((2, 10_000)))), 10_000, "samples")
    source = np.full((1, 200, 200), -1.0)
    source[0, :100] = 1
    converted = source.copy()
    converted[0, 0, 0] = -1
    assert (
        "99.99% of the pixels" in scored(SegmentationScorer(ClassNames((), 2), 1, False), (source, converted)).summary
    )


def test_an_embedding_that_moves_loses_its_neighbour():
    def at(degrees):
        return [np.cos(np.radians(degrees)), np.sin(np.radians(degrees))]

    task = scored(EmbeddingScorer(), *((at(a), at(b)) for a, b in [(0, 0), (10, 10), (30, 70), (90, 90), (95, 95)]))
    assert task.agreement == 0.8 and task.figures["lowest_cosine"] == pytest.approx(np.cos(np.radians(40)))
    assert [(each.sample, each.source, each.converted) for each in task.changed] == [
        ("s2", "nearest to s1", "nearest to s3")
    ]


def test_the_iou_of_masks():
    source, converted = np.full((2, 1, 4, 4), -1.0)
    source[0, :2], converted[0, :3] = 1, 1
    task = scored(SegmentationScorer(ClassNames((), 2), 1, False), (source, converted))
    assert task.figures == pytest.approx({"iou": (8 / 12 + 4 / 8) / 2, "equal_pixels": 0.75}) and len(task.changed) == 1


def test_the_psnr_of_pictures():
    source = np.linspace(0, 1, 48).reshape(3, 4, 4)
    task = scored(PictureScorer(), (source, source + 0.01), (source, source + 0.1))
    assert task.agreement == 0.5 and task.figures == pytest.approx({"psnr_db": 30, "lowest_psnr_db": 20}, abs=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_map_is_that_of_pycocotools(seed):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    random, ours, truths, detections = np.random.default_rng(seed), AveragePrecision(), [], []
    for image in range(12):
        boxes, kinds = random.uniform(20, 80, (random.integers(0, 6), 4)), random.integers(0, 3, 5)
        kinds = kinds[: len(boxes)]
        found = np.concatenate([boxes + random.normal(0, 3, boxes.shape), boxes, random.uniform(20, 80, (3, 4))])
        classes, scores = np.concatenate([kinds, kinds[::-1], [0, 1, 3]]), random.uniform(0, 1, len(found))
        corners = [np.concatenate([each[:, :2], each[:, :2] + each[:, 2:]], axis=1) for each in (found, boxes)]
        sides = (
            Objects(corners[0], scores, classes)[np.argsort(-scores)],
            Objects(corners[1], np.ones(len(boxes)), kinds),
        )
        ours.add(*sides, box_similarity(*sides))
        for box, kind in zip(boxes.tolist(), kinds.tolist(), strict=True):
            truths.append({"id": len(truths) + 1, "image_id": image, "category_id": kind, "bbox": box})
        for box, kind, score in zip(found.tolist(), classes.tolist(), scores.tolist(), strict=True):
            detections.append({"image_id": image, "category_id": kind, "bbox": box, "score": score})
    with contextlib.redirect_stdout(io.StringIO()):
        coco = COCO()
        coco.dataset = {
            "info": {},
            "images": [{"id": image} for image in range(12)],
            "categories": [{"id": kind} for kind in range(4)],
            "annotations": [each | {"area": 1000, "iscrowd": 0} for each in truths],
        }
        coco.createIndex()
        theirs = COCOeval(coco, coco.loadRes(detections), "bbox")
        theirs.evaluate(), theirs.accumulate(), theirs.summarize()
    found = ours.result()
    assert 0.05 < found.by_picture.sum() == pytest.approx(theirs.stats[0], abs=1e-9)
    assert found.by_picture_at_50.sum() == pytest.approx(theirs.stats[1], abs=1e-9)
    assert found.by_class == pytest.approx(
        {kind: theirs.eval["precision"][:, :, kind, 0, -1].mean() for kind in range(3)}
    )


def test_a_yolo_head_is_scored_after_nms_and_through_the_letterbox(tmp_path):
    """Two of its 64 candidates are the same box: the middle half of a wide picture, which is letterboxed to 32x32."""
    head = np.zeros((1, 6, 64), np.float32)
    head[0, :, :2] = np.float32([[16, 16, 16, 8, 0, 0.9], [16.2, 16, 16, 8, 0, 0.8]]).T
    graph = """(float[1,3,32,32] images) => (float[1,6,64] output0) {
        mean = ReduceMean<keepdims=0>(images) moved = Mul(mean, gain) output0 = Add(head, moved)
    }"""
    in_fp16(write(tmp_path / "best.onnx", graph, head=head, gain=abs(noise(6, 64)) / 9), tmp_path / "best_fp16.onnx")
    (tmp_path / "metadata.yaml").write_text("task: detect\nimgsz: [32, 32]\nnames: {0: cat, 1: dog}")
    (tmp_path / "set/labels").mkdir(parents=True)
    for index in range(3):
        picture(tmp_path / f"set/images/{index}.jpg", (100 * index,) * 3, (100, 50))
        (tmp_path / f"set/labels/{index}.txt").write_text("1 0.5 0.5 0.5 0.5")
    result = with_data(tmp_path, "set")
    expect(result, "pass")
    assert result.task.figures.items() >= {"matched": 3, "lost": 0, "new": 0}.items()
    assert (result.task.kind, result.task.source_score, result.task.converted_score) == ("detection", 1.0, 1.0)


def test_a_picture_with_nan_is_as_unlike_as_can_be():
    source = np.linspace(0, 1, 48).reshape(3, 4, 4)
    assert scored(PictureScorer(), (source, source * np.nan)).figures["psnr_db"] == 0


def chosen(values, name="logits", items=(), placement=None, channels_last=False, **card):
    data = DataSet(name="set", kind=DataKind.PICTURES, items=items)
    clues = {"card": ModelCard(**card), "options": SharedOptions(), "outputs": {name: values[None]}, "boxes_rule": None}
    return choose_task(TaskClues(data=data, channels_last=channels_last, placement=placement, **clues))


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("axis", [0, 2])
def test_the_class_axis_follows_the_shape_and_not_the_format(axis, channels_last):
    source = np.zeros((12, 16, 32), np.float32)
    source[1, :8] = 1
    converted = np.where(np.arange(32) < 16, source, 0)
    source, converted = (np.moveaxis(each, 0, axis) for each in (source, converted))
    choice = chosen(source, placement=Placement(0, 0, 64, 32, 64, 32), channels_last=channels_last)
    assert scored(choice.scorer, (source, converted)).figures["equal_pixels"] == 0.75


def test_a_semantic_mask_has_names_figures_and_regions_to_draw(tmp_path):
    source = np.zeros((16, 16), np.uint8)
    source[4:8] = 2
    choice = chosen(source, "output0", ultralytics={"task": "semantic", "names": ["sky", "road", "car"]})
    item, letterbox = DataItem("a", tmp_path / "a.png"), Placement(0, 4, 16, 8, 16, 16)
    sides = {"source": [source[None]], "converted": [source[None] * np.uint8(np.arange(16) < 8)]}
    choice.scorer.add(ScoredSample(index=0, item=item, placement=letterbox, **sides))
    task = choice.scorer.result()[0]
    assert choice.is_certain and task.classes[1] == ClassFigures(index=2, name="car", answers=64, agreement=1 - 1 / 3)
    car = task.changed[0].objects.source[1]
    assert (car.name, car.mask) == ("car", Mask(width=16, height=8, runs=(0, 64, 64)))


def test_a_classifier_with_no_names_takes_those_of_the_subfolders():
    items = [DataItem(f"s{at}", at, folders=(name,)) for at, name in enumerate(["triangle", "circle", "circle"])]
    pairs = np.log([([0.09, 0.91], [0.55, 0.45]), ([0.8, 0.2], [0.8, 0.2]), ([0.3, 0.7], [0.3, 0.7])])
    task = scored(chosen(pairs[0, 0], items=items).scorer, *pairs)
    assert [(each.source, each.converted) for each in task.changed] == [("triangle 0.91", "circle 0.55")]
    assert task.scores == (Score(name="accuracy", source=2 / 3, converted=1 / 3),)
    assert [(each.name, each.answers, each.source_score, each.converted_score) for each in task.classes] == [
        ("circle", 1, 0.5, 0.5),
        ("triangle", 2, 1, 0),
    ]
    assert chosen(np.float32([3, 1]), "output0", ultralytics={"task": "classify"}).is_certain
