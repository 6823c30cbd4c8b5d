"""Data on which equal answers mean less than they seem to. None of it may pass a conversion by its task."""

import numpy as np
import pytest

from configured import expect, noise
from data.support import save_json, with_data
from tiny import write

X = noise(60, 4)
RULE = 'task = "classification"\ntolerance = { rule = "task" }'


def rounded_pair(folder, shape="1,4", last="Identity", step=0.25):
    """The conversion rounds its input to a grid, so it changes the answer wherever the two best are close."""
    head = f"(float[{shape}] x) => (float[{shape}] logits) {{"
    write(folder / "net.onnx", f"{head} logits = {last}(x) }}")
    body = f"q = QuantizeLinear(x, step, zero) d = DequantizeLinear(q, step, zero) logits = {last}(d) }}"
    write(folder / "net_int8.onnx", f"{head} {body}", step=step, zero=np.int8(0))


def agreement(rows, step=0.25):
    return np.mean(rows.argmax(axis=1) == np.rint(rows / step).argmax(axis=1))


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        (np.eye(4, dtype=np.float32) + X[:4] / 4, "needs 20 answers"),
        (X + np.float32([9, 0, 0, 0]), "answers 0 on every"),
    ],
    ids=["few", "one class"],
)
def test_too_little_leaves_it_to_the_outputs(tmp_path, rows, words):
    rounded_pair(tmp_path, step=0.1), np.save(tmp_path / "set.npy", rows)
    result = with_data(tmp_path, "set.npy")
    assert result.task.agreement == 1 and result.outputs[0].tolerance.rule != "task" and words in "".join(result.notes)
    expect(with_data(tmp_path, "set.npy", RULE), "inconclusive", words)


def test_every_row_of_a_batch_is_scored(tmp_path):
    rounded_pair(tmp_path, "n,4"), (tmp_path / "set").mkdir()
    for at, batch in enumerate(np.split(X, 3)):
        np.save(tmp_path / f"set/{at}.npy", batch)
    result = with_data(tmp_path, "set", RULE)
    assert (result.verdict, result.task.samples, result.task.agreement) == ("inconclusive", 60, agreement(X))


def test_a_head_that_ends_in_a_convolution(tmp_path):
    rounded_pair(tmp_path, "1,4,1,1"), np.savez(tmp_path / "set.npz", x=X[..., None, None], y=X.argmax(axis=1))
    task = with_data(tmp_path, "set.npz").task
    assert (task.agreement, task.source_score) == (agreement(X), 1)


def test_samples_on_which_the_source_gives_nan_are_left_out(tmp_path):
    rounded_pair(tmp_path, last="Sqrt"), np.save(tmp_path / "set.npy", np.concatenate([abs(X), -2 - abs(X)]))
    result = with_data(tmp_path, "set.npy", RULE)
    assert (result.task.samples, result.task.agreement) == (60, agreement(abs(X)))
    assert "leaves out 60" in "".join(result.notes)


def test_several_labels_at_once_are_not_judged_by_the_best(tmp_path):
    rounded_pair(tmp_path, last="Sigmoid", step=0.01), np.save(tmp_path / "set.npy", X)
    assert with_data(tmp_path, "set.npy").outputs[0].tolerance.rule != "task"
    rounded_pair(tmp_path), save_json(tmp_path / "config.json", problem_type="multi_label_classification")
    assert with_data(tmp_path, "set.npy").task is None


def test_a_small_part_of_the_data_passes_nothing(tmp_path):
    rounded_pair(tmp_path, step=0.01), (tmp_path / "set").mkdir()
    for at, row in enumerate(X[:10]):
        np.save(tmp_path / f"set/{at}.npy", row[: 4 if at < 4 else 3])
    result = with_data(tmp_path, "set")
    assert result.verdict == "inconclusive" and "6 of its samples could not be read" in result.message


def test_an_array_named_y_may_be_an_input_or_a_regressions_targets(tmp_path):
    for name in ("net.onnx", "net_opt.onnx"):
        write(tmp_path / name, "(float[1,4] x, float[1,4] y) => (float[1,4] logits) { logits = Add(x, y) }")
    np.savez(tmp_path / "set.npz", x=X, y=X[::-1], target=X[:, 0])
    result = with_data(tmp_path, "set.npz")
    assert result.passed and result.task.source_score is None and "made" not in "".join(result.notes)
