"""Each task's figures, on outputs that are made by hand."""

import contextlib
import io

import numpy as np
import pytest

from configured import expect, noise
from data.support import in_fp16, picture, with_data
from paritop.data.data_set import DataItem
from paritop.data.labels import ClassNames
from paritop.tasks.average_precision import AveragePrecision
from paritop.tasks.dense import PictureScorer, SegmentationScorer
from paritop.tasks.detection import detr_reader
from paritop.tasks.embedding import EmbeddingScorer
from paritop.tasks.scorer import ScoredSample, certainty
from paritop.verdict.chance import Tally
from paritop.verdict.detections_rule import DetectedBoxes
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
        ours.add(DetectedBoxes(corners[0], scores, classes), DetectedBoxes(corners[1], np.ones(len(boxes)), kinds))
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
    assert 0.05 < ours.by_picture().sum() == pytest.approx(theirs.stats[0], abs=1e-9)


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
    assert result.task.figures == {"matched": 3, "lost": 0, "new": 0}
    assert (result.task.kind, result.task.source_score, result.task.converted_score) == ("detection", 1.0, 1.0)


def test_a_picture_with_nan_is_as_unlike_as_can_be():
    source = np.linspace(0, 1, 48).reshape(3, 4, 4)
    assert scored(PictureScorer(), (source, source * np.nan)).figures["psnr_db"] == 0


@pytest.mark.parametrize(
    ("logits", "class_count", "scores"),
    [
        ([[2, -9, -9], [-9, -9, -8], [-7, -9, -9]], 3, [0.881, 0, 0.001]),
        ([[2, -9, -9], [-9, -9, -8], [-7, -9, -9]], 0, [0.881, 0, 0.001]),
        ([[2], [-2], [0]], 1, [0.881, 0.119, 0.5]),
        ([[2, -9, 0], [-9, -9, 3], [0, -9, 2]], 2, [0.881, 0, 0.119]),
        ([[2, -9, 0], [-9, -9, 3], [0, -9, 2]], 0, [0.881, 0, 0.119]),
    ],
)
def test_a_detr_with_no_class_for_nothing_scores_by_sigmoids(logits, class_count, scores):
    logits = np.float32([logits])
    boxes = detr_reader(logits, class_count)([logits, np.full((1, 3, 4), 0.5)], False)
    assert boxes.scores == pytest.approx(scores, abs=1e-3)
