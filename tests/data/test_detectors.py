"""Every head, on scenes whose objects are known: what is read, what counts as the same, and what is scored."""

import math
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import onnx
import pytest

import paritop
from configured import expect, noise
from converting import model
from data.support import in_fp16, picture, with_data
from paritop.config.schema import SharedOptions, TaskTolerance
from paritop.data.data_set import DataItem, DataKind, DataSet, Labelling
from paritop.data.model_card import ModelCard
from paritop.data.preprocessing.feeder import Placement
from paritop.tasks.choice import TaskClues, choose_task
from paritop.tasks.detection.head_choice import find_head
from paritop.tasks.detection.heads import RowHead, Scoring
from paritop.tasks.detection.objects import Objects, corners_of
from paritop.tasks.detection.similarity import box_similarity
from paritop.tasks.detection.suppression import suppressed
from paritop.tasks.scorer import ScoredSample
from paritop.verdict.task_rule import judge_task
from tiny import write

SIDE, NAMES = 640, ["cat", "dog", "bird"]
PLACE = Placement(0, 80, 640, 480, SIDE, SIDE)
BOXES = np.array([[160.0, 240, 160, 240], [440, 360, 320, 320]])
"""A cat and a dog, by their centres and sizes."""
POINTS = BOXES[:, None, :2] + BOXES[:, None, 2:] * np.array([[-0.3, 0.2], [0.3, 0.2]])


def ellipses():
    x, y = np.meshgrid(*[np.arange(80) * 8 + 3.5] * 2)
    return np.array([1 - ((x - a) / c * 2) ** 2 - ((y - b) / d * 2) ** 2 for a, b, c, d in BOXES])[None]


EXTRAS = {
    "detect": np.zeros((2, 0)),
    "pose": np.dstack([POINTS, np.full((2, 2), 0.9)]).reshape(2, 6),
    "obb": np.array([[0.3], [0.0]]),
    "segment": np.eye(2),
}


def rows_of(task, candidates=400, classes=3):
    """Two objects, a duplicate of the first, and background."""
    rows = np.zeros((candidates, 4 + classes + EXTRAS[task].shape[1]))
    rows[:, :4], rows[:, 4 + classes :] = [320, 320, 30, 30], EXTRAS[task][0]
    rows[:3] = np.hstack([BOXES, np.eye(2, classes) * [[0.9], [0.8]], EXTRAS[task]])[[0, 1, 0]]
    rows[2, [0, 4]] += 2, -0.3
    return rows


def listed(rows, centred=False):
    rows = rows[np.arange(len(rows)) != 2][:100]
    boxes = rows[:, :4] if centred else corners_of(rows[:, :2], rows[:, 2:4])
    return np.column_stack([boxes, rows[:, 4:7].max(axis=1), rows[:, 4:7].argmax(axis=1), rows[:, 7:]])


def in_shares(rows):
    return np.hstack([rows[:, :4] / SIDE, rows[:, 4:]])


def with_objectness(rows):
    best = rows[:, 4:].max(axis=1, keepdims=True)
    return np.hstack([rows[:, :4], best, np.where(best > 0, rows[:, 4:] > 0, 1 / 3)])


def label_lines(task):
    def shares(points):
        return (points - [0, 80]) / [640, 480]

    boxes = np.hstack([shares(BOXES[:, :2]), BOXES[:, 2:] / [640, 480]])
    around = np.linspace(0, 2 * math.pi, 60, endpoint=False)
    values = {
        "detect": boxes,
        "pose": np.hstack([boxes, np.dstack([shares(POINTS), np.full((2, 2), 2)]).reshape(2, 6)]),
        "obb": shares(Objects(corners_of(BOXES[:, :2], BOXES[:, 2:]), None, None, EXTRAS["obb"][:, 0]).outlines()),
        "segment": shares(BOXES[:, None, :2] + BOXES[:, None, 2:] / 2 * np.c_[np.cos(around), np.sin(around)]),
    }[task]
    return "\n".join(" ".join(map(str, [kind, *each.ravel()])) for kind, each in enumerate(values))


@dataclass
class Scene:
    task: str = "detect"
    layout: object = np.transpose
    metadata: dict | None = field(default_factory=dict)
    labelling: Labelling | None = None

    def outputs(self, rows, maps):
        masks = {"output1": np.float32(maps)} if self.task == "segment" else {}
        return masks | {"output0": np.float32(self.layout(rows))[None]}

    def judged(self, change=lambda rows, maps: None, folder=None, pictures=30):
        """`change` makes the conversion's outputs from the source's. With a `folder` there are labels."""
        if folder:
            (folder / "a.txt").write_text(label_lines(self.task))
        item, source = (
            DataItem("a", (folder or Path("nowhere")) / "a.png"),
            self.outputs(rows_of(self.task), ellipses()),
        )
        usual = {"task": self.task, "names": NAMES, "kpt_shape": [2, 3] * (self.task == "pose")}
        choice = choose_task(
            TaskClues(
                data=DataSet(name="set", kind=DataKind.PICTURES, items=[item], labelling=self.labelling),
                card=ModelCard(ultralytics={} if self.metadata is None else usual | self.metadata),
                options=SharedOptions(task="detection" if self.metadata is None and not self.labelling else None),
                outputs=source,
                boxes_rule=None,
                channels_last=False,
            )
        )
        for index in range(pictures):
            change(rows := rows_of(self.task), maps := ellipses())
            own, other = ([side[name] for name in choice.outputs] for side in (source, self.outputs(rows, maps)))
            choice.scorer.add(ScoredSample(index=index, item=item, source=own, converted=other, placement=PLACE))
        outcome, self.unread = judge_task(*choice.scorer.result(), TaskTolerance()), choice.scorer.unread
        return outcome


SCENES = {
    **{task: Scene(task) for task in EXTRAS},
    **{f"end-to-end {task}": Scene(task, listed, {"end2end": True}) for task in ("detect", "pose", "segment")},
    "obb with NMS": Scene("obb", lambda rows: listed(rows, True), {"args": {"nms": True}}),
    "end-to-end, unrecorded": Scene(layout=listed),
    "RT-DETR": Scene(layout=lambda rows: in_shares(listed(rows, True)), metadata={"head": "RTDETRDecoder"}),
    "an older RT-DETR": Scene(layout=lambda rows: in_shares(np.delete(rows, 2, axis=0))),
    "TFLite's shares": Scene(layout=lambda rows: in_shares(rows).T),
    "fewer candidates than columns": Scene(layout=lambda rows: rows[:5].T),
    "no metadata": Scene(metadata=None),
    "no metadata, few candidates": Scene(layout=lambda rows: rows[:5].T, metadata=None, labelling=Labelling(NAMES)),
    "no metadata, in rows": Scene(layout=np.asarray, metadata=None),
    "no metadata, listed": Scene(layout=listed, metadata=None),
    "YOLOv5": Scene(layout=with_objectness, metadata=None),
    "a pose by its data.yaml": Scene("pose", metadata=None, labelling=Labelling(NAMES, (2, 3))),
    "masks by their shapes": Scene("segment", metadata=None, labelling=Labelling(NAMES)),
}


@pytest.mark.parametrize("name", SCENES)
def test_every_head_finds_the_labelled_objects(tmp_path, name):
    scene = SCENES[name]
    task = scene.judged(folder=tmp_path, pictures=2).task
    kinds = ["", *{"pose": ["pose "], "segment": ["mask "]}.get(scene.task, [])]
    assert [each.name for each in task.scores] == [f"{kind}mAP{ious}" for kind in kinds for ious in ("50-95", "50")]
    assert {each.source for each in task.scores} == {1} and not scene.unread
    assert (task.summary, task.score_name) == ("4 of 4 boxes are the same", "mAP")


def adding(columns, amount):
    def change(rows, maps):
        rows[:, columns] += amount

    return change


def scaling(columns, factor):
    def change(rows, maps):
        rows[:, columns] *= factor

    return change


def shifting(rows, maps):
    rows[:, 0] += rows[:, 2] / 5


def mirroring(rows, maps):
    rows[:, 7:] = np.roll(rows[:, 7:], 3, axis=1)


FAULTS = {
    "keypoints 25 pixels off": ("pose", adding([7, 10], 25), "with other keypoints"),
    "one keypoint 25 pixels off": ("end-to-end pose", adding([11], 25), "with other keypoints"),
    "left and right swapped": ("pose", mirroring, "with other keypoints"),
    "hidden keypoints": ("pose", scaling([9], 0.3), "with other keypoints"),
    "prototypes in another order": ("segment", lambda rows, maps: np.copyto(maps, maps[:, ::-1]), "with another mask"),
    "masks that fill their boxes": ("segment", lambda rows, maps: maps.fill(1), "with another mask"),
    "turned": ("obb", adding([7], 0.3), "turned"),
    "shifted by a fifth": ("detect", shifting, "moved"),
    "a fifth larger": ("detect", scaling([2, 3], 1.2), "moved"),
    "a fifth larger, oriented": ("obb", scaling([2, 3], 1.2), "moved"),
    "half as sure": ("detect", scaling([4, 5], 0.5), "with another confidence"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_in_any_part_fails_with_no_labels(name):
    scene, change, words = FAULTS[name]
    outcome = SCENES[scene].judged(change, pictures=12)
    assert (outcome.verdict, outcome.headline) == ("fail", "0% same")
    assert outcome.message.startswith(f"0 of 24 boxes are the same (24 {words})")


@pytest.mark.parametrize("task", EXTRAS)
def test_the_jitter_of_int8_passes(task):
    random = np.random.default_rng(0)
    steps = [2.5] * 4 + [0.05] * 3 + {"pose": [5, 5, 0.1] * 2, "obb": [0.03], "segment": [0.01] * 2}.get(task, [])

    def jitter(rows, maps):
        rows += random.uniform(-1, 1, rows.shape) * steps
        maps += random.uniform(-0.05, 0.05, maps.shape)

    assert SCENES[task].judged(jitter).headline == "100% same"


def test_drift_is_in_the_pixels_of_the_input():
    figures = SCENES["pose"].judged(adding([0, 1, 7, 8], [3, 4, 6, 8]), pictures=1).task.figures
    assert [figures[f"{part}_drift{end}"] for part in ("box", "keypoint") for end in ("", "_p95")] == [5, 5, 5, 10]
    assert SCENES["obb"].judged(adding([7], math.radians(2)), pictures=1).task.figures["angle_drift"] == pytest.approx(
        2
    )


def test_a_quarter_turn_with_the_sides_swapped_is_the_same_box():
    def turn(rows, maps):
        rows[:, [2, 3, 7]] = rows[:, [3, 2, 7]] + [0, 0, math.pi / 2]

    assert SCENES["obb"].judged(turn, pictures=1).task.figures["box_drift"] == pytest.approx(0, abs=1e-3)


@pytest.mark.parametrize(("score", "agreement"), [(0.89, 1), (0.5, 0.5)])
def test_noise_may_leave_another_candidate_only_at_a_near_tie(score, agreement):
    sides = iter([score, 0.91])

    def with_rival(rows):
        rows[2, [4, 7]] = next(sides), 200
        return rows.T

    assert Scene("pose", with_rival).judged(pictures=1).task.agreement == agreement


def test_loose_boxes_need_labels_to_pass(tmp_path):
    outcome = SCENES["detect"].judged(scaling([2, 3], 1.1))
    assert (outcome.verdict, outcome.headline) == ("inconclusive", "IoU 0.826")
    outcome = SCENES["detect"].judged(scaling([2, 3], 1.1), tmp_path)
    assert (outcome.verdict, outcome.headline) == ("fail", "mAP -30.0")
    assert outcome.message == "mAP50-95 falls from 100.0% to 70.0% (needs 99.0%)"
    assert [(each.name, each.answers, each.converted_score) for each in outcome.task.classes] == [
        ("cat", 30, 0.7),
        ("dog", 30, 0.7),
    ]


def test_every_score_is_held_to_the_rule(tmp_path):
    scene = replace(SCENES["pose"], labelling=Labelling(NAMES, (2, 3), (0.025, 0.025)))
    outcome = scene.judged(adding([7, 10], 8), tmp_path)
    assert (outcome.verdict, outcome.task.agreement, outcome.task.converted_score) == ("fail", 1, 1)
    assert outcome.message.startswith("pose mAP50-95 falls from 100.0% to 35.0%")


def test_a_changed_picture_has_names_and_what_there_is_to_draw(tmp_path):
    def mistake(rows, maps):
        rows[1, 5:7] = 0.1, 0.55

    task = SCENES["segment"].judged(mistake, tmp_path, pictures=102).task
    first = task.changed[0]
    assert (first.source, first.converted) == ("dog 0.80", "bird 0.55")
    assert sum(each.objects is not None for each in task.changed) == 100
    assert [(each.name, each.confidence, each.differs) for each in first.objects.converted] == [
        ("cat", 0.9, False),
        ("bird", 0.55, True),
    ]
    for cat in (first.objects.source[0], first.objects.labels[0]):
        assert np.array(cat.corners[::2]) == pytest.approx(np.array([[0.125, 1 / 12], [0.375, 7 / 12]]), abs=1e-3)
        assert (cat.mask.width, cat.mask.height, sum(cat.mask.runs)) == (128, 96, 128 * 96)
        assert sum(cat.mask.runs[1::2]) == pytest.approx(math.pi * 16 * 24, rel=0.05)


@pytest.mark.parametrize(("metadata", "kept"), [({"end2end": True}, (1 / 3, 0.5)), (None, (1, 1))])
def test_ultralytics_does_not_round_the_number_of_a_class(tmp_path, metadata, kept):
    steps = iter([1, 0.996])
    scene = Scene(layout=lambda rows: listed(rows) * [1, 1, 1, 1, 1, next(steps)], metadata=metadata)
    task = scene.judged(folder=tmp_path, pictures=1).task
    assert (task.agreement, task.converted_score) == pytest.approx(kept)


def test_nms_keeps_what_one_box_at_a_time_would():
    random = np.random.default_rng(0)
    corners = corners_of(random.uniform(0, 25, (700, 2)), random.uniform(30, 50, (700, 2)))
    boxes, kept = Objects(corners, np.linspace(1, 0, 700), random.integers(0, 2, 700)), []
    clashes = (box_similarity(boxes, boxes) > 0.7) & (boxes.classes[:, None] == boxes.classes)
    for at in range(700):
        kept += [at] * (not clashes[at, kept].any())
    assert 20 < len(kept) < 300 and suppressed(boxes).scores.tolist() == boxes.scores[kept].tolist()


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
    outputs = {"logits": np.float32([logits]), "pred_boxes": np.full((1, 3, 4), 0.5)}
    head = find_head(outputs, "logits", None, class_count, Labelling(), None)
    found = head.read(*[list(outputs.values())] * 2, (200, 100))[0].objects
    assert found.scores == pytest.approx(scores, abs=1e-3) and found.corners[0].tolist() == [50, 25, 150, 75]


def pose_folder(folder):
    head = np.float32(rows_of("pose", 64).T[None])
    graph = """(float[1,3,640,640] images) => (float[1,13,64] output0) {
        mean = ReduceMean<keepdims=0>(images) moved = Mul(mean, gain) output0 = Add(head, moved)
    }"""
    gain = np.float32([[2]] * 4 + [[0.02]] * 9) * np.linspace(0.5, 1, 64, dtype=np.float32)
    in_fp16(write(folder / "best.onnx", graph, head=head, gain=gain), folder / "best_fp16.onnx")
    (folder / "set/labels").mkdir(parents=True)
    for index in range(12):
        picture(folder / f"set/images/{index}.png", (20 * index,) * 3, (64, 48))
        (folder / f"set/labels/{index}.txt").write_text(label_lines("pose"))


def test_a_data_yaml_is_all_that_a_pose_model_needs(tmp_path):
    pose_folder(tmp_path)
    (tmp_path / "metadata.yaml").write_text(f"task: pose\nimgsz: [640, 640]\nnames: {NAMES}\nkpt_shape: [2, 3]")
    (tmp_path / "set/data.yaml").write_text(f"val: images\nnames: {NAMES}")
    (tmp_path / "set/labels/3.txt").write_text("0 0.5 0.5 0.1 0.1 0.5 0.5")
    result = with_data(tmp_path, "set/data.yaml")
    expect(result, "pass", "22 of 22 boxes are the same")
    assert [each.converted for each in result.task.scores] == [1] * 4 and result.task.outputs == ("output0",)
    assert "images/3.png: line 1 of 3.txt" in result.data.unreadable[0]
    (tmp_path / "set/data.yaml").write_text(f"val: images\nnames: {NAMES[::-1]}")
    expect(with_data(tmp_path, "set/data.yaml"), "error", "class 0 is bird in data.yaml, and cat in the model")


@pytest.mark.parametrize(("offset", "verdict"), [(0, "pass"), (30_000, "fail")])
def test_columns_that_nothing_explains_keep_the_default_rule(tmp_path, offset, verdict):
    """The last column passes through a large number, where float16 has steps of 16."""
    graph = "(float[1,7,64] x) => (float[1,7,64] y) {{ far = Add(x, offset) {} y = Sub(kept, offset) }}"
    offsets = np.float32([[0]] * 6 + [[offset]])
    write(tmp_path / "net.onnx", graph.format("kept = Identity(far)"), offset=offsets)
    write(tmp_path / "net_fp16.onnx", graph.format("half = Cast<to=10>(far) kept = Cast<to=1>(half)"), offset=offsets)
    samples = np.zeros((24, 7, 64), np.float32)
    samples[:, :4], samples[:, 4, 0], samples[:, 6] = 0.6 + noise(24, 4, 64) / 4, 0.9, 30 * noise(24, 64)
    np.save(tmp_path / "set.npy", samples)
    result = with_data(tmp_path, "set.npy", 'task = "detection"')
    expect(result, verdict)
    assert (result.task.agreement, result.task.outputs) == (1, ()) and "last column of y" in "".join(result.notes)


def test_one_stray_box_does_not_turn_shares_into_pixels():
    rows = np.float32([[[0.1, 0.2, 0.5, 0.6, 0.9, 0], [-3, -4, 5, 6, 0.01, 0]]])
    head = RowHead(
        outputs=("y",),
        classes=1,
        needs_nms=False,
        scoring=Scoring.SCORE_AND_CLASS,
        is_centred=False,
        columns_first=False,
    )
    source, _ = head.read([rows], [rows], (100, 100))
    assert source.objects.corners[0] == pytest.approx([10, 20, 50, 60])


@pytest.mark.parametrize(
    ("stated", "values", "kind"),
    [
        ("detect", np.full((1, 10), 0.1), "classification"),
        ("classify", rows_of("detect").T[None], "detection"),
        ("semantic", rows_of("detect").T[None], "detection"),
    ],
)
def test_another_models_metadata_does_not_name_the_task(stated, values, kind):
    clues = TaskClues(
        data=DataSet(name="set", kind=DataKind.PICTURES, items=[DataItem("a", Path("nowhere/a.png"))]),
        card=ModelCard(ultralytics={"task": stated, "names": NAMES}),
        options=SharedOptions(),
        outputs={"output0": np.float32(values)},
        boxes_rule=None,
        channels_last=False,
    )
    assert type(choose_task(clues).scorer).__name__.lower() == f"{kind}scorer"


def test_a_detector_with_no_metadata_is_letterboxed_if_it_scores_better_so(tmp_path):
    """Its one box is right only if the picture keeps its proportions."""
    rows = np.zeros((1, 5, 64), np.float32)
    rows[0, :, 0] = 16, 16, 16, 8, 0.9
    graph = "(float[1,3,32,32] x) => (float[1,5,64] y) { m = ReduceMean<keepdims=0>(x) s = Mul(m, k) y = Add(rows, s) }"
    for name in ("a", "b"):
        onnx.save(model(graph, rows=rows, k=np.float32(1e-5)), tmp_path / f"{name}.onnx")
    for index in range(8):
        picture(tmp_path / "val" / f"{index}.png", (90, 90, 90), size=(64, 32), seed=index)
        (tmp_path / "val" / f"{index}.txt").write_text("0 0.5 0.5 0.5 0.5")
    (tmp_path / "data.yaml").write_text("val: val\nnames: [cat]")
    result = paritop.compare(tmp_path / "a.onnx", tmp_path / "b.onnx", data=tmp_path / "data.yaml")
    assert result.task.source_score == pytest.approx(1), result.message
