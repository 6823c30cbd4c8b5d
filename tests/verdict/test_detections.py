import numpy as np
import pytest

from configured import PAIR, expect, only
from tiny import write

CAT, DOG, FAINT = [10, 10, 50, 50, 0.9, 1], [60, 20, 90, 80, 0.6, 2], [0, 0, 5, 5, 0.1, 0]


def detector(path, **outputs):
    """Gives these arrays, moved a little by its input."""
    arrays = {name: np.float32(value) for name, value in outputs.items()}
    heads = ", ".join(f"float{list(array.shape)} {name}" for name, array in arrays.items())
    body = " ".join(f"{name} = Add({name}_0, nudge)" for name in arrays)
    constants = {f"{name}_0": array for name, array in arrays.items()}
    write(path, f"(float[1] x) => ({heads}) {{ wave = Sin(x) nudge = Mul(wave, k) {body} }}", k=1e-3, **constants)


def rule(options=""):
    return PAIR + f"tolerance = {{ rule = 'detections'{options and ', '}{options} }}"


@pytest.mark.parametrize(
    ("rows", "verdict"),
    [
        ([FAINT, DOG, CAT], "pass"),
        ([DOG, CAT], "pass"),
        ([DOG, [10.5, 10, 50, 50, 0.88, 1], FAINT, FAINT], "pass"),
        ([CAT, FAINT, FAINT], "fail"),
        ([CAT, DOG, CAT], "fail"),
        ([DOG, [20, 10, 60, 50, 0.9, 1]], "fail"),
        ([DOG, [10, 10, 50, 50, 0.7, 1]], "fail"),
        ([DOG, [10, 10, 50, 50, 0.9, 3]], "fail"),
        ([CAT, DOG, [np.nan] * 6, FAINT], "fail"),
    ],
)
def test_rows_in_any_order_and_number(tmp_path, rows, verdict):
    detector(tmp_path / "net.onnx", y=[[CAT, DOG, FAINT]])
    detector(tmp_path / "out.onnx", y=[rows])
    expect(only(tmp_path, rule()), verdict)


@pytest.mark.parametrize(("row", "verdict"), [(FAINT, "inconclusive"), ([*CAT, 7, 8], "error")])
def test_nothing_detected_or_columns_left_unread_are_no_pass(tmp_path, row, verdict):
    for name in ("net", "out"):
        detector(tmp_path / f"{name}.onnx", y=[[row]])
    expect(only(tmp_path, rule()), verdict)


@pytest.mark.parametrize(("classes", "verdict"), [([2, 1], "pass"), ([1, 2], "fail")])
def test_separate_outputs(tmp_path, classes, verdict):
    ours, theirs = np.float32([[CAT, DOG, FAINT]]), np.float32([[DOG, CAT]])
    detector(tmp_path / "net.onnx", b=ours[..., :4], s=ours[..., 4], c=ours[..., 5])
    detector(tmp_path / "out.onnx", b=theirs[..., :4], s=theirs[..., 4], c=[classes])
    expect(only(tmp_path, rule("boxes = 'b', scores = 's', classes = 'c'")), verdict)


def test_scores_with_the_classes_first(tmp_path):
    boxes, scores = np.float32([[CAT, DOG, FAINT]])[..., :4], np.float32([[[0.9, 0.1, 0], [0.1, 0.6, 0]]])
    detector(tmp_path / "net.onnx", b=boxes, s=scores)
    detector(tmp_path / "out.onnx", b=boxes[:, ::-1], s=scores[..., ::-1])
    expect(only(tmp_path, rule("boxes = 'b', scores = 's'")), "pass", "16 of 16")
